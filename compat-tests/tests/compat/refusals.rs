//! What an application sees when it asks for something wrong.

use std::fmt::Debug;

use gimbal_proto::limits::{MAX_BODY_BYTES, MAX_DELAY_MS};

use crate::driver::{AN_HOUR, Driver, Filter, Message, Refusal, unix_ms};
use crate::language::Language;
use crate::{TOPIC, access_point, cluster, in_languages};

in_languages!(a_refusal_reaches_the_application: java = Java, python = Python);

fn a_refusal_reaches_the_application(language: Language) {
    let (cluster, driver) = (cluster(), Driver::start(language));
    let endpoints = access_point(&cluster);
    let producer = driver.producer(&endpoints, TOPIC);
    let plain = || Message::new(TOPIC, "refused");

    let distant = Message { deliver_at_ms: Some(unix_ms() + 2 * MAX_DELAY_MS), ..plain() };
    assert_refused(producer.send(&distant), 40012, "366 days");
    let reserved = Message { properties: [("TAGS".into(), "x".into())].into(), ..plain() };
    assert_refused(producer.send(&reserved), 40007, "TAGS");
    let unknown = producer.send(&Message::new("missing", "refused")).unwrap_err();
    // Python keeps the code of a refused route to its log.
    let code = (language != Language::Python).then_some(40402);
    assert!(unknown.code == code && unknown.text.contains("missing"), "{unknown:?}");

    // The client enforces the limit that the server's settings gave it.
    let oversized = Message::new(TOPIC, vec![b'x'; MAX_BODY_BYTES + 1]);
    let oversized = producer.send(&oversized).unwrap_err();
    assert!(oversized.text.contains(&MAX_BODY_BYTES.to_string()), "{oversized:?}");

    let malformed = Filter::Sql("amount >");
    let filtered = driver.subscribe("simple_consumer", &endpoints, TOPIC, "billing", malformed);
    assert_refused(filtered.unwrap().receive(1, AN_HOUR), 40010, "filter");
    let consumer = driver.consumer(&endpoints, TOPIC, "billing");
    assert_refused(consumer.receive(1, 13 * AN_HOUR), 40011, "invisible");

    let receipt = producer.send(&Message::new(TOPIC, "accepted")).unwrap();
    assert_eq!(consumer.take(1, AN_HOUR)[0].id, receipt.id);
    consumer.assert_nothing_to_receive();
}

#[track_caller]
fn assert_refused(result: Result<impl Debug, Refusal>, code: u32, mention: &str) {
    let refusal = result.unwrap_err();
    assert!(refusal.code == Some(code) && refusal.text.contains(mention), "{refusal:?}");
}
