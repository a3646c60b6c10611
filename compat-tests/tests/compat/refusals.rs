//! What an application sees when it asks for something wrong, or for something not built.

use std::fmt::Debug;

use gimbal_proto::limits::MAX_BODY_BYTES;

use crate::driver::{AN_HOUR, Driver, Message, Refusal};
use crate::language::Language;
use crate::{access_point, cluster, in_every_language};

in_every_language!(a_refusal_reaches_the_application, a_push_consumer_does_not_start);

fn a_refusal_reaches_the_application(language: Language) {
    let (cluster, driver) = (cluster(), Driver::start(language));
    let producer = driver.producer(&access_point(&cluster));
    let plain = || Message::new("refused");

    let ordered = Message { message_group: Some("order-1".into()), ..plain() };
    assert_refused(producer.send(&ordered), 50100, "ordered");
    let delayed = Message { deliver_at_ms: Some(4_000_000_000_000), ..plain() };
    assert_refused(producer.send(&delayed), 50100, "delayed");
    assert_refused(producer.send_in_transaction(&plain()), 50100, "transactional");
    let reserved = Message { properties: [("TAGS".into(), "x".into())].into(), ..plain() };
    assert_refused(producer.send(&reserved), 40007, "TAGS");
    let elsewhere = Message { topic: "missing".into(), ..plain() };
    let unknown = producer.send(&elsewhere).unwrap_err();
    // Python keeps the code of a refused route to its log.
    let code = (language != Language::Python).then_some(40402);
    assert!(unknown.code == code && unknown.text.contains("missing"), "{unknown:?}");

    // The client enforces the limit that the server's settings gave it.
    let oversized = producer.send(&Message::new(vec![b'x'; MAX_BODY_BYTES + 1])).unwrap_err();
    assert!(oversized.text.contains(&MAX_BODY_BYTES.to_string()), "{oversized:?}");

    let filtered = driver.subscribe("simple_consumer", &access_point(&cluster), "paid", "paid");
    assert_refused(filtered.unwrap().receive(1, AN_HOUR), 50100, "filters");
    let consumer = driver.consumer(&access_point(&cluster), "billing");
    assert_refused(consumer.receive(1, 13 * AN_HOUR), 40011, "invisible");

    let id = producer.send(&Message::new("accepted")).unwrap();
    assert_eq!(consumer.take(1, AN_HOUR)[0].id, id);
    consumer.assert_nothing_to_receive();
}

fn a_push_consumer_does_not_start(language: Language) {
    let (cluster, driver) = (cluster(), Driver::start(language));
    let started = driver.subscribe("push_consumer", &access_point(&cluster), "billing", "*");
    assert!(started.is_err(), "it would never be given a message");
    // Neither client tells its application why, so the reason is in the broker's log.
    let logs: String = cluster.brokers().iter().map(|broker| cluster.log(broker)).collect();
    assert!(logs.contains("does not support push consumers"), "{logs}");
}

#[track_caller]
fn assert_refused(result: Result<impl Debug, Refusal>, code: u32, mention: &str) {
    let refusal = result.unwrap_err();
    assert!(refusal.code == Some(code) && refusal.text.contains(mention), "{refusal:?}");
}
