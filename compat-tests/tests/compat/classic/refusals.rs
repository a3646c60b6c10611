//! Bad frames, bad bodies and missing rights.

use std::fs;
use std::io::{Read, Write};
use std::time::Duration;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use gimbal_chaos_tests::{Cluster, STANDALONE, wait_for};
use serde_json::json;

use super::bare::{self, Bare};
use crate::TOPIC;
use crate::access::{Files, secret_of};

const COMPRESSED: i32 = 1;

fn connect(cluster: &Cluster) -> Bare {
    Bare::connect(&cluster.remoting_address(STANDALONE)).unwrap()
}

fn zlib(bytes: usize) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&vec![0; bytes]).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_bad_frame_closes_its_connection_alone() {
    let mut cluster = Cluster::standalone(&[]);
    let mut bystander = connect(&cluster);
    for junk in [
        &b"\x01\x00\x00\x01"[..],
        b"\xFF\xFF\xFF\xFF",
        b"\0\0\0\x03abc",
        b"\0\0\0\x08\0\0\0\x09",
        b"\0\0\0\x08\x07\0\0\x04",
        b"\0\x10\0\0\0\x0F\0\0",
        b"\0\0\0\x08\0\0\0\x04{{{{",
        b"\0\0\0\x08\x01\0\0\x04\0\0\0\0",
        b"GET / HTTP/1.1\r\n\r\n",
    ] {
        let mut socket = connect(&cluster).socket;
        socket.write_all(junk).unwrap();
        let end = socket.read(&mut [0]).map_err(|error| error.kind());
        assert!(
            matches!(end, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)),
            "{junk:?}: {end:?}"
        );
    }
    let mut truncated = connect(&cluster);
    let frame = truncated.frame(bare::SEND, bare::send(TOPIC, 0), b"never whole");
    truncated.socket.write_all(&frame[..frame.len() - 1]).unwrap();
    drop(truncated);

    let unsupported = bystander.ask(9999, json!({}), "");
    assert!(unsupported.code == 3 && unsupported.remark.contains("not supported"));
    assert_eq!(bystander.ask(bare::SEND, json!({}), "m").code, 1);
    assert_eq!(bystander.ask(bare::SEND, bare::send(TOPIC, 0), "m").text("queueOffset"), "0");
    assert!(cluster.log(STANDALONE).contains("code=9999"));
    cluster.assert_no_crash();
}

#[test]
fn a_compressed_body_expands_only_up_to_the_limit() {
    let cluster = Cluster::standalone(&[]);
    let mut client = connect(&cluster);
    for (flag, body, code) in [
        (COMPRESSED, zlib(14 << 20), 0),
        (COMPRESSED, zlib((14 << 20) + 1), 13),
        (COMPRESSED, b"not zlib".into(), 13),
        (COMPRESSED | 0x100, b"not LZ4".into(), 13),
        (COMPRESSED | 0x200, b"not Zstandard".into(), 13),
        (0, vec![0; (4 << 20) + 1], 13),
    ] {
        let answer = client.ask(bare::SEND, bare::send(TOPIC, flag), body);
        assert_eq!(answer.code, code, "{flag:x}: {}", answer.remark);
    }
}

#[test]
fn a_client_that_would_misread_an_error_gets_none() {
    let cluster = Cluster::standalone(&["--auto-create-topics=false"]);
    let query = (bare::QUERY_OFFSET, bare::offsets("missing", "g", 0));
    let send_back = (bare::SEND_BACK, json!({"group": "g", "offset": 7, "delayLevel": 0}));
    for (dialect, (code, fields), is_answered) in [
        (("JAVA", 479), query.clone(), true),
        (("JAVA", 409), query, false),
        (("JAVA", 409), send_back.clone(), true),
        (("GO", 317), send_back, false),
    ] {
        let mut client = Bare { dialect, ..connect(&cluster) };
        client
            .socket
            .set_read_timeout((!is_answered).then_some(Duration::from_millis(500)))
            .unwrap();
        let answer = client.try_ask(code, fields, "").ok();
        assert_eq!(answer.map(|it| it.code != 0 && it.code != 22), is_answered.then_some(true));
    }
}

