//! Database servers and other programs beside a cluster. They die with it at the latest.
//!
//! The compatibility tests compile this file too.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, thread};

use gimbal_chaos_tests::{Cluster, block_on, skip, wait_for};
use gimbal_outbox::Dialect;
use gimbal_outbox::sqlx::{self, AssertSqlSafe, Connection, Executor};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

pub const PASSWORD: &str = "hunter2-secret";
/// PostgreSQL and PgBouncer refuse to run as root.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Postgres,
    /// MySQL itself, without TLS.
    MySql,
    MariaDb,
    Sqlite,
}

pub struct Server {
    pub product: Product,
    /// SQLite has none.
    process: Option<Process>,
    pooler: Option<Process>,
    /// The pooler's, if there is one.
    pub address: String,
    root: TempDir,
}

impl Server {
    /// `None` if it is not installed.
    pub fn start(product: Product, cluster: &mut Cluster) -> Option<Self> {
        let (root, address) =
            (TempDir::with_prefix("gimbal-test-").unwrap(), cluster.spare_address());
        let command = match product {
            Product::Postgres => Some(postgres(root.path(), port_of(&address))?),
            Product::MySql => Some(mysql(root.path(), port_of(&address))?),
            Product::MariaDb => Some(mariadb(root.path(), port_of(&address))?),
            Product::Sqlite => None,
        };
        let process = command.map(|it| Process::start(it, cluster, root.path().join("server.log")));
        let mut server = Self { product, process, pooler: None, address, root };
        server.wait_until_up();
        // MariaDB's new files outlive a kill only after one clean stop.
        if let (Product::MariaDb, Some(process)) = (product, &mut server.process) {
            assert!(process.signal(Signal::TERM).success());
            server.wait_until_up();
        }
        Some(server)
    }

