//! Each bad request gets the protocol's proper code and a reason, and changes nothing.

use gimbal_proto::limits::{MAX_BATCH_MESSAGES, MAX_BODY_BYTES, MAX_FRAME_BYTES, MAX_PROPERTIES};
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
    ("normal with a group", 40014, |it| system(it).message_group = Some("key".into())),
    ("FIFO without a group", 40014, |it| system(it).set_message_type(MessageType::Fifo)),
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
    ("negative poll time", 40018, |it| it.long_polling_timeout = seconds(-1)),
    ("push consumer", 50100, |it| it.auto_renew = true),
    ("SQL filter", 50100, |it| {
        let expression = "a > 1".into();
        it.filter_expression =
            Some(FilterExpression { r#type: FilterType::Sql.into(), expression });
    }),
];

const UNBUILT: [&str; 9] = [
    "QueryAssignment",
    "ForwardMessageToDeadLetterQueue",
    "EndTransaction",
    "RecallMessage",
    "SyncLiteSubscription",
    "PullMessage",
    "UpdateOffset",
    "GetOffset",
    "QueryOffset",
];

#[test]
fn bad_requests_are_refused_by_master_and_slave() {
    let mut cluster = cluster();
    let group = cluster.wait_for_full_sync_set();
    for node in [cluster.master_of(&group), cluster.slaves_of(&group)[0]] {
        let mut raw = Raw::connect(&cluster.address(node));
        let mut check = Check::default();
        bad_sends(&raw, &mut check);
        bad_polls_and_handles(&raw, &mut check);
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

fn bad_calls(raw: &mut Raw, check: &mut Check) {
    check.expect("route to nowhere", 40402, raw.status("QueryRoute", route("missing")));
    check.expect("route to a bad name", 40002, raw.status("QueryRoute", route("a\nb")));
    check.expect(
        "large route query",
        41300,
        raw.status("QueryRoute", route(&"t".repeat(64 << 10))),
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
