//! Trace context travels in properties, where tracing libraries put it, or in the protocol's field.

use gimbal_chaos_tests::Cluster;
use gimbal_proto::rocketmq::Code;

use crate::driver::{AN_HOUR, Driver, Message};
use crate::language::Language;
use crate::raw::{self, Raw};
use crate::{TOPIC, access_point};

const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[test]
fn w3c_properties_pass_from_java_to_python() {
    Language::Java.run(|_| Language::Python.run(from_java));
}

fn from_java(language: Language) {
    let node = Cluster::standalone(&[]);
    let (sender, receiver) = (Driver::start(Language::Java), Driver::start(language));
    let context = [("traceparent", PARENT), ("tracestate", "a=1,b=2"), ("baggage", "user=a%20b")];
    let properties = context.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    let message = Message { properties, ..Message::new(TOPIC, "paid") };
    sender.producer(&access_point(&node), TOPIC).send(&message).unwrap();
    let taken = receiver.consumer(&access_point(&node), TOPIC, "billing").take(1, AN_HOUR);
    assert_eq!(taken[0].message, message);
}

#[test]
fn the_protocols_own_field_is_delivered() {
    let node = Cluster::standalone(&[]);
    node.cli(&["topic", "create", TOPIC]).success();
    let raw = Raw::connect(&access_point(&node));
    let mut message = raw::message("traced");
    raw::system(&mut message).trace_context = Some(PARENT.to_owned());
    assert_eq!(raw.send(vec![message]).status.unwrap().code(), Code::Ok);
    assert_eq!(raw::system(&mut raw.receive(raw::poll())[0]).trace_context(), PARENT);
}