    /// PostgreSQL behind PgBouncer in transaction mode, with more `settings` for the latter.
    pub fn start_pooled(cluster: &mut Cluster, settings: &str) -> Option<Self> {
        let program = find("pgbouncer", "PgBouncer")?;
        let (mut server, address) =
            (Self::start(Product::Postgres, cluster)?, cluster.spare_address());
        // Round robin gives a client another session whenever there is one.
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = plain\nauth_file = users\nmax_client_conn = 200\nserver_login_retry = 1\n\
             pool_mode = transaction\nserver_round_robin = 1\n{settings}\n",
            port_of(&server.address),
            port_of(&address)
        );
        fs::write(server.file("pgbouncer.ini"), settings).unwrap();
        let users = format!("\"app\" \"{PASSWORD}\"\n\"guest\" \"{PASSWORD}\"\n");
        fs::write(server.file("users"), users).unwrap();
        let mut command = unprivileged(&program, server.root.path());
        command.arg("pgbouncer.ini");
        server.pooler = Some(Process::start(command, cluster, server.file("pgbouncer.log")));
        server.address = address;
        server.wait_until_up();
        Some(server)
    }

    pub fn dialect(&self) -> Dialect {
        match self.product {
            Product::Postgres => Dialect::Postgres,
            Product::MySql | Product::MariaDb => Dialect::MySql,
            Product::Sqlite => Dialect::Sqlite,
        }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn url(&self, name: &str) -> String {
        match self.dialect() {
            Dialect::Postgres => format!("postgres://app:{PASSWORD}@{}/{name}", self.address),
            Dialect::MySql => format!("mysql://app:{PASSWORD}@{}/{name}", self.address),
            _ => format!("sqlite:{}", self.file(name).display()),
        }
    }

    /// Gives its URL.
    pub fn create_database(&self, name: &str) -> String {
        match self.dialect() {
            Dialect::Postgres => self.run(&format!("CREATE DATABASE \"{name}\"")).unwrap(),
            Dialect::MySql => self.run(&format!("CREATE DATABASE `{name}`")).unwrap(),
            _ => drop(File::create(self.file(name)).unwrap()),
        }
        self.url(name)
    }

    /// On a new connection, outside the tests' databases.
    pub fn run(&self, sql: &str) -> sqlx::Result<()> {
        let sql = AssertSqlSafe(sql);
        block_on(async {
            if self.product == Product::Postgres {
                let options = postgres_options(&self.url("postgres"));
                sqlx::PgConnection::connect_with(&options).await?.execute(sql).await.map(drop)
            } else {
                sqlx::MySqlConnection::connect(&self.url("")).await?.execute(sql).await.map(drop)
            }
        })
    }

    pub fn kill(&mut self) {
        self.pooler.iter_mut().chain(&mut self.process).for_each(Process::kill);
    }

    /// Starts it if it is down. PostgreSQL refuses to until the children of a killed one have ended.
    pub fn wait_until_up(&mut self) {
        if self.process.is_some() {
            wait_for("the database", || {
                self.process.iter_mut().chain(&mut self.pooler).for_each(Process::start_if_down);
                self.run("SELECT 1").map_err(|error| error.to_string())
            });
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Only so does it end its children, and free its shared memory.
        if let (Product::Postgres, Some(process)) = (self.product, &mut self.process)
            && process.exit().is_none()
        {
            process.signal(Signal::QUIT);
        }
    }
}

/// PgBouncer's defaults refuse the startup parameter `extra_float_digits`.
pub fn postgres_options(url: &str) -> sqlx::postgres::PgConnectOptions {
    url.parse::<sqlx::postgres::PgConnectOptions>().unwrap().extra_float_digits(None)
}

fn port_of(address: &str) -> &str {
    address.rsplit(':').next().unwrap()
}

fn unprivileged(program: &Path, root: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root);
    if geteuid().is_root() {
        chown(root, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn postgres(root: &Path, port: &str) -> Option<Command> {
    let initdb = find("initdb", "PostgreSQL")?;
    let command = |program: &Path| {
        let mut command = unprivileged(program, root);
        command.args(["-D", "data"]);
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
    // Settings of old, which change how values are written.
    server.args(["-c", "bytea_output=escape", "-c", "backslash_quote=off"]);
    Some(server)
}

fn mysql(root: &Path, port: &str) -> Option<Command> {
    // MariaDB installs a `mysqld` too.
    let is_mysql = |program: &PathBuf| {
        let version = Command::new(program).arg("--version").output().unwrap().stdout;
        !String::from_utf8_lossy(&version).contains("MariaDB")
    };
    let Some(program) = installed("mysqld").find(is_mysql) else {
        skip("MySQL 8, whose mysqld is on the PATH");
        return None;
    };
    let command = || {
        let mut command = Command::new(&program);
        command.args(["--no-defaults", "--skip-log-bin", "--performance-schema=OFF"]);
        command.args(["--innodb-redo-log-capacity=16M", "--innodb-buffer-pool-size=64M"]);
        command.args(["--innodb-flush-method=nosync", "--innodb-doublewrite=OFF"]);
        command.arg(format!("--datadir={}", root.join("data").display()));
        command.args(geteuid().is_root().then_some("--user=root"));
        command
    };
    let user = format!(
        "CREATE USER app IDENTIFIED BY '{PASSWORD}';\nGRANT ALL ON *.* TO app WITH GRANT OPTION;\n"
    );
    fs::write(root.join("user.sql"), user).unwrap();
    let init_file = format!("--init-file={}", root.join("user.sql").display());
    let made = command().args(["--initialize-insecure", &init_file]).output().unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    let mut server = command();
    server.args(["--bind-address=127.0.0.1", "--skip-name-resolve", "--socket=socket"]);
    server.args(["--mysqlx=OFF", "--tls-version=", &format!("--port={port}")]);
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

pub fn find(program: &str, needed: &str) -> Option<PathBuf> {
    let found = installed(program).next();
    if found.is_none() {
        skip(needed);
    }
    found
}

/// Debian keeps some servers off the `PATH`.
fn installed(program: &str) -> impl Iterator<Item = PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let folders = versions.map(|it| it.path().join("bin")).chain(path).chain(["/usr/sbin".into()]);
    folders.map(move |folder| folder.join(program)).filter(|file| file.exists())
}
