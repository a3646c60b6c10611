//! A Docker engine of the test's own, which reaches no other host.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use crate::{command, wait_for};

const PROGRAMS: [&str; 7] = ["dockerd", "docker", "haproxy", "ip", "iptables", "ldd", "nsenter"];
const COMPOSE_COMMANDS: [&[&str]; 2] = [&["docker", "compose"], &["docker-compose"]];

/// `engine.sh` removes everything when its standard input closes. That happens on drop, and also
/// when the test process is killed and no destructor runs.
pub(super) struct Engine {
    supervisor: Child,
    root: PathBuf,
    /// A process in the engine's network and mount namespaces.
    pid: u32,
    compose: &'static [&'static str],
}

impl Engine {
    pub fn requirements() -> Result<(), &'static str> {
        let path = env::var_os("PATH").unwrap_or_default();
        let is_installed = |name| env::split_paths(&path).any(|dir| dir.join(name).is_file());
        if !rustix::process::geteuid().is_root()
            || output_of(&["unshare", "--net", "--mount", "--pid", "--fork"], &["true"]).is_none()
        {
            Err("root, with the right to make namespaces")
        } else if !PROGRAMS.into_iter().all(is_installed) {
            Err("Docker's engine and client, HAProxy, iproute2 and iptables")
        } else {
            find_compose().map(drop).ok_or("Docker Compose 2 or newer")
        }
    }

    pub fn start() -> Self {
        let compose = find_compose().expect("Docker Compose 2 or newer");
        let mut supervisor = Command::new("bash");
        // In a group of its own, it outlives whatever ends the test's.
        supervisor.arg(script("engine.sh")).process_group(0);
        let supervisor = supervisor.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut supervisor = supervisor.expect("start bash");
        let mut lines = BufReader::new(supervisor.stdout.take().unwrap()).lines();
        let mut line = || lines.next().and_then(Result::ok).expect("engine.sh has failed");
        let (pid, root) = (line().parse().expect("a pid"), line().into());
        let engine = Self { supervisor, root, pid, compose };
        wait_for("the Docker engine", || {
            let is_up = engine.root.join("socket").exists()
                && command::run(engine.docker(&["version"]), b"").status.success();
            is_up.then_some(()).ok_or_else(|| engine.log())
        });
        engine
    }

    /// Makes the images `stand-in/rust`, `stand-in/base` and `stand-in/haproxy`.
    pub fn import_stand_ins(&self, gimbal: &Path) {
        let mut shell = self.client(&["sh"]);
        shell.arg(script("stand-ins.sh")).arg(gimbal).env("TMPDIR", &self.root);
        command::run(shell, b"").success();
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn network_namespace(&self) -> PathBuf {
        format!("/proc/{}/ns/net", self.pid).into()
    }

    /// A command that runs its arguments in the engine's network namespace.
    pub fn enter(&self) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.arg(format!("--net={}", self.network_namespace().display()));
        nsenter
    }

    pub fn docker(&self, args: &[&str]) -> Command {
        self.client(&[&["docker"], args].concat())
    }

    pub fn compose(&self) -> Command {
        self.client(self.compose)
    }

    fn client(&self, words: &[&str]) -> Command {
        let mut client = self.enter();
        client.args(words);
        // The developer's own settings must not lead a test to another engine.
        for (name, _) in env::vars_os() {
            if ["DOCKER_", "COMPOSE_"].iter().any(|it| name.to_string_lossy().starts_with(it)) {
                client.env_remove(name);
            }
        }
        client.env("DOCKER_HOST", format!("unix://{}/socket", self.root.display()));
        // BuildKit needs a plugin that Debian does not have.
        client.env("DOCKER_BUILDKIT", "0");
        client
    }

    fn log(&self) -> String {
        fs::read_to_string(self.root.join("engine.log")).unwrap_or_default()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Waiting closes standard input first.
        let _ = self.supervisor.wait();
    }
}

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src/compose").join(name)
}

fn find_compose() -> Option<&'static [&'static str]> {
    COMPOSE_COMMANDS.into_iter().find(|words| {
        output_of(words, &["version", "--short"]).is_some_and(|version| !version.starts_with(b"1."))
    })
}

fn output_of(words: &[&str], args: &[&str]) -> Option<Vec<u8>> {
    let output = Command::new(words[0]).args(&words[1..]).args(args).output().ok()?;
    output.status.success().then_some(output.stdout)
}
