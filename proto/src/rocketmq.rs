//! The protocol of Apache RocketMQ's 5.x clients, `apache.rocketmq.v2`.

// The shape of the generated types is fixed by the schema.
#![allow(clippy::large_enum_variant)]

tonic::include_proto!("apache.rocketmq.v2");

impl Status {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }
}
