//! The cluster of `deploy/compose.yaml`, in a real Docker engine.

mod engine;
mod faults;
mod relay;
mod target;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

use self::engine::Engine;
use self::relay::Relay;
use crate::slot::Slot;
use crate::{
    BROKERS, CONTROLLERS, GroupStatus, Output, Status, command, commit_log, gimbal_binary, wait_for,
};

const CLIENT_PORT: u16 = 8081;
/// Not the port that the proxy listens on, so a route that named that one would lead nowhere.
const PUBLISHED_PORT: u16 = 18081;
const LOG_LINES_SHOWN: usize = 30;

/// The shipped Dockerfile, compose file and proxy settings, on stand-ins for the images that they
/// would pull. Nodes go by their service's name. Dropping it removes the engine with all it holds;
/// in a failing test it first prints the ends of the logs, and keeps them whole.
pub struct Compose {
    relay: Relay,
    engine: Engine,
    started: Instant,
    _slot: Slot,
}

impl Compose {
    /// The proxy, for a program that runs through [`Compose::on_host`].
    pub const HOST_ADDRESS: &str = "127.0.0.1:18081";
    /// The proxy, for a program that runs through [`Compose::in_container`].
    pub const CONTAINER_ADDRESS: &str = "gimbal:8081";

    /// The same two for classic clients.
    pub const CLASSIC_HOST_ADDRESS: &str = "127.0.0.1:19876";
    pub const CLASSIC_CONTAINER_ADDRESS: &str = "gimbal:9876";

    /// The proxy's port for the console, likewise on the host.
    pub const CONSOLE_ADDRESS: &str = "127.0.0.1:8080";

    /// The error is what this machine lacks.
    pub fn requirements() -> Result<(), &'static str> {
        Engine::requirements()
    }

    /// A ready cluster: there is a master and a full sync set. Each broker also gets these
    /// flags, each followed by its value.
    pub fn start(broker_flags: &[&str]) -> Self {
        let gimbal = gimbal_binary();
        let (_slot, started, engine) = (Slot::take(), Instant::now(), Engine::start());
        engine.import_stand_ins(gimbal);
        let environment = Value::from_iter(broker_flags.chunks(2).map(|pair| {
            (pair[0].replacen("--", "GIMBAL_", 1).replace('-', "_").to_uppercase(), pair[1])
        }));
        let services = BROKERS.map(|broker| (broker, json!({"environment": environment})));
        let settings = json!({"services": Value::from_iter(services)}).to_string();
        fs::write(engine.root().join("settings.yaml"), settings).expect("write the settings");

        let relay = Relay::start(&engine.network_namespace(), PUBLISHED_PORT);
        let compose = Self { relay, engine, started, _slot };
        compose.up();
        compose
    }

    /// Runs the README's commands, after which the cluster must answer at once.
    pub fn up(&self) {
        self.compose(&["up", "--detach", "--wait"]);
        self.docker(&["exec", &container("b1"), "gimbal", "status"]);
        self.cli(&["status"]).success();
        self.wait_for_full_sync_set();
        self.note("ready");
    }

    /// Runs `docker compose ARGS`, which must succeed.
    #[track_caller]
    pub fn compose(&self, args: &[&str]) -> String {
        self.note(&format!("compose {}", args.join(" ")));
        let mut compose = self.engine.compose();
        compose
            .arg("--file")
            .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/compose.yaml"));
        compose.arg("--file").arg(self.engine.root().join("settings.yaml")).args(args);
        compose.env("CLIENT_PORT", PUBLISHED_PORT.to_string()).env("CLASSIC_PORT", "19876");
        compose.env("RUST_IMAGE", "stand-in/rust").env("BASE_IMAGE", "stand-in/base");
        compose.env("HAPROXY_IMAGE", "stand-in/haproxy");
        command::run(compose, b"").success()
    }

    /// Runs `docker ARGS`, which must succeed.
    #[track_caller]
    pub fn docker(&self, args: &[&str]) -> String {
        command::run(self.engine.docker(args), b"").success().trim().to_owned()
    }

    /// Fills in a template of `docker inspect` for a node, or for `proxy`.
    pub fn inspect(&self, service: &str, template: &str) -> String {
        self.docker(&["inspect", "--format", template, &container(service)])
    }

    /// The proxy, for the test process itself.
    pub fn address(&self) -> String {
        self.relay.address.to_string()
    }

    /// What the cluster has generated for one of its access keys.
    pub fn secret(&self, key: &str) -> String {
        let secret = fs::read_to_string(self.data_dir("secrets").join(format!("{key}.secret")));
        secret.expect("read a generated secret").trim().to_owned()
    }

    /// Runs `gimbal ARGS` through the proxy, as the admin.
    pub fn cli(&self, args: &[&str]) -> Output {
        let mut gimbal = Command::new(gimbal_binary());
        gimbal.env_clear().args(args).args(["--server", &self.address()]);
        gimbal.env("GIMBAL_ACCESS_KEY", "admin").env("GIMBAL_SECRET_KEY", self.secret("admin"));
        command::run(gimbal, b"")
    }

    /// Sends an HTTP request to the console's port, and returns the reply or nothing.
    pub fn ask_console(&self, request: &str) -> String {
        let path = Self::CONSOLE_ADDRESS.replace(':', "/");
        let mut bash = Command::new("bash");
        bash.args(["-c", &format!("exec 3<>/dev/tcp/{path}; cat >&3; cat <&3")]);
        command::run(self.on_host(&bash), request.as_bytes()).stdout
    }

    /// Makes a command that runs `program` where the engine publishes its ports.
    pub fn on_host(&self, program: &Command) -> Command {
        let mut nsenter = self.engine.enter();
        nsenter.arg(program.get_program()).args(program.get_args());
        nsenter.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
        nsenter
    }

    /// Makes a command that runs its arguments in a new container on the applications' network.
    /// That container sees these paths of the machine.
    pub fn in_container(&self, read_only: &[PathBuf], writable: &Path) -> Command {
        let mut docker = self.engine.docker(&["run", "--interactive", "--network=gimbal_default"]);
        for (path, mode) in read_only.iter().map(|it| (&**it, "ro")).chain([(writable, "rw")]) {
            docker.arg(format!("--volume={0}:{0}:{mode}", path.display()));
        }
        docker.arg("stand-in/base");
        docker
    }

    /// All that the service's present container has printed.
    fn log(&self, service: &str) -> String {
        let output = command::run(self.engine.docker(&["logs", &container(service)]), b"");
        output.stdout + &output.stderr
    }

    /// The node's volume, as the machine sees it.
    pub fn data_dir(&self, node: &str) -> PathBuf {
        self.engine.root().join(format!("data/volumes/gimbal_{node}/_data"))
    }

    fn note(&self, action: &str) {
        eprintln!("{:7.3}s {action}", self.started.elapsed().as_secs_f64());
    }
}

