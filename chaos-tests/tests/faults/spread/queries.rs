//! An operator's view of keys, transactions and lag.

use std::collections::BTreeSet;
use std::time::SystemTime;

use gimbal_client::{GroupOptions, LagCause, Place, Search, Start};

use super::*;

const KEYS: usize = 12;

#[test]
fn keys_transactions_and_lag_are_listed_over_all_parts() {
    let mut cluster = Cluster::start();
    let client = cluster.client();
    // It is older than g2, and must still miss nothing that is sent there before its first receive.
    let options = GroupOptions::default().with_max_attempts(1).with_start(Start::Latest);
    block_on(client.create_group(GROUP, options)).unwrap();
    cluster.add_replica_group("g2", &["b4"], &["--min-in-sync=1"]);
    block_on(client.create_topic(TOPIC, over_both())).unwrap();
    let (producer, mut parts) = (client.producer(TOPIC), BTreeSet::new());
    let keys = Vec::from_iter((0..KEYS).rev().map(|number| format!("key{number}")));
    for (place, key) in keys.iter().enumerate() {
        let messages = batch(key, KEYS - place).into_iter().map(|it| it.with_message_group(key));
        parts.insert(block_on(producer.send_batch(messages.collect())).unwrap()[0].queue / QUEUES);
    }
    assert_eq!(parts.len(), 2);
    let (billing, sent) = (consumer(&client, TOPIC, GROUP), KEYS * (KEYS + 1) / 2);
    fail(&billing, &receive(&billing, KEYS));

    let parked = |skip| {
        let page = block_on(client.parked_keys(TOPIC, GROUP, skip)).unwrap();
        (page.total as usize, Vec::from_iter(page.keys.into_iter().map(|it| it.key)))
    };
    assert_eq!([parked(0), parked(5)], [(KEYS, keys.clone()), (KEYS, keys[5..].to_vec())]);
    let hot = block_on(client.hot_keys(TOPIC)).unwrap();
    assert_eq!(hot.messages, sent as u64);
    assert_eq!(Vec::from_iter(hot.keys.into_iter().map(|it| it.key)), keys);
    let lag = block_on(client.lag()).unwrap().subscriptions;
    let [row] = &lag[..] else { panic!("{lag:?}") };
    assert_eq!((row.lag(), row.cause, row.member_count), (sent as u64, Some(LagCause::Parked), 1));
    keys.iter().for_each(|key| block_on(client.release_key(TOPIC, GROUP, key)).unwrap());
    assert!(receive(&billing, KEYS).iter().all(|it| id(it).ends_with("-0")));

    let search = Search::stored(TOPIC, SystemTime::UNIX_EPOCH, None).with_limit(KEYS as u32 + 1);
    let found = block_on(client.find(search)).unwrap().messages;
    let found = Vec::from_iter(found.iter().map(|it| it.message.message_group().unwrap()));
    assert_eq!((found.len(), found[0], found[KEYS]), (KEYS + 1, &*keys[0], &*keys[1]));

    let halves = batch("half", 10).into_iter().map(|it| block_on(producer.send_half(it)).unwrap());
    let ids = BTreeSet::from_iter(halves.map(|half| half.id().to_owned()));
    let listed = |after| {
        let page = block_on(client.transactions(TOPIC, after)).unwrap();
        Vec::from_iter(page.into_iter().map(|it| it.id))
    };
    let all = listed(None);
    assert_eq!(BTreeSet::from_iter(all.clone()), ids);
    (0..10).for_each(|index| assert_eq!(listed(Some(&all[index])), all[index + 1..]));
    let mut holders = BTreeSet::new();
    for number in 0..10 {
        let search = Search::term(format!("half-{number}"));
        let found = block_on(client.find(search)).unwrap().messages.remove(0);
        let Place::Undecided { transaction_id, .. } = &found.place else { panic!("{found:?}") };
        block_on(client.rollback_transaction(TOPIC, transaction_id)).unwrap();
        holders.insert(found.replica_group);
    }
    assert_eq!((holders.len(), listed(None).len()), (2, 0));
}
