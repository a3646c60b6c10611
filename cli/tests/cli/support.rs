use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use gimbal_client::{Client, Delivery, SimpleConsumer};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Only a hang takes this long, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);
pub const ANY_PORT: &str = "127.0.0.1:0";

pub fn gimbal(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gimbal"));
    for (name, _) in env::vars_os().filter(|it| it.0.to_string_lossy().starts_with("GIMBAL_")) {
        command.env_remove(name);
    }
    command.args(args);
    command
}

pub fn standalone(data_dir: &Path) -> Command {
    let mut command = gimbal(&["standalone", "--listen", ANY_PORT, "--http", ANY_PORT]);
    command.env("GIMBAL_REMOTING", ANY_PORT).arg("--data-dir").arg(data_dir);
    command
}

pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

pub async fn connect(server: &Server) -> Client {
    Client::builder([server.address("listen")]).with_timeout(PATIENCE).connect().await.unwrap()
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("gave up waiting")
}

pub fn body(delivery: &Delivery) -> String {
    String::from_utf8(delivery.message().body().to_vec()).unwrap()
}

/// Receives until `count` deliveries have been reported as failed.
pub async fn fail(consumer: &SimpleConsumer, mut count: usize) {
    while count > 0 {
        let deliveries = consumer.receive(count as u32, PATIENCE).await.unwrap();
        assert!(!deliveries.is_empty(), "{count} deliveries never came");
        futures_util::future::try_join_all(deliveries.iter().map(|it| consumer.nack(it)))
            .await
            .unwrap();
        count -= deliveries.len();
    }
}

/// One field of each object in a list.
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// A port that is taken for as long as the listener lives, and where nothing ever answers.
pub fn silent_port() -> (TcpListener, String) {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// A port that refuses connections, and that nothing else can take while the socket lives.
pub fn refusing_port() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(ANY_PORT.parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

pub fn healthz(address: &str) -> u16 {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response.split(' ').nth(1).unwrap().parse().unwrap()
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.split_terminator('\n').collect();
    lines.sort();
    lines
}

/// A child that does not outlive its test.
pub struct Process {
    pub child: Child,
    lines: mpsc::Receiver<Vec<u8>>,
    stderr: Option<thread::JoinHandle<String>>,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::start_writing_to(command, Stdio::piped())
    }

    pub fn start_writing_to(command: &mut Command, stdout: Stdio) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(stdout).stderr(Stdio::piped()).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        if let Some(stdout) = child.stdout.take() {
            let mut lines = BufReader::new(stdout).split(b'\n').map_while(Result::ok);
            thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        }
        let stderr = child.stderr.take().unwrap();
        let stderr = thread::spawn(move || std::io::read_to_string(stderr).unwrap());
        Self { child, lines, stderr: Some(stderr) }
    }

    pub fn line(&self) -> String {
        String::from_utf8(self.lines.recv_timeout(PATIENCE).expect("a line of output")).unwrap()
    }

    pub fn finish(&mut self) -> Outcome {
        drop(self.child.stdin.take());
        let status = wait_for("the process to end", || self.child.try_wait().unwrap());
        let stdout = self.lines.iter().flat_map(|line| [line, vec![b'\n']].concat()).collect();
        Outcome { status, stdout, stderr: self.stderr.take().unwrap().join().unwrap() }
    }

    pub fn stop(&mut self, how: Signal) -> Outcome {
        signal(self.child.id(), how);
        self.finish()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            // SIGTERM lets `local-cluster` stop its children.
            signal(self.child.id(), Signal::TERM);
            signal(self.child.id(), Signal::CONT);
            let started = Instant::now();
            while matches!(self.child.try_wait(), Ok(None)) && started.elapsed() < PATIENCE {
                thread::sleep(Duration::from_millis(10));
            }
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
        if let Some(stderr) = self.stderr.take().filter(|_| thread::panicking()) {
            eprintln!("{}", stderr.join().unwrap_or_default());
        }
    }
}

pub fn run(command: &mut Command, input: &[u8]) -> Outcome {
    let mut process = Process::start(command);
    // A command that refuses its input may not read all of it.
    let _ = process.child.stdin.as_mut().unwrap().write_all(input);
    process.finish()
}

pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn text(self) -> String {
        assert!(self.status.success(), "{}: {}", self.status, self.stderr);
        String::from_utf8(self.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// It exited with an error, not a crash, and the message has all these parts.
    #[track_caller]
    pub fn refused(&self, parts: &[&str]) {
        assert!(matches!(self.status.code(), Some(1 | 2)), "{}: {}", self.status, self.stderr);
        let message = self.stderr.rsplit_once("error: ").map_or("", |(_, message)| message);
        for part in parts {
            assert!(message.contains(part), "no {part:?} in: {}", self.stderr);
        }
    }
}

/// A server process that has printed its addresses.
pub struct Server {
    pub process: Process,
    line: String,
    _data_dir: Option<TempDir>,
}

impl Server {
    pub fn standalone(flags: &[&str]) -> Self {
        let data_dir = TempDir::new().unwrap();
        let mut server = Self::start(standalone(data_dir.path()).args(flags));
        server._data_dir = Some(data_dir);
        server
    }

    pub fn start(command: &mut Command) -> Self {
        let process = Process::start(command);
        Self { line: process.line(), process, _data_dir: None }
    }

    pub fn address(&self, name: &str) -> &str {
        let field = self.line.split(' ').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        field.unwrap_or_else(|| panic!("no {name} in {:?}", self.line))
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = gimbal(args);
        command.args(["--server", self.address("listen")]);
        command
    }

    pub fn run(&self, args: &[&str]) -> Outcome {
        run(&mut self.command(args), b"")
    }

    /// Runs a command whose words have no space in them.
    pub fn cli(&self, words: &str) -> Outcome {
        self.run(&words.split(' ').collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        self.cli(&format!("{words} --json")).json()
    }

    #[track_caller]
    pub fn summary(&self) -> Value {
        self.json("status")["replica_groups"][0]["summary"].take()
    }

    pub fn send(&self, topic: &str, input: impl AsRef<[u8]>) -> Outcome {
        run(&mut self.command(&["send", topic]), input.as_ref())
    }

    /// All that the group can read now.
    pub fn drain(&self, topic: &str, group: &str) -> String {
        self.run(&["consume", topic, "--group", group, "--idle-exit", "300ms"]).text()
    }
}
