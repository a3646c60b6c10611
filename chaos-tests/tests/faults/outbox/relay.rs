use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use gimbal_chaos_tests::STANDALONE;
use gimbal_outbox::{Error, PublishError, Publisher, Relay, RelayBuilder, enqueue};

use super::*;

fn start(builder: RelayBuilder, publisher: impl Publisher) -> Relay {
    block_on(async { builder.start(publisher) })
}

fn start_sweeping<D: Db>(stage: &Stage<D>) -> Relay {
    start(Relay::builder(stage.pool.clone()).with_interval(BRIEF), stage.client.clone())
}

pub fn what_commits_is_published_at_once_and_pruned<D: Db>(stage: &Stage<D>) {
    // No sweep comes by itself within the test.
    let builder = Relay::builder(stage.pool.clone()).with_interval(100 * PATIENCE);
    stage.sql(&stage.insertion("k", "left behind"));
    let relay = start(builder, stage.client.clone());
    assert_eq!(stage.bodies(1), ["left behind"]);
    stage.wait_for_backlog(0, 0, 0);

    let mut transaction = stage.begin();
    block_on(enqueue(&mut transaction, stage.name, &Message::new("rolled back"))).unwrap();
    for illegal in [Message::new(""), Message::new("x").with_key("a b")] {
        let refused = block_on(enqueue(&mut transaction, stage.name, &illegal));
        assert!(matches!(refused, Err(Error::InvalidInput(_))), "{refused:?}");
    }
    block_on(transaction.rollback()).unwrap();

    let message =
        Message::new(b"\0\xff'?\\".to_vec()).with_message_group("订单'?").with_tag("paid");
    let message = message
        .with_key("a")
        .with_key("b")
        .with_property("region", "\"é😀\"")
        .with_delay(10 * BRIEF);
    let mut transaction = stage.begin();
    let id = block_on(enqueue(&mut transaction, stage.name, &message)).unwrap();
    block_on(relay.commit(transaction)).unwrap();
    let delivery = stage.take(1).remove(0);
    let got = delivery.message();
    assert_eq!((got.id(), got.body(), got.tag()), (Some(&*id), message.body(), Some("paid")));
    assert_eq!(
        (got.message_group(), got.deliver_at()),
        (message.message_group(), message.deliver_at())
    );
    assert!(got.keys().eq(["a", "b"]) && got.properties().eq(message.properties()));
    assert!(Some(SystemTime::now()) >= message.deliver_at());
    stage.wait_for_backlog(0, 0, 0);
    block_on(relay.shutdown());
    assert_eq!((stage.published(), stage.sql("SELECT COUNT(*) FROM gimbal_outbox")), (2, vec![2]));

    stage.sql(&stage.insertion("k", ""));
    let _relay = start(
        Relay::builder(stage.pool.clone()).with_interval(BRIEF).with_keep(BRIEF),
        stage.client.clone(),
    );
    wait_for("all but the unsent row to be pruned", || {
        match stage.sql("SELECT id FROM gimbal_outbox WHERE length(body) > 0 OR sent_ms IS NULL")[..]
        {
            [id] if stage.sql("SELECT id FROM gimbal_outbox WHERE sent_ms IS NULL") == [id] => {
                Ok(())
            }
            ref rows => Err(format!("{rows:?}")),
        }
    });
}

pub fn a_row_that_commits_late_is_not_passed_over<D: Db>(stage: &Stage<D>) {
    let _relay = start_sweeping(stage);
    let mut early = stage.begin();
    block_on(D::run(&mut early, &stage.insertion("a", "early"))).unwrap();
    // SQLite has one writer at a time, so its ids commit in order.
    if D::DIALECT != Dialect::Sqlite {
        block_on(stage.database.create_tables()).unwrap();
        let more = format!(", ('{}', '', 'later')", stage.name).repeat(19);
        stage.sql(&(stage.insertion("", "later") + &more));
        assert_eq!(stage.bodies(20), ["later"; 20]);
        stage.wait_for_backlog(0, 0, 0);
    }
    block_on(early.commit()).unwrap();
    assert_eq!(stage.bodies(1), ["early"]);
    stage.wait_for_backlog(0, 0, 0);
}

/// Another broker, which stores every copy, and often fails halfway or outlasts a claim.
#[derive(Clone)]
struct Unreliable(Arc<Mutex<(fastrand::Rng, Vec<Message>)>>);

impl Publisher for Unreliable {
    async fn publish(&self, _: &str, messages: Vec<Message>) -> Result<(), PublishError> {
        let delay = BRIEF * self.0.lock().unwrap().0.u32(..4);
        tokio::time::sleep(delay).await;
        let (random, stored) = &mut *self.0.lock().unwrap();
        // A slow database gathers the rows into so few batches that chance alone may break none.
        if stored.is_empty() || random.u8(..4) == 0 {
            stored.extend_from_slice(&messages[..random.usize(..=messages.len())]);
            return Err(PublishError::Unavailable("it broke".into()));
        }
        stored.extend(messages);
        Ok(())
    }
}

