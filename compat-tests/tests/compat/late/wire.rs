//! Sends as bare bytes, which no client library withdraws when their time is up.

use std::io::Write;
use std::net::TcpStream;

use gimbal_chaos_tests::Cluster;
use gimbal_proto::rocketmq::SendMessageRequest;
use gimbal_proto::v1::{self, Call, Calls, Publish, Request};
use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use prost::Message as _;
use serde_json::json;

use crate::TOPIC;
use crate::raw::message;

const PREFACE_AND_SETTINGS: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Grpc,
    /// With the SDK's default timeout.
    Exchange,
    Classic,
    ClassicOneWay,
    ClassicByProxy,
}

pub struct Wire {
    protocol: Protocol,
    socket: Box<dyn Write>,
    next_stream: u32,
}

impl Wire {
    pub fn open(cluster: &Cluster, node: &str, protocol: Protocol, is_tls: bool) -> Self {
        let address = match protocol {
            Protocol::Grpc | Protocol::Exchange => cluster.address(node),
            _ => cluster.remoting_address(node),
        };
        let mut socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        if protocol == Protocol::ClassicByProxy {
            socket.write_all(b"PROXY TCP4 127.0.0.1 127.0.0.1 5 9876\r\n").unwrap();
        }
        let mut socket: Box<dyn Write> = if is_tls {
            let mut tls = SslConnector::builder(SslMethod::tls_client()).unwrap();
            tls.set_verify(SslVerifyMode::NONE);
            Box::new(tls.build().connect("localhost", socket).unwrap())
        } else {
            Box::new(socket)
        };
        if matches!(protocol, Protocol::Grpc | Protocol::Exchange) {
            socket.write_all(PREFACE_AND_SETTINGS).unwrap();
        }
        if protocol == Protocol::Exchange {
            socket.write_all(&headers(1, "/gimbal.v1.Broker/Exchange")).unwrap();
        }
        Self { protocol, socket, next_stream: 1 }
    }

    /// The message has `id` as its body too.
    pub fn send(&mut self, id: &str) {
        let bytes = match self.protocol {
            Protocol::Grpc => {
                let stream = self.next_stream;
                self.next_stream += 2;
                let request = SendMessageRequest { messages: vec![message(id)] };
                let path = "/apache.rocketmq.v2.MessagingService/SendMessage";
                [headers(stream, path), data(stream, END_STREAM, &request.encode_to_vec())].concat()
            }
            Protocol::Exchange => {
                let body = id.to_owned().into();
                let message = v1::Message { id: id.into(), body, ..Default::default() };
                let messages = vec![message.encode_to_vec().into()];
                let send = Publish { topic: TOPIC.into(), messages, ..Publish::default() };
                let call = Call { id: 1, timeout_ms: 9750, request: Some(Request::Send(send)) };
                data(1, 0, &Calls { calls: vec![call], ..Calls::default() }.encode_to_vec())
            }
            _ => classic_send(id, self.protocol == Protocol::ClassicOneWay),
        };
        self.socket.write_all(&bytes).unwrap();
    }
}

fn headers(stream: u32, path: &str) -> Vec<u8> {
    let fields = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", path),
        ("content-type", "application/grpc"),
        ("grpc-timeout", "3S"),
        ("x-mq-client-id", "wire"),
    ];
    let mut block = Vec::new();
    for (name, value) in fields {
        block.push(0);
        for text in [name, value] {
            block.push(text.len() as u8);
            block.extend(text.as_bytes());
        }
    }
    frame(HEADERS, END_HEADERS, stream, &block)
}

fn data(stream: u32, flags: u8, message: &[u8]) -> Vec<u8> {
    frame(DATA, flags, stream, &[&[0][..], &(message.len() as u32).to_be_bytes(), message].concat())
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

fn classic_send(id: &str, is_one_way: bool) -> Vec<u8> {
    let fields = json!({"topic": TOPIC, "queueId": 0, "properties": format!("UNIQ_KEY\u{1}{id}")});
    let flag = if is_one_way { 2 } else { 0 };
    let header = json!({"code": 10, "flag": flag, "extFields": fields}).to_string();
    let lengths = [4 + header.len() + id.len(), header.len()].map(|it| (it as u32).to_be_bytes());
    [lengths.as_flattened(), header.as_bytes(), id.as_bytes()].concat()
}
