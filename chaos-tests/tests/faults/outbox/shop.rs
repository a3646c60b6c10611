//! The example's two services and two relays, with each part killed in the middle of the orders.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::process::Command;

use gimbal_chaos_tests::shop_binary;
use gimbal_client::GroupOptions;

use super::servers::Process;
use super::*;

#[derive(Clone, Copy, Debug)]
enum Victim {
    Orders,
    Stock,
    Relay(usize),
    Database,
    Master,
}

const VICTIMS: [Victim; 6] = [
    Victim::Orders,
    Victim::Stock,
    Victim::Relay(0),
    Victim::Relay(1),
    Victim::Database,
    Victim::Master,
];
const MAX_ORDERS_PER_KILL: i64 = 300;

/// `GIMBAL_TEST_ORDERS` makes it longer.
pub fn run<D: Db>(product: Product) {
    let total: i64 = env::var("GIMBAL_TEST_ORDERS").map_or(600, |it| it.parse().unwrap());
    let shop = shop_binary();
    let checks = [
        "--transaction-first-check=500ms",
        "--transaction-check-interval=500ms",
        "--transaction-max-checks=1000",
    ];
    let mut cluster = Cluster::start_with(&checks);
    let Some(mut server) = Server::start(product, &mut cluster) else { return };
    let [orders, stock] = ["orders", "stock"].map(|name| Stage::<D>::new(name, &server, &cluster));
    block_on(orders.database.create_tables()).unwrap();
    let retries = GroupOptions::default().with_retry_delays([5 * BRIEF]).with_max_attempts(10_000);
    block_on(orders.client.create_group("stock", retries)).unwrap();
    let reader = GroupOptions::default().with_batch_per_key(100);
    block_on(orders.client.create_group("reader", reader)).unwrap();

    let (servers, logs) = (cluster.addresses().join(","), server.file(""));
    let start_service = |cluster: &Cluster, words: &[&str]| {
        let mut command = Command::new(shop);
        command.args(words);
        Process::start(command, cluster, logs.join(format!("{}.log", words[0])))
    };
    let mut stock_service = start_service(&cluster, &["stock", &stock.url, &servers]);
    let mut relays = [0, 1].map(|number| {
        let mut relay = cluster.gimbal();
        relay.args([
            "outbox",
            "relay",
            "--interval=10ms",
            "--lease=1s",
            "--database",
            &orders.url,
            "--server",
            &servers,
        ]);
        Process::start(relay, &cluster, logs.join(format!("relay{number}.log")))
    });
    let newest = |table: &Stage<D>, sql: &str| {
        table.try_sql(sql).ok().and_then(|mut it| it.pop()).unwrap_or(0)
    };
    let newest_order = || newest(&orders, "SELECT id FROM orders ORDER BY id DESC LIMIT 1");
    wait_for("the stock", || stock.try_sql("SELECT item FROM stock").map_err(|it| it.to_string()));

    let mut random = fastrand::Rng::with_seed(total as u64);
    let turns = 1 + (total - 1) / (MAX_ORDERS_PER_KILL * 6);
    let mut victims = VICTIMS.repeat(turns as usize);
    random.shuffle(&mut victims);
    // The last third is sent as half messages, which need no relay.
    let halves = [Victim::Orders, Victim::Database, Victim::Master].repeat(turns as usize);
    let rounds = victims
        .into_iter()
        .map(|it| ("outbox", it))
        .chain(halves.into_iter().map(|it| ("half", it)));
    let (rounds, mut early) = (Vec::from_iter(rounds), None);
    let mut kills_amid_orders = 0;
    for (round, (style, victim)) in (0..).zip(&rounds) {
        let [first, last] = [round, round + 1].map(|it| total * it / rounds.len() as i64);
        // Its row gets an id now, and commits when the whole round has been sent.
        if let (Victim::Stock, Dialect::Postgres | Dialect::MySql) = (victim, D::DIALECT) {
            let (mut transaction, id) = (orders.begin(), -1 - round);
            block_on(D::run(&mut transaction, &format!("INSERT INTO orders VALUES ({id}, 0, 5)")))
                .unwrap();
            block_on(D::run(
                &mut transaction,
                &orders.insertion(&format!("early{id}"), &format!("{id} 0 5")),
            ))
            .unwrap();
            early = Some(transaction);
        }
        let mut service =
            start_service(&cluster, &[style, &orders.url, &servers, &last.to_string()]);
        let moment = first + random.i64(1..=(last - first) / 4);
        wait_for("orders", || (newest_order() >= moment).then_some(()).ok_or("too few".into()));
        eprintln!("{style}: killing {victim:?} after order {moment}");
        kills_amid_orders += usize::from(service.exit().is_none());
        match victim {
            Victim::Orders => restart(&mut service),
            Victim::Stock => restart(&mut stock_service),
            Victim::Relay(number) => restart(&mut relays[*number]),
            Victim::Database => {
                server.kill();
                server.wait_until_up();
            }
            Victim::Master => {
                let killed = cluster.kill_master();
                cluster.rejoin(killed);
            }
        }
        assert!(
            wait_for("the round's orders", || service.exit().ok_or("they go on".into())).success()
        );
        early.take().into_iter().for_each(|transaction| block_on(transaction.commit()).unwrap());
        assert!(relays.iter_mut().chain([&mut stock_service]).all(|it| it.exit().is_none()));
    }

    assert!(2 * kills_amid_orders > rounds.len(), "most kills came after their round");
    orders.wait_for_backlog(0, 0, 0);
    let committed = BTreeSet::from_iter(orders.sql("SELECT id FROM orders"));
    assert!(committed.range(1..).copied().eq((1..=total).filter(|id| id % 7 != 0)));
    wait_for("the stock service to catch up", || {
        let group = block_on(orders.client.describe_group("stock")).unwrap();
        let it = &group.subscriptions[0];
        (it.backlog + it.in_flight + it.retrying == 0).then_some(()).ok_or(format!("{it:?}"))
    });
    let mut ordered = vec![0; 20];
    let columns =
        ["item", "quantity"].map(|it| orders.sql(&format!("SELECT {it} FROM orders ORDER BY id")));
    columns[0]
        .iter()
        .zip(&columns[1])
        .for_each(|(item, quantity)| ordered[*item as usize] += quantity);
    assert_eq!(stock.sql("SELECT deducted FROM stock ORDER BY item"), ordered);

    // Half messages take their place when they are committed, which a check may do late.
    let (mut seen, mut newest_of) = (BTreeSet::new(), BTreeMap::new());
    for delivery in orders.take(orders.published() as usize) {
        let id: i64 = text(delivery.message()).split(' ').next().unwrap().parse().unwrap();
        if seen.insert(id) && id <= total * 2 / 3 {
            let before =
                newest_of.insert(delivery.message().message_group().unwrap().to_owned(), id);
            assert!(before < Some(id), "order {id} came after {before:?}");
        }
    }
    assert_eq!(seen, committed);
    eprintln!("{} of {total} orders committed, through {} kills", committed.len(), rounds.len());
    cluster.assert_no_crash();
}

fn restart(process: &mut Process) {
    process.kill();
    process.start_if_down();
}
