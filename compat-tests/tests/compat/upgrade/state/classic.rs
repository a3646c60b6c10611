//! What classic clients leave in the log: an offset, messages sent back, and a half message.

use gimbal_chaos_tests::{Cluster, wait_for};
use serde_json::{Value, json};

use crate::classic::bare::{self, Answer, Bare};

const TOPIC: &str = "classic";
const GROUP: &str = "classic";
const END_TRANSACTION: i32 = 37;
const PREPARED_FLAG: i32 = 4;
const COMMIT_FLAG: i32 = 8;
/// Of 2 hours.
const LONGEST_DELAY_LEVEL: i32 = 18;
/// Where the body begins in a pulled message.
const BODY_AT: usize = 88;

pub struct Classic {
    to_send_back: Answer,
    half: Answer,
}

impl Classic {
    pub fn create(cluster: &Cluster) -> Self {
        cluster.run(&format!("topic create {TOPIC} --queues 1 --replica-groups g1"));
        cluster.run(&format!("group create {GROUP} --retry-delays 1ms"));
        let mut client = join(cluster, TOPIC, GROUP);
        let [sent_back, waiting, to_send_back, _] =
            ["sent-back", "waits", "to-send-back", "unread"]
                .map(|body| ask(&mut client, bare::SEND, bare::send(TOPIC, 0), body));
        ask(&mut client, bare::QUERY_OFFSET, bare::offsets(TOPIC, GROUP, 0), "");
        send_back(&mut client, GROUP, &sent_back, 0);
        send_back(&mut client, GROUP, &waiting, LONGEST_DELAY_LEVEL);
        ask(&mut client, bare::COMMIT, bare::offsets(TOPIC, GROUP, 2), "");
        wait_for_retry(&mut client, 0, "sent-back");

        let mut half = bare::send(TOPIC, PREPARED_FLAG);
        half["properties"] = "TRAN_MSG\u{1}true\u{2}PGROUP\u{1}shop".into();
        let half = ask(&mut client, bare::SEND, half, "half");

        drop(client);
        wait_for("the classic member to leave", || {
            let lag = cluster.json_of(&format!("lag --group {GROUP} --topic {TOPIC}"));
            if lag["lag"][0]["consumers"] == 0 { Ok(()) } else { Err(lag.to_string()) }
        });
        Self { to_send_back, half }
    }

    pub fn assert_usable(self, cluster: &Cluster) {
        let mut client = join(cluster, TOPIC, GROUP);
        let stored = ask(&mut client, bare::QUERY_OFFSET, bare::offsets(TOPIC, GROUP, 0), "");
        assert_eq!(stored.text("offset"), "2");
        wait_for_retry(&mut client, 0, "sent-back");
        send_back(&mut client, GROUP, &self.to_send_back, 0);
        wait_for_retry(&mut client, 1, "to-send-back");
        assert_eq!(cluster.json_of(&format!("group parked {GROUP}"))["keys"], json!([]));

        let end = json!({
            "commitOrRollback": COMMIT_FLAG,
            "tranStateTableOffset": self.half.text("queueOffset"),
            "commitLogOffset": offset_id(&self.half),
        });
        ask(&mut client, END_TRANSACTION, end, "");
        for (offset, body) in [(3, "unread"), (4, "half")] {
            assert!(has_at(&mut client, TOPIC, GROUP, offset, body), "{body} is not at {offset}");
        }
    }
}

pub fn connect(cluster: &Cluster) -> Bare {
    Bare::connect(&cluster.remoting_address(cluster.answering_brokers()[0])).unwrap()
}

/// A push consumer whose client id is its group's name.
pub fn join(cluster: &Cluster, topic: &str, group: &str) -> Bare {
    let mut client = connect(cluster);
    ask(&mut client, bare::HEARTBEAT, json!({}), &bare::heartbeat(group, topic, group));
    client
}

#[track_caller]
pub fn ask(client: &mut Bare, code: i32, fields: Value, body: &str) -> Answer {
    let answer = client.ask(code, fields, body);
    assert_eq!(answer.code, 0, "{answer:?}");
    answer
}

#[track_caller]
pub fn send_back(client: &mut Bare, group: &str, sent: &Answer, delay_level: i32) {
    let fields = json!({"group": group, "offset": offset_id(sent), "delayLevel": delay_level});
    ask(client, bare::SEND_BACK, fields, "");
}

pub fn has_at(client: &mut Bare, topic: &str, group: &str, offset: u64, body: &str) -> bool {
    let pulled = client.ask(bare::PULL, bare::pull(topic, group, offset), "");
    pulled.body.get(BODY_AT..).is_some_and(|rest| rest.starts_with(body.as_bytes()))
}

#[track_caller]
fn wait_for_retry(client: &mut Bare, offset: u64, body: &str) {
    wait_for(&format!("the retry of {body}"), || {
        let is_there = has_at(client, &format!("%RETRY%{GROUP}"), GROUP, offset, body);
        if is_there { Ok(()) } else { Err(format!("it is not at {offset}")) }
    });
}

fn offset_id(sent: &Answer) -> u64 {
    u64::from_str_radix(&sent.text("msgId")[16..], 16).unwrap()
}
