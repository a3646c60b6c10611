//! Database servers and other programs beside a cluster. They die with it at the latest.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, thread};

use gimbal_chaos_tests::skip;
use rustix::process::{Pid, Signal, geteuid, kill_process};
use sqlx::Connection;
use tempfile::TempDir;

use super::*;

pub const PASSWORD: &str = "hunter2-secret";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// A program that can be killed and started again.
pub struct Process {
    command: Command,
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(mut command: Command, cluster: &Cluster, log: PathBuf) -> Self {
        let open = || File::options().create(true).append(true).open(&log).unwrap();
        cluster.adopt(command.stdin(Stdio::null()).stdout(open()).stderr(open()));
        Self { child: command.spawn().unwrap(), command, log }
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn signal(&mut self, signal: Signal) -> ExitStatus {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.child.wait().unwrap()
    }

    pub fn exit(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn start_if_down(&mut self) {
        if self.exit().is_some() {
            self.child = self.command.spawn().unwrap();
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let last = Vec::from_iter(log.lines().rev().take(15));
            eprintln!("----- end of {} -----", self.log.display());
            last.iter().rev().for_each(|line| eprintln!("{line}"));
        }
    }
}

pub struct Server {
    dialect: Dialect,
    /// SQLite has none.
    process: Option<Process>,
    address: String,
    root: TempDir,
}

impl Server {
    /// `None` if it is not installed.
    pub fn start(dialect: Dialect, cluster: &mut Cluster) -> Option<Self> {
        let (root, address) =
            (TempDir::with_prefix("gimbal-test-").unwrap(), cluster.spare_address());
        let port = address.rsplit(':').next().unwrap();
        let command = match dialect {
            Dialect::Postgres => Some(postgres(root.path(), port)?),
            Dialect::MySql => Some(mariadb(root.path(), port)?),
            _ => None,
        };
        let process = command.map(|it| Process::start(it, cluster, root.path().join("server.log")));
        let mut server = Self { dialect, process, address, root };
        server.wait_until_up();
        // MariaDB's new files outlive a kill only after one clean stop.
        if let (Dialect::MySql, Some(process)) = (dialect, &mut server.process) {
            assert!(process.signal(Signal::TERM).success());
            server.wait_until_up();
        }
        Some(server)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn url(&self, name: &str) -> String {
        match self.dialect {
            Dialect::Postgres => format!("postgres://app:{PASSWORD}@{}/{name}", self.address),
            Dialect::MySql => format!("mysql://app:{PASSWORD}@{}/{name}", self.address),
            _ => format!("sqlite:{}", self.file(name).display()),
        }
    }

    pub fn create_database<D: Db>(&self, name: &str) -> String {
        match self.dialect {
            Dialect::Sqlite => drop(File::create(self.file(name)).unwrap()),
            _ => block_on(async {
                let mut connection = D::Connection::connect(&self.own_url()).await.unwrap();
                D::run(
                    &mut connection,
                    &format!("CREATE DATABASE `{name}`").replace('`', self.quote()),
                )
                .await
                .unwrap();
            }),
        }
        self.url(name)
    }

    fn quote(&self) -> &str {
        if self.dialect == Dialect::MySql { "`" } else { "\"" }
    }

    fn own_url(&self) -> String {
        self.url(if self.dialect == Dialect::Postgres { "postgres" } else { "" })
    }

    pub fn kill(&mut self) {
        self.process.iter_mut().for_each(Process::kill);
    }

    /// Starts it if it is down. PostgreSQL refuses to until the children of a killed one have ended.
    pub fn wait_until_up(&mut self) {
        let (url, dialect) = (self.own_url(), self.dialect);
        let Some(process) = &mut self.process else { return };
        wait_for("the database", || {
            process.start_if_down();
            let connected = match dialect {
                Dialect::Postgres => block_on(sqlx::PgConnection::connect(&url)).map(drop),
                _ => block_on(sqlx::MySqlConnection::connect(&url)).map(drop),
            };
            connected.map_err(|error| error.to_string())
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Only so does it end its children, and free its shared memory.
        if let (Dialect::Postgres, Some(process)) = (self.dialect, &mut self.process)
            && process.exit().is_none()
        {
            process.signal(Signal::QUIT);
        }
    }
}

fn postgres(root: &Path, port: &str) -> Option<Command> {
    let initdb = find("initdb", "PostgreSQL")?;
    let command = |program: &Path| {
        let mut command = Command::new(program);
        command.current_dir(root).args(["-D", "data"]);
        if geteuid().is_root() {
            chown(root, Some(NOBODY), Some(NOBODY)).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };
    fs::write(root.join("password"), PASSWORD).unwrap();
    let flags = "--no-sync --no-locale -E UTF8 -U app --auth=password --pwfile=password";
    let made = command(&initdb).args(flags.split(' ')).output().unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    let mut server = command(&initdb.with_file_name("postgres"));
    server.args(["-h", "127.0.0.1", "-p", port, "-k", "", "-c", "dynamic_shared_memory_type=mmap"]);
    // Otherwise a start after a kill syncs each file in turn.
    server.args(["-c", "fsync=off"]);
    Some(server)
}

/// Without grant tables it needs no installation, and takes any password.
fn mariadb(root: &Path, port: &str) -> Option<Command> {
    let mut server = Command::new(find("mariadbd", "MariaDB")?);
    fs::create_dir(root.join("data")).unwrap();
    server.args([
        "--no-defaults",
        "--skip-grant-tables",
        "--skip-name-resolve",
        "--bind-address=127.0.0.1",
    ]);
    server.args(["--socket=socket", "--innodb-log-file-size=16M", "--innodb-buffer-pool-size=64M"]);
    server.arg(format!("--port={port}")).arg(format!("--datadir={}", root.join("data").display()));
    server.args(geteuid().is_root().then_some("--user=root"));
    Some(server)
}

/// Debian keeps some servers off the `PATH`.
pub fn find(program: &str, needed: &str) -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = versions.map(|it| it.path().join("bin")).chain(env::split_paths(&path));
    let found = folders
        .chain(["/usr/sbin".into()])
        .find_map(|it| it.join(program).canonicalize().ok().map(|_| it.join(program)));
    if found.is_none() {
        skip(needed);
    }
    found
}
