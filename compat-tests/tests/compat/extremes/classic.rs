//! The classic protocol has no schema, so its numbers are listed here.

use std::io::Write;

use gimbal_chaos_tests::STANDALONE;
use serde_json::{Value, json};

use super::fields::EXTREMES;
use super::{assert_unharmed, node};
use crate::TOPIC;
use crate::classic::bare::{self, Bare};

const NUMERIC_PROPERTIES: [&str; 7] = [
    "DELAY",
    "TIMER_DELAY_SEC",
    "TIMER_DELAY_MS",
    "TIMER_DELIVER_MS",
    "CHECK_IMMUNITY_TIME_IN_SECONDS",
    "TTL",
    "__OFFSET",
];
/// Every request that has a number in its header, but for the sends with short names.
const CODES: [i32; 16] = [10, 11, 12, 14, 15, 17, 29, 30, 31, 32, 33, 36, 37, 222, 324, 361];

#[test]
fn no_number_in_a_classic_request_harms_a_node() {
    let (mut node, mut random) = (node(), fastrand::Rng::with_seed(3));
    let mut client = Bare::connect(&node.remoting_address(STANDALONE)).unwrap();
    let sent = client.ask(bare::SEND, bare::send(TOPIC, 0), "body");
    let offset = u64::from_str_radix(&sent.text("msgId")[16..], 16).unwrap();
    assert_eq!(client.ask(bare::HEARTBEAT, json!({}), bare::heartbeat("c", TOPIC, "old")).code, 0);
    let numbers = json!({
        "queueId": 0, "sysFlag": 6, "flag": 0, "bornTimestamp": 1, "reconsumeTimes": 0,
        "maxReconsumeTimes": 3, "defaultTopicQueueNums": 4, "queueOffset": 0, "maxMsgNums": 1,
        "commitOffset": 0, "suspendTimeoutMillis": 1, "offset": offset, "delayLevel": 0,
        "timestamp": 1, "beginTimestamp": 0, "endTimestamp": i64::MAX, "maxNum": 1,
        "commitOrRollback": 8, "commitLogOffset": offset, "tranStateTableOffset": 0,
        "readQueueNums": 1, "writeQueueNums": 1, "perm": 6,
    });
    let names = Vec::from_iter(numbers.as_object().unwrap().keys().cloned());
    let mut valid = numbers;
    for (name, text) in [
        ("topic", TOPIC),
        ("group", "old"),
        ("consumerGroup", "old"),
        ("producerGroup", "shop"),
        ("key", "k"),
        ("subscription", "*"),
        ("boundaryType", "upper"),
    ] {
        valid[name] = text.into();
    }

    let mut requests = Vec::new();
    let number = |extreme: i128| Value::from(extreme.to_string());
    for extreme in EXTREMES.into_iter().chain([u64::MAX.into()]) {
        for code in CODES {
            for name in &names {
                let mut fields = valid.clone();
                fields[name] = number(extreme);
                if random.u8(..4) == 0 {
                    fields[random.choice(&names).unwrap()] =
                        number(random.choice(EXTREMES).unwrap());
                }
                requests.push((code, fields, "body".to_owned()));
            }
        }
        for name in NUMERIC_PROPERTIES {
            for (topic, others) in [
                (TOPIC, "CORRELATION_ID\u{1}1\u{2}REPLY_TO_CLIENT\u{1}c"),
                (TOPIC, "TRAN_MSG\u{1}true"),
                ("%RETRY%old", ""),
            ] {
                let mut fields = valid.clone();
                fields["topic"] = topic.into();
                fields["properties"] = format!("{name}\u{1}{extreme}\u{2}{others}").into();
                requests.push((bare::SEND, fields, "body".to_owned()));
            }
        }
        let lock = bare::lock("c", TOPIC, "old").replace(":0", &format!(":{extreme}"));
        requests.extend([bare::LOCK, bare::UNLOCK].map(|code| (code, json!({}), lock.clone())));
        let group =
            format!(r#"{{"groupName":"old","consumeEnable":true,"retryMaxTimes":{extreme}}}"#);
        requests.push((200, json!({}), group));
    }

    // A pull may wait, so the answers are not taken one by one.
    let mut answers = client.socket.try_clone().unwrap();
    std::thread::spawn(move || std::io::copy(&mut answers, &mut std::io::sink()));
    for (round, requests) in requests.chunks(100).enumerate() {
        for (code, fields, body) in requests {
            let frame = client.frame(*code, fields.clone(), body.as_bytes());
            client.socket.write_all(&frame).unwrap();
        }
        let last = format!("the end of round {round}.");
        let frame = client.frame(bare::SEND, bare::send(TOPIC, 0), last.as_bytes());
        client.socket.write_all(&frame).unwrap();
        gimbal_chaos_tests::wait_for("the node to take a round", || {
            node.assert_no_crash();
            super::assert_no_panic(&node);
            if node.has_written(STANDALONE, last.as_bytes()) { Ok(()) } else { Err(last.clone()) }
        });
    }
    assert_unharmed(node);
}
