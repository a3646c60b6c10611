use std::collections::BTreeSet;
use std::future::ready;
use std::sync::mpsc;
use std::time::SystemTime;

use gimbal_chaos_tests::PATIENCE;
use gimbal_client::{ErrorKind, ResetTo, Start};

use super::*;

const MESSAGES: usize = 40;

#[test]
fn a_reset_moves_a_live_consumer_in_every_part_or_in_one_queue() {
    let (cluster, client) = two_groups();
    let (handled, arrivals) = mpsc::channel();
    let handler = move |delivery: Delivery| {
        _ = handled.send((delivery.queue(), delivery.offset()));
        ready(Ok(()))
    };
    let elsewhere = cluster.client_of("b4", LEASE);
    let _consumer = block_on(elsewhere.push_consumer(TOPIC, GROUP).start(handler)).unwrap();
    let expect = |places: &BTreeSet<(u32, u64)>| {
        let arrived = places.iter().map(|_| arrivals.recv_timeout(PATIENCE).unwrap());
        assert_eq!(arrived.collect::<BTreeSet<_>>(), *places);
        wait_for("the acknowledgements", || {
            let lag = block_on(client.describe_group(GROUP)).unwrap().subscriptions[0].lag();
            (lag == 0).then_some(()).ok_or(format!("the lag is {lag}"))
        });
        assert!(arrivals.try_recv().is_err(), "more came");
    };
    let receipts = block_on(client.producer(TOPIC).send_batch(batch("m", MESSAGES))).unwrap();
    let all = BTreeSet::from_iter(receipts.iter().map(|it| (it.queue, it.offset)));
    expect(&all);

    let earliest = ResetTo::Start(Start::Earliest);
    let preview = block_on(client.preview_reset(TOPIC, GROUP, earliest)).unwrap();
    assert_eq!((preview.lag_before, preview.lag_after), (0, MESSAGES as u64));
    assert_eq!(Vec::from_iter(preview.moves.iter().map(|it| it.queue)), [0, 1, 2, 3]);
    expect(&BTreeSet::new());
    block_on(client.reset_group(TOPIC, GROUP, earliest)).unwrap();
    expect(&all);

    let tail = BTreeSet::from_iter(all.range((3, 2)..).copied());
    let one = block_on(client.reset_group(TOPIC, GROUP, ResetTo::Offset { queue: 3, offset: 2 }));
    let one = one.unwrap();
    assert_eq!((one.moves.len(), &*one.moves[0].replica_group), (1, "g2"));
    assert!(one.lag_after > 0 && one.lag_after == tail.len() as u64);
    expect(&tail);

    // This group is known to g1's log alone.
    block_on(client.create_topic("near", over_both().with_replica_groups(["g1"]))).unwrap();
    block_on(consumer(&client, "near", "stock").receive(1, Duration::ZERO)).unwrap();
    block_on(client.reset_group(TOPIC, "stock", ResetTo::Start(Start::Latest))).unwrap();
    assert!(block_on(consumer(&client, TOPIC, "stock").receive(1, WAIT)).unwrap().is_empty());

    let refusal = |group, to| block_on(client.reset_group(TOPIC, group, to)).unwrap_err();
    assert_eq!(refusal("nobody", earliest).kind(), ErrorKind::NotFound);
    let future = ResetTo::Start(Start::Time(SystemTime::now() + LEASE));
    assert!(refusal(GROUP, future).to_string().contains("in the future"));
    let beyond = ResetTo::Offset { queue: 4, offset: 0 };
    assert!(refusal(GROUP, beyond).to_string().contains("queues 0 to 3"));
}