pub fn keys_keep_their_order_under_several_relays_and_a_failing_broker<D: Db>(stage: &Stage<D>) {
    const KEYS: usize = 7;
    let insert = |numbers: std::ops::Range<usize>| {
        let rows = Vec::from_iter(numbers.map(|it| format!("('t', 'k{}', '{it}')", it % KEYS)));
        stage.sql(&format!(
            "INSERT INTO gimbal_outbox (topic, message_group, body) VALUES {}",
            rows.join(",")
        ));
    };
    // More than two pages, and then a trickle.
    insert(0..2100);
    let broker = Unreliable(Arc::new(Mutex::new((fastrand::Rng::with_seed(1), Vec::new()))));
    let relays = [2, 5, 50].map(|lease| {
        let builder = Relay::builder(stage.pool.clone()).with_interval(BRIEF / 4);
        start(builder.with_lease(lease * BRIEF), broker.clone())
    });
    for first in (2100..2300).step_by(5) {
        insert(first..first + 5);
        std::thread::sleep(BRIEF);
    }
    stage.wait_for_backlog(0, 0, 0);
    // The relay that failed may still be recording it, after another has sent its rows.
    wait_for("a failure to be counted", || {
        relays.iter().find(|relay| relay.progress().failures > 0).map(drop).ok_or("none is".into())
    });
    relays.into_iter().for_each(|relay| block_on(relay.shutdown()));

    let (mut ids, mut by_key) = (BTreeSet::new(), BTreeMap::<_, Vec<usize>>::new());
    let stored = &broker.0.lock().unwrap().1;
    for first in stored.iter().filter(|it| ids.insert(it.id().unwrap())) {
        by_key
            .entry(first.message_group().unwrap())
            .or_default()
            .push(text(first).parse().unwrap());
    }
    assert_eq!(by_key.len(), KEYS);
    for (key, numbers) in by_key.into_values().enumerate() {
        assert_eq!(numbers, Vec::from_iter((key..2300).step_by(KEYS)));
    }
}

pub fn an_illegal_row_holds_back_only_its_key_until_it_is_mended<D: Db>(stage: &Stage<D>) {
    let oversized = "x".repeat(Message::MAX_BODY_BYTES + 1);
    let faults = [
        ("tag = 'a|b'".to_owned(), "tag = NULL", "'|'"),
        (format!("body = '{oversized}'"), "body = '1'", "4 MiB"),
        ("properties = 'region=eu'".into(), r#"properties = '{"n": 1}'"#, "JSON"),
        ("deliver_at_ms = 1800000000".into(), "deliver_at_ms = NULL", "milliseconds"),
    ];
    for step in 0..3 {
        for key in 0..=faults.len() {
            stage.sql(&stage.insertion(&format!("k{key}"), &step.to_string()));
        }
    }
    let id_of = |key: usize| (faults.len() + 2 + key) as i64;
    for (key, (fault, ..)) in faults.iter().enumerate() {
        stage.sql(&format!("UPDATE gimbal_outbox SET {fault} WHERE id = {}", id_of(key)));
    }
    let _relay = start_sweeping(stage);
    let backlog = stage.wait_for_backlog(8, 0, 4);
    assert_eq!(stage.take(7).len() as u64, stage.published());

    for (key, ((_, mend, cause), problem)) in faults.iter().zip(backlog.problems).enumerate() {
        assert!(
            problem.id == id_of(key) && problem.is_set_aside && problem.reason.contains(cause),
            "{problem:?}"
        );
        stage.sql(&format!("UPDATE gimbal_outbox SET {mend} WHERE id = {}", problem.id));
        assert_eq!(block_on(stage.database.retry(Some(problem.id))).unwrap(), 1);
        assert_eq!(stage.bodies(2), ["1", "2"]);
    }
    stage.wait_for_backlog(0, 0, 0);
}

pub fn rows_wait_for_their_topic<D: Db>(stage: &Stage<D>) {
    stage.sql(&stage.insertion("k", "waits").replace(stage.name, "not-yet"));
    stage.sql(&stage.insertion("k", "passes"));
    // Only the timer of its retry can wake this one.
    let relay = start(
        Relay::builder(stage.pool.clone()).with_interval(100 * PATIENCE),
        stage.client.clone(),
    );
    assert_eq!(stage.bodies(1), ["passes"]);
    let problem = stage.wait_for_backlog(1, 1, 0).problems.remove(0);
    assert!(problem.reason.contains("not-yet") && !problem.is_set_aside, "{problem:?}");
    assert_eq!(relay.progress().trouble, None);

    block_on(stage.client.create_topic("not-yet", TopicOptions::default())).unwrap();
    stage.wait_for_backlog(0, 0, 0);
    assert_eq!(block_on(stage.client.describe_topic("not-yet")).unwrap().published, 1);
}

/// The broker wakes with copies of the first rows in its socket, and later rows are waiting.
pub fn a_send_that_times_out_is_not_overtaken<D: Db>(server: &Server, cluster: &mut Cluster) {
    let stage = Stage::<D>::new("frozen", server, cluster);
    block_on(stage.database.create_tables()).unwrap();
    let impatient = cluster.client_of(STANDALONE, 15 * BRIEF);
    let relay = start(Relay::builder(stage.pool.clone()).with_interval(BRIEF), impatient);
    cluster.pause(STANDALONE);
    for step in 0..3 {
        let failures = relay.progress().failures;
        stage.sql(&stage.insertion("k", &step.to_string()));
        wait_for("a send to fail", || {
            (relay.progress().failures > failures).then_some(()).ok_or("none has".into())
        });
    }
    cluster.resume(STANDALONE);
    stage.wait_for_backlog(0, 0, 0);
    assert_eq!(stage.bodies(3), ["0", "1", "2"]);
    assert_eq!(stage.published(), 3);
}
