//! The test's end of a driver: a small program around one official client library.
//!
//! `README.md` has the protocol.

mod client;
mod message;

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::{fs, thread};

use gimbal_chaos_tests::PATIENCE;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::client::{AN_HOUR, Call, Client, Receipt};
pub use self::message::{Delivery, Filter, Message, ids, sorted, unix_ms};
use crate::language::Language;

const LOG_LINES_SHOWN: usize = 30;

/// One process, which serves any number of clients and threads. Dropping it is a `kill -9`.
pub struct Driver {
    language: Language,
    home: TempDir,
    process: Mutex<Child>,
    numbers: AtomicU64,
    /// An access key and its secret, or two empty strings.
    credentials: Mutex<[String; 2]>,
    namespace: Mutex<String>,
    recipients: Arc<Mutex<Recipients>>,
}

/// What the client threw.
#[derive(Debug, Deserialize)]
pub struct Refusal {
    /// Absent if the error is the client's own, or its transport's.
    pub code: Option<u32>,
    pub text: String,
}

#[derive(Default)]
struct Recipients {
    by_request: HashMap<u64, mpsc::Sender<Result<Value, Refusal>>>,
    by_client: HashMap<u64, mpsc::Sender<Call>>,
}

impl Driver {
    pub fn start(language: Language) -> Self {
        Self::start_through(language, |command, _| command)
    }

    /// `wrap` gets the driver's command and its home, and returns the command to run instead.
    pub fn start_through(language: Language, wrap: impl FnOnce(Command, &Path) -> Command) -> Self {
        let home = TempDir::with_prefix("gimbal-client-").unwrap();
        let stderr = fs::File::create(home.path().join("stderr")).unwrap();
        let mut command = wrap(language.driver(home.path()), home.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr);
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let recipients = Arc::default();
        let (output, shared) = (child.stdout.take().unwrap(), Arc::clone(&recipients));
        thread::spawn(move || distribute(output, &shared));
        let (numbers, credentials) = (AtomicU64::new(1), Mutex::default());
        let (process, namespace) = (Mutex::new(child), Mutex::default());
        Self { language, home, process, numbers, credentials, namespace, recipients }
    }

    /// For the clients that are started from now on.
    pub fn sign_with(&self, access_key: &str, secret: &str) {
        *self.credentials.lock().unwrap() = [access_key.into(), secret.into()];
    }

    /// For the clients that are started from now on.
    pub fn use_namespace(&self, namespace: &str) {
        *self.namespace.lock().unwrap() = namespace.into();
    }

    /// The client's schema, as encoded `FileDescriptorProto`s.
    pub fn descriptors(&self) -> Vec<Vec<u8>> {
        let files: Vec<String> = field(self.ask(json!({"op": "descriptors"})).unwrap(), "files");
        files.iter().map(|file| hex::decode(file).unwrap()).collect()
    }

    #[track_caller]
    pub fn producer(&self, endpoints: &str, topic: &str) -> Client<'_> {
        self.try_producer(endpoints, topic).unwrap()
    }

    pub fn try_producer(&self, endpoints: &str, topic: &str) -> Result<Client<'_>, Refusal> {
        self.client(json!({"op": "producer", "endpoints": endpoints, "topic": topic}))
    }

    /// A simple consumer of every message.
    #[track_caller]
    pub fn consumer(&self, endpoints: &str, topic: &str, group: &str) -> Client<'_> {
        self.subscribe("simple_consumer", endpoints, topic, group, Filter::ALL).unwrap()
    }

    /// The same with a long poll, and so with a deadline that a large reply meets on a busy machine.
    #[track_caller]
    pub fn patient_consumer(&self, endpoints: &str, topic: &str, group: &str) -> Client<'_> {
        let request = json!({
            "op": "simple_consumer", "endpoints": endpoints, "topic": topic, "group": group,
            "filter": "*", "filter_type": "tag", "wait_s": 20,
        });
        self.client(request).unwrap()
    }

    pub fn subscribe(
        &self,
        kind: &str,
        endpoints: &str,
        topic: &str,
        group: &str,
        filter: Filter,
    ) -> Result<Client<'_>, Refusal> {
        let (filter_type, filter) = match filter {
            Filter::Tag(tags) => ("tag", tags),
            Filter::Sql(sql) => ("sql", sql),
        };
        let wait_s = if self.language.allows_for_a_late_poll() { 1 } else { 3 };
        self.client(json!({
            "op": kind, "endpoints": endpoints, "topic": topic, "group": group, "filter": filter,
            "filter_type": filter_type, "wait_s": wait_s,
        }))
    }

    fn client(&self, mut request: Value) -> Result<Client<'_>, Refusal> {
        let (number, (sender, calls)) = (self.numbers.fetch_add(1, Relaxed), mpsc::channel());
        self.recipients.lock().unwrap().by_client.insert(number, sender);
        request["client"] = number.into();
        [request["access_key"], request["secret"]] =
            self.credentials.lock().unwrap().clone().map(Value::from);
        request["namespace"] = self.namespace.lock().unwrap().clone().into();
        self.ask(request)?;
        Ok(Client::new(self, number, calls))
    }

    fn ask(&self, mut request: Value) -> Result<Value, Refusal> {
        let (id, (sender, reply)) = (self.numbers.fetch_add(1, Relaxed), mpsc::channel());
        self.recipients.lock().unwrap().by_request.insert(id, sender);
        request["id"] = id.into();
        let line = format!("{request}\n");
        let written =
            self.process.lock().unwrap().stdin.as_mut().unwrap().write_all(line.as_bytes());
        written.expect("the driver has ended");
        let reply = reply.recv_timeout(PATIENCE);
        reply.unwrap_or_else(|error| panic!("no reply to {}: {error}", request["op"]))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let child = self.process.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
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
        self.home.disable_cleanup(true);
        eprintln!("The client's logs are kept in {}", self.home.path().display());
    }
}

/// Hands each line of a driver's output to whoever waits for it.
fn distribute(output: ChildStdout, recipients: &Mutex<Recipients>) {
    for line in BufReader::new(output).lines().map_while(Result::ok) {
        let mut line: Value =
            serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error}: {line}"));
        if let Some(id) = line["id"].as_u64() {
            let recipient = recipients.lock().unwrap().by_request.remove(&id).unwrap();
            let _ = recipient.send(field(line, "reply"));
        } else {
            let client = line["client"].take().as_u64().unwrap();
            let call = serde_json::from_value(line).unwrap();
            let _ = recipients.lock().unwrap().by_client[&client].send(call);
        }
    }
    *recipients.lock().unwrap() = Recipients::default();
}

fn field<T: DeserializeOwned>(mut reply: Value, name: &str) -> T {
    serde_json::from_value(reply[name].take()).unwrap_or_else(|error| panic!("{name}: {error}"))
}