#[test]
fn every_request_needs_its_right() {
    let files = Files::new();
    let cluster = files.standalone(&[]);
    let signed = |key, secret| Bare { key: Some((key, secret_of(secret))), ..connect(&cluster) };
    let sent = signed("shop", "shop").ask(bare::SEND, bare::send(TOPIC, 0), "m");
    let offset = u64::from_str_radix(&sent.text("msgId")[16..], 16).unwrap();
    let (none, queue) = (String::new, || bare::offsets(TOPIC, "billing", 0));
    let group = json!({"consumerGroup": "billing", "clientID": "c"});
    let assignment = json!({
        "topic": TOPIC, "consumerGroup": "billing", "clientId": "c", "strategyName": "AVG",
        "messageModel": "CLUSTERING",
    });
    let query =
        json!({"topic": TOPIC, "key": "k", "maxNum": 1, "beginTimestamp": 0, "endTimestamp": 1});
    let of_consumers = [
        (bare::SEND, bare::send(TOPIC, 0), "m".into()),
        (bare::HEARTBEAT, json!({}), bare::heartbeat("c", TOPIC, "billing")),
        (bare::QUERY_OFFSET, queue(), none()),
        (bare::PULL, bare::pull(TOPIC, "billing", 0), none()),
        (bare::COMMIT, queue(), none()),
        (30, queue(), none()),
        (bare::SEND_BACK, json!({"group": "billing", "offset": offset, "delayLevel": 0}), none()),
        (bare::LOCK, json!({}), bare::lock("c", TOPIC, "billing")),
        (bare::UNLOCK, json!({}), bare::lock("c", TOPIC, "billing")),
        (bare::CONSUMER_LIST, group.clone(), none()),
        (12, query, none()),
        (33, json!({"offset": offset}), none()),
        (370, json!({"topic": TOPIC, "recallHandle": "made up"}), none()),
        (400, json!({}), assignment.to_string()),
    ];
    let topic = json!({"topic": "new", "readQueueNums": 1, "writeQueueNums": 1, "perm": 6});
    let settings = json!({"groupName": "new", "consumeEnable": true, "retryMaxTimes": 1});
    let of_operators = [
        (17, topic, none()),
        (28, json!({}), none()),
        (200, json!({}), settings.to_string()),
        (202, queue(), none()),
        (203, group.clone(), none()),
        (206, json!({}), none()),
        (208, group, none()),
        (222, json!({"topic": TOPIC, "group": "billing", "timestamp": 0}), none()),
        (300, queue(), none()),
        (100, json!({"namespace": "ORDER_TOPIC_CONFIG"}), none()),
        (207, json!({"groupName": "new", "cleanOffset": true}), none()),
        (215, json!({"topic": "new"}), none()),
    ];
    let mut member = signed("shop", "shop");
    for (requests, entitled, other) in [
        (&of_consumers[..], &mut member, "stranger"),
        (&of_operators, &mut signed("ops", "ops"), "shop"),
    ] {
        for (code, fields, body) in requests {
            for mut refused in [connect(&cluster), signed("ops", "shop"), signed(other, other)] {
                assert_eq!(
                    refused.ask(*code, fields.clone(), body).code,
                    16,
                    "{code} {:?}",
                    refused.key
                );
            }
            let answer = entitled.ask(*code, fields.clone(), body);
            assert!(matches!(answer.code, 0 | 22 | 604), "{code}: {answer:?}");
        }
    }
    let mut delayed = bare::send(TOPIC, 0);
    delayed["properties"] = "DELAY\u{1}18".into();
    let delayed = member.ask(bare::SEND, delayed, "m");
    let delayed = u64::from_str_radix(&delayed.text("msgId")[16..], 16).unwrap();
    let retry = json!({"topic": "%RETRY%billing", "properties": format!("__OFFSET\u{1}{offset}")});
    let reply =
        json!({"topic": "DefaultCluster_REPLY_TOPIC", "properties": "REPLY_TO_CLIENT\u{1}c"});
    for (key, code, fields) in [
        ("topic-only", bare::PULL, bare::pull(TOPIC, "billing", 0)),
        ("group-only", bare::PULL, bare::pull(TOPIC, "billing", 0)),
        ("stranger", bare::PULL, bare::pull("%RETRY%billing", "others", 0)),
        ("stranger", bare::SEND, retry),
        ("stranger", 35, json!({"consumerGroup": "billing", "clientID": "c"})),
        ("shop", 324, reply),
        ("shop", 33, json!({"offset": delayed})),
    ] {
        assert_eq!(signed(key, key).ask(code, fields.clone(), "m").code, 16, "{key} {fields}");
    }
    // Go signs nothing that it asks a name server.
    assert_eq!(connect(&cluster).ask(bare::ROUTE, json!({"topic": TOPIC}), "").code, 0);
    assert_eq!(connect(&cluster).ask(bare::ROUTE, json!({"topic": "unmade"}), "").code, 17);
}

