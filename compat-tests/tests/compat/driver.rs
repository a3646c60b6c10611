//! The test's end of a driver: a small program around one official client library.
//!
//! A request is a JSON object on a line, with its operation in `op`. The reply is a line with
//! `{"Ok": {...}}` or `{"Err": {"code": ..., "text": ...}}`. A driver ends with its input.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::{Mutex, mpsc};
use std::{fs, thread};

use gimbal_chaos_tests::{PATIENCE, wait_for};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::TOPIC;
use crate::language::Language;

/// An invisible time that no test outlasts.
pub const AN_HOUR: u32 = 3600;
const LOG_LINES_SHOWN: usize = 30;

/// One process, which does one thing at a time for any number of clients.
pub struct Driver {
    language: Language,
    home: TempDir,
    process: Mutex<(Child, mpsc::Receiver<String>)>,
}

pub struct Client<'a> {
    driver: &'a Driver,
    index: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub topic: String,
    #[serde(with = "hex")]
    pub body: Vec<u8>,
    pub tag: Option<String>,
    pub keys: BTreeSet<String>,
    pub properties: BTreeMap<String, String>,
    pub message_group: Option<String>,
    pub deliver_at_ms: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct Delivery {
    index: u64,
    pub id: String,
    pub attempt: u32,
    pub born_at_ms: u64,
    pub born_host: String,
    /// The client found that the body does not match its digest.
    pub corrupted: bool,
    pub message: Message,
}

/// What the client threw.
#[derive(Debug, Deserialize)]
pub struct Refusal {
    /// Absent if the error is the client's own, or its transport's.
    pub code: Option<u32>,
    pub text: String,
}

impl Driver {
    pub fn start(language: Language) -> Self {
        let home = TempDir::with_prefix("gimbal-client-").unwrap();
        let stderr = fs::File::create(home.path().join("stderr")).unwrap();
        let mut command = language.driver(home.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr);
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let (sender, replies) = mpsc::channel();
        thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { language, home, process: Mutex::new((child, replies)) }
    }

    /// The client's schema, as encoded `FileDescriptorProto`s.
    pub fn descriptors(&self) -> Vec<Vec<u8>> {
        let files: Vec<String> = field(self.ask(json!({"op": "descriptors"})).unwrap(), "files");
        files.iter().map(|file| hex::decode(file).unwrap()).collect()
    }

    pub fn producer(&self, endpoints: &str) -> Client<'_> {
        self.client(json!({"op": "producer", "endpoints": endpoints, "topic": TOPIC})).unwrap()
    }

    pub fn consumer(&self, endpoints: &str, group: &str) -> Client<'_> {
        self.subscribe("simple_consumer", endpoints, group, "*").unwrap()
    }

    pub fn subscribe(
        &self,
        kind: &str,
        endpoints: &str,
        group: &str,
        filter: &str,
    ) -> Result<Client<'_>, Refusal> {
        self.client(json!({
            "op": kind, "endpoints": endpoints, "topic": TOPIC, "group": group, "filter": filter,
            "wait_s": 1,
        }))
    }

    fn client(&self, request: Value) -> Result<Client<'_>, Refusal> {
        Ok(Client { driver: self, index: field(self.ask(request)?, "client") })
    }

    fn ask(&self, request: Value) -> Result<Value, Refusal> {
        let (child, replies) = &mut *self.process.lock().unwrap();
        child.stdin.as_mut().unwrap().write_all(format!("{request}\n").as_bytes()).unwrap();
        let reply = replies
            .recv_timeout(PATIENCE)
            .unwrap_or_else(|error| panic!("no reply to {}: {error}", request["op"]));
        serde_json::from_str(&reply).unwrap_or_else(|error| panic!("{error}: {reply}"))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let (child, _) = self.process.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        let _ = child.kill();
        let _ = child.wait();
        if !thread::panicking() {
            return;
        }
        for file in ["stderr", self.language.log_file()] {
            let log = fs::read_to_string(self.home.path().join(file)).unwrap_or_default();
            let lines: Vec<_> = log.lines().filter(|line| !line.starts_with("\tat ")).collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("----- end of the client's {file} -----\n{}", tail.join("\n"));
        }
    }
}

impl Client<'_> {
    /// Returns the message's id.
    pub fn send(&self, message: &Message) -> Result<String, Refusal> {
        let reply = self.ask("send", json!({"message": message, "transactional": false}))?;
        Ok(field(reply, "id"))
    }

    pub fn send_in_transaction(&self, message: &Message) -> Result<String, Refusal> {
        let reply = self.ask("send", json!({"message": message, "transactional": true}))?;
        Ok(field(reply, "id"))
    }

    /// One poll, which waits a second for a first message.
    pub fn receive(&self, max: usize, invisible_s: u32) -> Result<Vec<Delivery>, Refusal> {
        let reply = self.ask("receive", json!({"max": max, "invisible_s": invisible_s}))?;
        Ok(field(reply, "deliveries"))
    }

    /// Polls until it has `count` messages.
    #[track_caller]
    pub fn take(&self, count: usize, invisible_s: u32) -> Vec<Delivery> {
        let mut taken = Vec::new();
        wait_for(&format!("{count} messages"), || {
            taken.extend(self.receive(count - taken.len(), invisible_s).unwrap());
            if taken.len() < count { Err(format!("{} came", taken.len())) } else { Ok(()) }
        });
        assert_eq!(taken.len(), count);
        taken
    }

    #[track_caller]
    pub fn assert_nothing_to_receive(&self) {
        let deliveries = self.receive(32, AN_HOUR).unwrap();
        assert!(deliveries.is_empty(), "{deliveries:?}");
    }

    pub fn ack(&self, delivery: &Delivery) -> Result<(), Refusal> {
        self.ask("ack", json!({"delivery": delivery.index})).map(drop)
    }

    pub fn change_invisible(&self, delivery: &Delivery, invisible_s: u32) -> Result<(), Refusal> {
        let request = json!({"delivery": delivery.index, "invisible_s": invisible_s});
        self.ask("change_invisible", request).map(drop)
    }

    pub fn close(self) {
        self.ask("close", json!({})).unwrap();
    }

    fn ask(&self, op: &str, mut request: Value) -> Result<Value, Refusal> {
        request["op"] = op.into();
        request["client"] = self.index.into();
        self.driver.ask(request)
    }
}

impl Message {
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self { topic: TOPIC.to_owned(), body: body.into(), ..Self::default() }
    }
}

/// Sorted, with any repeats.
pub fn ids(deliveries: &[Delivery]) -> Vec<String> {
    sorted(deliveries.iter().map(|delivery| delivery.id.clone()))
}

pub fn sorted(ids: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut ids = Vec::from_iter(ids);
    ids.sort();
    ids
}

fn field<T: DeserializeOwned>(mut reply: Value, name: &str) -> T {
    serde_json::from_value(reply[name].take()).unwrap_or_else(|error| panic!("{name}: {error}"))
}
