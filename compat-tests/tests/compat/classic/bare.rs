//! A classic client that sends what it is told to, one request at a time.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use serde::Deserialize;
use serde_json::{Value, json};

pub const SEND: i32 = 10;
pub const PULL: i32 = 11;
pub const QUERY_OFFSET: i32 = 14;
pub const COMMIT: i32 = 15;
pub const HEARTBEAT: i32 = 34;
pub const SEND_BACK: i32 = 36;
pub const CONSUMER_LIST: i32 = 38;
pub const LOCK: i32 = 41;
pub const UNLOCK: i32 = 42;
pub const ROUTE: i32 = 105;

pub struct Bare {
    pub socket: TcpStream,
    /// A language and a release ordinal.
    pub dialect: (&'static str, i32),
    /// An access key and its secret.
    pub key: Option<(&'static str, String)>,
    pub opaque: i32,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub code: i32,
    pub remark: String,
    ext_fields: Value,
    opaque: i32,
    flag: i32,
    #[serde(skip)]
    pub body: Vec<u8>,
}

impl Answer {
    #[track_caller]
    pub fn text(&self, field: &str) -> &str {
        self.ext_fields[field].as_str().unwrap_or_else(|| panic!("no {field} in {self:?}"))
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

impl Bare {
    pub fn connect(address: &str) -> io::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(30)))?;
        Ok(Self { socket, dialect: ("JAVA", 479), key: None, opaque: 0 })
    }

    #[track_caller]
    pub fn ask(&mut self, code: i32, fields: Value, body: impl AsRef<[u8]>) -> Answer {
        self.try_ask(code, fields, body).unwrap()
    }

    pub fn try_ask(
        &mut self,
        code: i32,
        fields: Value,
        body: impl AsRef<[u8]>,
    ) -> io::Result<Answer> {
        let frame = self.frame(code, fields, body.as_ref());
        self.socket.write_all(&frame)?;
        let answer = self.next_answer()?;
        assert_eq!(answer.opaque, self.opaque, "an earlier request was answered: {answer:?}");
        Ok(answer)
    }

    /// It passes over notices.
    pub fn next_answer(&mut self) -> io::Result<Answer> {
        loop {
            let answer = self.read()?;
            if answer.flag & 1 == 1 {
                return Ok(answer);
            }
        }
    }

    pub fn frame(&mut self, code: i32, fields: Value, body: &[u8]) -> Vec<u8> {
        let text = |value: Value| value.as_str().map_or(value.to_string(), str::to_owned);
        let Value::Object(fields) = fields else { panic!("{fields}") };
        let mut fields = BTreeMap::from_iter(fields.into_iter().map(|(name, it)| (name, text(it))));
        if let Some((key, secret)) = &self.key {
            fields.insert("AccessKey".into(), (*key).into());
            let signed = [String::from_iter(fields.values().cloned()).as_bytes(), body].concat();
            let secret = PKey::hmac(secret.as_bytes()).unwrap();
            let signature =
                Signer::new(MessageDigest::sha1(), &secret).unwrap().sign_oneshot_to_vec(&signed);
            fields.insert("Signature".into(), STANDARD.encode(signature.unwrap()));
        }
        self.opaque += 1;
        let (language, version) = self.dialect;
        let header = json!({
            "code": code, "language": language, "version": version, "opaque": self.opaque,
            "extFields": fields,
        });
        let header = header.to_string().into_bytes();
        let lengths =
            [4 + header.len() + body.len(), header.len()].map(|it| (it as u32).to_be_bytes());
        [lengths.as_flattened(), &header, body].concat()
    }

    fn read(&mut self) -> io::Result<Answer> {
        let mut lengths = [[0; 4]; 2];
        self.socket.read_exact(lengths.as_flattened_mut())?;
        let [length, header_length] = lengths.map(|it| u32::from_be_bytes(it) as usize);
        let mut header = vec![0; length - 4];
        self.socket.read_exact(&mut header)?;
        let body = header.split_off(header_length);
        Ok(Answer { body, ..serde_json::from_slice(&header)? })
    }
}

/// To queue 0.
pub fn send(topic: &str, system_flag: i32) -> Value {
    json!({"topic": topic, "queueId": 0, "sysFlag": system_flag})
}

/// About queue 0.
pub fn offsets(topic: &str, group: &str, commit: u64) -> Value {
    json!({"topic": topic, "consumerGroup": group, "queueId": 0, "commitOffset": commit})
}

/// Of everything in queue 0 from there on, without waiting.
pub fn pull(topic: &str, group: &str, offset: u64) -> Value {
    json!({
        "topic": topic, "consumerGroup": group, "queueId": 0, "queueOffset": offset,
        "maxMsgNums": 32, "sysFlag": 4, "subscription": "*",
    })
}

/// Of a push consumer.
pub fn heartbeat(client: &str, topic: &str, group: &str) -> String {
    let consumer = json!({
        "groupName": group, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
        "subscriptionDataSet": [{"topic": topic, "subString": "*"}],
    });
    json!({"clientID": client, "consumerDataSet": [consumer]}).to_string()
}

/// Of queue 0.
pub fn lock(client: &str, topic: &str, group: &str) -> String {
    let queue = json!({"topic": topic, "brokerName": "gimbal", "queueId": 0});
    json!({"consumerGroup": group, "clientId": client, "mqSet": [queue]}).to_string()
}