/// What the cluster says about itself.
impl Compose {
    pub fn status(&self) -> Result<Status, String> {
        let output = self.cli(&["status", "--json"]);
        serde_json::from_str(&output.stdout).map_err(|error| format!("{error}: {output:?}"))
    }

    #[track_caller]
    pub fn wait_for_group(&self, what: &str, wanted: impl Fn(&GroupStatus) -> bool) -> GroupStatus {
        wait_for(what, || match self.status()?.replica_groups.pop() {
            Some(group) if group.master.is_some() && wanted(&group) => Ok(group),
            group => Err(format!("{group:?}")),
        })
    }

    #[track_caller]
    pub fn wait_for_full_sync_set(&self) -> GroupStatus {
        self.wait_for_group("a full sync set", |group| group.in_sync.len() == BROKERS.len())
    }

    /// Waits until every broker has the same segment files. Traffic must have stopped.
    #[track_caller]
    pub fn wait_for_identical_logs(&self) {
        let dirs = BROKERS.map(|broker| self.data_dir(broker));
        wait_for("identical logs", || {
            dirs.windows(2).try_for_each(|pair| commit_log::compare(&pair[0], &pair[1]))
        });
    }

    /// The far ends of the connections on a running broker's client port.
    pub fn clients_of(&self, broker: &str) -> BTreeSet<String> {
        const ESTABLISHED: &str = "01";
        let sockets = self.docker(&["exec", &container(broker), "cat", "/proc/net/tcp"]);
        let port = format!(":{CLIENT_PORT:04X}");
        let client = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
            [_, near, far, ESTABLISHED, ..] if near.ends_with(&port) => Some(far.to_owned()),
            _ => None,
        };
        sockets.lines().filter_map(client).collect()
    }

    /// Panics if a service has ended by itself. Docker hides that, by starting it again.
    pub fn assert_no_crash(&self) {
        let containers = Vec::from_iter(services().map(container));
        let mut inspect = vec!["inspect", "--format", "{{.Name}} {{.RestartCount}}"];
        inspect.extend(containers.iter().map(String::as_str));
        let restarts = self.docker(&inspect);
        assert!(restarts.lines().all(|line| line.ends_with(" 0")), "restarts:\n{restarts}");
    }
}

impl Drop for Compose {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        let Ok(kept) = TempDir::with_prefix("gimbal-test-").map(TempDir::keep) else { return };
        for service in services() {
            let log = self.log(service);
            let lines = Vec::from_iter(log.lines());
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("----- end of {service}'s log -----\n{}", tail.join("\n"));
            let _ = fs::write(kept.join(format!("{service}.log")), &log);
        }
        eprintln!("The containers' logs are kept in {}", kept.display());
    }
}

fn services() -> impl Iterator<Item = &'static str> {
    CONTROLLERS.into_iter().chain(BROKERS).chain(["proxy"])
}

fn container(service: &str) -> String {
    format!("gimbal-{service}")
}