#[test]
fn a_heartbeat_that_cannot_be_read_is_logged() {
    let cluster = Cluster::standalone(&[]);
    let heartbeat = bare::heartbeat("c", TOPIC, "g").replace(r#""CLUSTERING""#, "[]");
    assert_eq!(connect(&cluster).ask(bare::HEARTBEAT, json!({}), heartbeat).code, 1);
    assert!(cluster.log(STANDALONE).contains("refused a classic client's heartbeat"));
}

#[test]
fn a_waiting_pull_gets_nothing_once_its_right_is_withdrawn() {
    let files = Files::new();
    let cluster = files.standalone(&[]);
    let signed = |key| Bare { key: Some((key, secret_of(key))), ..connect(&cluster) };
    let (mut waiter, mut fields) = (signed("shop"), bare::pull(TOPIC, "billing", 0));
    (fields["sysFlag"], fields["suspendTimeoutMillis"]) = (6.into(), 20_000.into());
    let frame = waiter.frame(bare::PULL, fields, b"");
    waiter.socket.write_all(&frame).unwrap();
    // Requests begin in their order, so the pull is waiting once this is answered.
    assert_eq!(waiter.ask(30, bare::offsets(TOPIC, "billing", 0), "").code, 0);

    let keys = fs::read_to_string(files.path("keys.toml")).unwrap();
    files.write("keys.toml", keys.replace("consume = ['orders']", "consume = ['other']"));
    wait_for("the right to be withdrawn", || {
        let answer = signed("shop").ask(bare::PULL, bare::pull(TOPIC, "billing", 0), "");
        if answer.code == 16 { Ok(()) } else { Err(format!("{answer:?}")) }
    });
    assert_eq!(signed("ops").ask(bare::SEND, bare::send(TOPIC, 0), "secret").code, 0);
    assert_eq!(waiter.next_answer().unwrap().code, 16);
}

#[test]
fn an_update_by_mqadmin_that_does_not_name_the_order_ends_none() {
    const UPDATE_GROUP: i32 = 200;
    let cluster = Cluster::standalone(&[]);
    cluster.run("group create g --order queue");
    let mut client = connect(&cluster);
    for (is_orderly, code, attempts) in [(false, 1, 17), (true, 0, 8)] {
        let update =
            json!({"groupName": "g", "retryMaxTimes": 7, "consumeMessageOrderly": is_orderly});
        assert_eq!(client.ask(UPDATE_GROUP, json!({}), update.to_string()).code, code);
        let group = cluster.json_of("group describe g");
        assert_eq!((&group["order"], &group["max_attempts"]), (&json!("queue"), &json!(attempts)));
    }
}
