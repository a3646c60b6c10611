//! What must hold whatever the clocks of a client and its broker say.

use std::io::{Read, Write};

use gimbal_chaos_tests::{Cluster, STANDALONE};
use serde_json::json;

use super::bare::{self, Bare};
use crate::TOPIC;

const SEND_REPLY: i32 = 324;

fn send(client: &mut Bare, code: i32, topic: &str, properties: &str, body: &str) {
    let mut fields = bare::send(topic, 0);
    fields["properties"] = json!(properties);
    let answer = client.ask(code, fields, body);
    assert_eq!(answer.code, 0, "{answer:?}");
}

#[test]
fn a_reply_that_is_stored_before_its_reader_begins_reaches_its_requester() {
    let node = Cluster::standalone(&[]);
    let mut client = Bare::connect(&node.remoting_address(STANDALONE)).unwrap();
    let properties = "CORRELATION_ID\u{1}7\u{2}REPLY_TO_CLIENT\u{1}requester";
    send(&mut client, SEND_REPLY, "DefaultCluster_REPLY_TOPIC", properties, "the reply");
    let mut request = bare::send(TOPIC, 0);
    request["properties"] = json!(properties);
    let frame = client.frame(bare::SEND, request, b"the request");
    client.socket.write_all(&frame).unwrap();
    let mut heard = Vec::new();
    while !heard.ends_with(b"the reply") {
        let mut byte = [0];
        client.socket.read_exact(&mut byte).expect("the reply comes");
        heard.extend(byte);
    }
}
