//! The official clients, with a key.

use serde_json::Value;

use super::{Files, secret_of};
use crate::driver::{AN_HOUR, Driver, Filter, Message};
use crate::language::Language;
use crate::{TOPIC, in_languages};

in_languages!(a_key_lets_a_client_in: java = Java, python = Python, go = Go, node = Node);

fn a_key_lets_a_client_in(language: Language) {
    let (files, driver) = (Files::new(), Driver::start(language));
    let cluster = files.standalone(&[]);
    let endpoint = &cluster.addresses()[0];

    driver.sign_with("shop", &secret_of("shop"));
    let receipt = driver.producer(endpoint, TOPIC).send(&Message::new(TOPIC, "paid")).unwrap();
    let consumer = driver.consumer(endpoint, TOPIC, "billing");
    let delivery = consumer.take(1, AN_HOUR).remove(0);
    assert_eq!(delivery.id, receipt.id);
    consumer.ack(&delivery).unwrap();

    let listed = cluster.cli(&["clients", "--json"]).success();
    let listed: Value = serde_json::from_str(&listed).unwrap();
    let clients = listed["clients"].as_array().unwrap();
    let listed = clients.iter().find(|client| client["groups"][0] == "billing").unwrap();
    assert_eq!(listed["access_key"], "shop");
    assert!(listed["language"] != "" && listed["version"] != "", "{listed}");

    // Some clients fail as they start, and some at their first call.
    for (key, secret, code, reason) in [
        ("shop", secret_of("ops"), 40100, "the access key or its secret is wrong"),
        ("stranger", secret_of("stranger"), 40300, "the access key stranger may not"),
    ] {
        driver.sign_with(key, &secret);
        let producer = driver.try_producer(endpoint, TOPIC);
        let sent = producer.and_then(|it| it.send(&Message::new(TOPIC, "refused"))).unwrap_err();
        let reader = driver.subscribe("simple_consumer", endpoint, TOPIC, "audit", Filter::ALL);
        let received = reader.and_then(|it| it.receive(1, AN_HOUR)).unwrap_err();
        for refusal in [sent, received] {
            // At its start a client may keep the code to its log.
            assert!(refusal.code.is_none_or(|given| given == code), "{refusal:?}");
        }
        assert!(cluster.log("b1").contains(reason), "{key}");
    }
    consumer.assert_nothing_to_receive();
}
