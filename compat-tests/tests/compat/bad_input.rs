//! Each bad request gets the protocol's proper code and a reason, and changes nothing.

use std::time::{Duration, SystemTime};

use gimbal_chaos_tests::wait_for;
use gimbal_proto::limits::{
    MAX_BATCH_MESSAGES, MAX_BODY_BYTES, MAX_DELAY_MS, MAX_FRAME_BYTES, MAX_PROPERTIES,
};
use gimbal_proto::rocketmq::*;

use crate::raw::{Raw, ack, assert_serves, message, poll, resource, route, seconds, system};
use crate::{TOPIC, cluster};

type Case<T> = (&'static str, i32, fn(&mut T));

const SENDS: &[Case<Message>] = &[
    ("no topic", 40002, |it| it.topic = None),
    ("empty topic", 40002, |it| it.topic = resource("")),
    ("path as topic", 40002, |it| it.topic = resource("../orders")),
    ("long topic", 40002, |it| it.topic = resource(&"t".repeat(128))),
    ("system topic", 40002, |it| it.topic = resource("rmq_sys_trace")),
    ("unknown topic", 40402, |it| it.topic = resource("missing")),
    ("empty body", 41302, |it| it.body.clear()),
    ("body a byte too large", 41301, |it| it.body = vec![0; MAX_BODY_BYTES + 1].into()),
    ("body larger than a send", 41301, |it| it.body = vec![0; MAX_FRAME_BYTES - 999].into()),
    ("body larger than a frame", 41301, |it| it.body = vec![0; MAX_FRAME_BYTES + 1].into()),
    ("body that is not gzip", 40016, |it| system(it).set_body_encoding(Encoding::Gzip)),
    ("unknown encoding", 40016, |it| system(it).body_encoding = 9),
    ("no system properties", 40009, |it| it.system_properties = None),
    ("blank id", 40009, |it| system(it).message_id = " ".into()),
    ("tag with a bar", 40004, |it| system(it).tag = Some("a|b".into())),
    ("tag with a newline", 40004, |it| system(it).tag = Some("a\nb".into())),
    ("blank key", 40005, |it| system(it).keys = vec![" ".into()]),
    ("reserved property", 40007, |it| it.user_properties = [("KEYS".into(), "k".into())].into()),
    ("control character", 40007, |it| it.user_properties = [("a".into(), "\x01".into())].into()),
    ("large property", 43101, |it| it.user_properties = [("a".into(), "v".repeat(17_000))].into()),
    ("many properties", 43101, |it| {
        it.user_properties = (0..=MAX_PROPERTIES).map(|n| (n.to_string(), "v".into())).collect();
    }),
    ("many empty keys", 43101, |it| system(it).keys = vec![String::new(); 33_000]),
    ("wrong digest", 40016, |it| {
        system(it).body_digest =
            Some(Digest { r#type: DigestType::Crc32.into(), checksum: "1".into() });
    }),
    ("FIFO without a group", 40014, |it| system(it).set_message_type(MessageType::Fifo)),
    ("FIFO with a blank group", 40006, |it| {
        system(it).set_message_type(MessageType::Fifo);
        system(it).message_group = Some(" ".into());
    }),
    ("delayed without a time", 40014, |it| system(it).set_message_type(MessageType::Delay)),
    ("delay beyond the limit", 40012, |it| delay(it, MAX_DELAY_MS + 3_600_000)),
    ("delayed transaction", 40000, |it| {
        delay(it, 1000);
        system(it).set_message_type(MessageType::Transaction);
    }),
    ("first check in a week", 40000, |it| {
        system(it).set_message_type(MessageType::Transaction);
        system(it).orphaned_transaction_recovery_duration = seconds(604_800);
    }),
    ("unknown type", 40014, |it| system(it).message_type = 99),
    ("priority", 50100, |it| {
        system(it).set_message_type(MessageType::Priority);
        system(it).priority = Some(1);
    }),
];

const POLLS: &[Case<ReceiveMessageRequest>] = &[
    ("no queue", 40002, |it| it.message_queue = None),
    ("unknown topic", 40402, |it| it.message_queue.as_mut().unwrap().topic = resource("missing")),
    ("no group", 40003, |it| it.group = None),
    ("group with a space", 40003, |it| it.group = resource("a b")),
    ("long group", 40003, |it| it.group = resource(&"g".repeat(121))),
    ("system group", 40003, |it| it.group = resource("CID_RMQ_SYS_TRANS")),
    ("batch of none", 40000, |it| it.batch_size = 0),
    ("negative batch", 40000, |it| it.batch_size = -1),
    ("no invisible time", 40011, |it| it.invisible_duration = None),
    ("zero invisible time", 40011, |it| it.invisible_duration = seconds(0)),
    ("negative invisible time", 40011, |it| it.invisible_duration = seconds(-1)),
    ("endless invisible time", 40011, |it| it.invisible_duration = seconds(i64::MAX)),
    ("malformed filter", 40010, |it| filter(it, FilterType::Sql, "amount >".into())),
    ("empty SQL filter", 40010, |it| filter(it, FilterType::Sql, String::new())),
    ("long SQL filter", 40010, |it| {
        filter(it, FilterType::Sql, format!("a = '{}'", "x".repeat(70_000)))
    }),
    ("long tag filter", 40010, |it| filter(it, FilterType::Tag, vec!["paid"; 12_000].join("||"))),
    ("deep filter", 40010, |it| {
        filter(it, FilterType::Sql, format!("{}a = 1{}", "(".repeat(5000), ")".repeat(5000)));
    }),
    ("unknown filter type", 40010, |it| it.filter_expression.get_or_insert_default().r#type = 9),
];

const UNBUILT: [&str; 5] =
    ["SyncLiteSubscription", "PullMessage", "UpdateOffset", "GetOffset", "QueryOffset"];

#[test]
fn bad_requests_are_refused_by_master_and_slave() {
    let mut cluster = cluster();
    let group = cluster.wait_for_full_sync_set();
    for node in [cluster.master_of(&group), cluster.slaves_of(&group)[0]] {
        let mut raw = Raw::connect(&cluster.address(node));
        let mut check = Check::default();
        bad_sends(&raw, &mut check);
        bad_polls_and_handles(&raw, &mut check);
        bad_decisions(&raw, &mut check, node);
        bad_recalls(&raw, &mut check, node);
        stale_handles(&raw, &mut check, node);
        bad_calls(&mut raw, &mut check);
        assert!(check.wrong.is_empty(), "through {node}: {:#?}", check.wrong);
        assert_serves(&cluster.address(node));
    }
    cluster.assert_no_crash();
}

fn bad_sends(raw: &Raw, check: &mut Check) {
    let send = |messages| raw.send(messages).status.unwrap();
    for (what, code, spoil) in SENDS {
        let mut bad = message("bad");
        spoil(&mut bad);
        check.expect(what, *code, send(vec![bad]));
    }
    let elsewhere = Message { topic: resource("refunds"), ..message("bad") };
    let empty = Message { body: "".into(), ..message("bad") };
    check.expect("no messages", 40016, send(vec![]));
    check.expect("two topics", 40016, send(vec![message("good"), elsewhere]));
    check.expect("one bad among good", 41302, send(vec![message("good"), empty]));
    check.expect("many messages", 41300, send(vec![message("good"); MAX_BATCH_MESSAGES + 1]));
    let large = Message { body: vec![0; MAX_BODY_BYTES].into(), ..message("good") };
    check.expect("large batch", 41300, send(vec![large; 5]));
}

fn bad_polls_and_handles(raw: &Raw, check: &mut Check) {
    for (what, code, spoil) in POLLS {
        let mut bad = poll();
        spoil(&mut bad);
        check.expect(what, *code, raw.status("ReceiveMessage", bad));
    }
    check.expect("no handles", 40000, raw.status("AckMessage", ack(&[])));
    let flood = ack(&[""; MAX_BATCH_MESSAGES + 1]);
    check.expect("many handles", 41300, raw.status("AckMessage", flood));
    for handle in ["", "made up", "é\0", &"0".repeat(64), &"f".repeat(60_000)] {
        check.expect("ack of a made-up handle", 40013, raw.status("AckMessage", ack(&[handle])));
        let change = ChangeInvisibleDurationRequest {
            group: resource("billing"),
            topic: resource(TOPIC),
            receipt_handle: handle.to_owned(),
            invisible_duration: seconds(1),
            ..Default::default()
        };
        let reply: ChangeInvisibleDurationResponse = raw.call("ChangeInvisibleDuration", change);
        assert_eq!(reply.receipt_handle, handle);
        check.expect("change of a made-up handle", 40013, reply.status.unwrap());
    }
}

fn bad_decisions(raw: &Raw, check: &mut Check, node: &str) {
    use TransactionResolution::{Commit, Rollback, Unspecified};
    let end = |id: &str, resolution: TransactionResolution| {
        let (topic, transaction_id, resolution) = (resource(TOPIC), id.into(), resolution.into());
        let request =
            EndTransactionRequest { topic, transaction_id, resolution, ..Default::default() };
        raw.status("EndTransaction", request)
    };
    let [kept, dropped] = ["kept", "dropped"].map(|text| {
        let mut half = message(&format!("{text} at {node}"));
        system(&mut half).set_message_type(MessageType::Transaction);
        raw.send(vec![half]).entries.remove(0).transaction_id
    });
    for id in ["", "made up", &"0".repeat(kept.len()), &kept[1..]] {
        check.expect("unknown transaction", 40008, end(id, Commit));
    }
    assert_eq!(end(&kept, Unspecified).code(), Code::Ok);
    assert_eq!(raw.receive(poll()), []);
    for (id, first, other) in [(&kept, Commit, Rollback), (&dropped, Rollback, Commit)] {
        assert_eq!(end(id, first).code(), Code::Ok);
        check.expect("contradiction", 42800, end(id, other));
        assert_eq!(end(id, first).code(), Code::Ok, "a repeat");
    }
    settle(raw, take(raw, &format!("kept at {node}")));
}

fn bad_recalls(raw: &Raw, check: &mut Check, node: &str) {
    let recall = |handle: &str| {
        let request = RecallMessageRequest { topic: resource(TOPIC), recall_handle: handle.into() };
        raw.status("RecallMessage", request)
    };
    let text = format!("delayed at {node}");
    let mut delayed = message(&text);
    delay(&mut delayed, 2000);
    let handle = raw.send(vec![delayed]).entries.remove(0).recall_handle;
    for made_up in ["", "made up", &handle[1..]] {
        check.expect("made-up recall handle", 40000, recall(made_up));
    }
    let delivered = take(raw, &text);
    check.expect("late recall", 42800, recall(&handle));
    settle(raw, delivered);
}

fn stale_handles(raw: &Raw, check: &mut Check, node: &str) {
    let text = format!("returned at {node}");
    raw.send(vec![message(&text)]);
    let change = |receipt_handle: &str, invisible| {
        let change = ChangeInvisibleDurationRequest {
            group: resource("billing"),
            topic: resource(TOPIC),
            receipt_handle: receipt_handle.to_owned(),
            invisible_duration: seconds(invisible),
            ..Default::default()
        };
        raw.status("ChangeInvisibleDuration", change)
    };
    let stale = system(&mut take(raw, &text)).receipt_handle().to_owned();
    assert_eq!(change(&stale, 0).code(), Code::Ok);
    let mut current = take(raw, &text);

    check.expect("ack of a stale handle", 40013, raw.status("AckMessage", ack(&[&stale])));
    check.expect("change of a stale handle", 40013, change(&stale, 30));
    let forward = ForwardMessageToDeadLetterQueueRequest {
        group: resource("billing"),
        topic: resource(TOPIC),
        receipt_handle: stale,
        ..Default::default()
    };
    // Clients would repeat it for ever after any other answer.
    assert_eq!(raw.status("ForwardMessageToDeadLetterQueue", forward).code(), Code::Ok);
    assert_eq!(raw.receive(poll()), []);
    // It was neither acknowledged nor dead-lettered, so it can come once more.
    assert_eq!(change(system(&mut current).receipt_handle(), 0).code(), Code::Ok);
    settle(raw, take(raw, &text));
}

fn delay(message: &mut Message, millis: u64) {
    let due = SystemTime::now() + Duration::from_millis(millis);
    system(message).set_message_type(MessageType::Delay);
    system(message).delivery_timestamp = Some(due.into());
}

fn filter(poll: &mut ReceiveMessageRequest, kind: FilterType, expression: String) {
    poll.filter_expression = Some(FilterExpression { r#type: kind.into(), expression });
}

/// The one message that is visible.
#[track_caller]
fn take(raw: &Raw, text: &str) -> Message {
    let some = || Some(raw.receive(poll())).filter(|it| !it.is_empty()).ok_or("none".to_owned());
    let mut received = wait_for(text, some);
    assert_eq!(Vec::from_iter(received.iter().map(|it| &it.body)), [text]);
    received.remove(0)
}

fn settle(raw: &Raw, mut message: Message) {
    let status = raw.status("AckMessage", ack(&[system(&mut message).receipt_handle()]));
    assert_eq!(status.code(), Code::Ok);
}

fn bad_calls(raw: &mut Raw, check: &mut Check) {
    check.expect("route to nowhere", 40402, raw.status("QueryRoute", route("missing")));
    check.expect("route to a bad name", 40002, raw.status("QueryRoute", route("a\nb")));
    check.expect(
        "large route query",
        41300,
        raw.status("QueryRoute", route(&"t".repeat(256 << 10))),
    );
    check.expect("unfinished request", 50002, raw.status_of_unfinished("SendMessage"));
    let stranger = HeartbeatRequest { group: None, client_type: 99 };
    check.expect("unknown client type", 40015, raw.status("Heartbeat", stranger));
    for method in UNBUILT {
        check.expect(method, 50100, raw.status(method, ()));
    }
    for method in ["QueryRoute", "SendMessage", "ReceiveMessage", "AckMessage", "Telemetry"] {
        // Field 1 is a message in each of them, never a number.
        check.expect("another message type", 40000, raw.status(method, 7_u32));
    }
    let unknown = raw.try_call::<_, ()>("Nonsense", ()).unwrap_err();
    assert_eq!(unknown.code(), tonic::Code::Unimplemented);

    raw.headers.push(("x-mq-language", "RUST"));
    let empty = Message { body: "".into(), ..message("bad") };
    check.expect("a code too new for Rust", 40000, raw.send(vec![empty]).status.unwrap());
    raw.headers.clear();
    check.expect("no client id", 40017, raw.send(vec![message("good")]).status.unwrap());
    check.expect("no client id", 40017, raw.status("Telemetry", ()));
}

/// Collects every wrong answer, so that one run shows them all.
#[derive(Default)]
struct Check {
    wrong: Vec<String>,
}

impl Check {
    fn expect(&mut self, what: &str, code: i32, status: Status) {
        let readable = (10..1000).contains(&status.message.len())
            && !status.message.contains(char::is_control);
        if status.code != code || !readable {
            let text: String = status.message.chars().take(200).collect();
            self.wrong.push(format!("{what}: wanted {code}, got {} {text:?}", status.code));
        }
    }
}
