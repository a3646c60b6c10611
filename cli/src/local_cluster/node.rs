//! One child process of a local cluster.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use tokio::process::{Child, Command};

use crate::{output, settings};

const STOP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize)]
pub struct Node {
    pub name: String,
    pub pid: u32,
    pub address: String,
    pub http: String,
    pub log: PathBuf,
    pub command: Vec<String>,
    /// Absent once its end has been noticed.
    #[serde(skip)]
    child: Option<Child>,
}

impl Node {
    /// Runs this program with `args`, keeping its data and log under `root`.
    pub fn start(
        root: &Path,
        name: String,
        address: &str,
        http: &str,
        args: &[&str],
    ) -> Result<Self> {
        let program = std::env::current_exe().context("cannot find this program's file")?;
        let text = |path: &Path| {
            path.to_str().map(str::to_owned).with_context(|| format!("{path:?} is not UTF-8"))
        };
        let (program, data_dir) = (text(&program)?, text(&root.join(&name))?);
        let own = ["--http", http, "--data-dir", &data_dir];
        let command: Vec<_> =
            [&[&*program], args, &own].concat().into_iter().map(str::to_owned).collect();

        let log = root.join(format!("{name}.log"));
        let file = fs::create_dir_all(root)
            .and_then(|()| File::options().create(true).append(true).open(&log))
            .with_context(|| format!("cannot write {}; check --data-dir", log.display()))?;
        let mut process = Command::new(&program);
        process.args(&command[1..]).stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        for name in stripped_variables() {
            process.env_remove(name);
        }
        let child =
            process.kill_on_drop(true).spawn().with_context(|| format!("cannot start {name}"))?;
        let pid = child.id().expect("it has not been waited for");
        let (address, http) = (address.to_owned(), http.to_owned());
        Ok(Self { name, pid, address, http, log, command, child: Some(child) })
    }

    /// How it ended, the first time that this is asked after its end.
    pub fn take_exit(&mut self) -> Option<ExitStatus> {
        let status = self.child.as_mut()?.try_wait().ok()??;
        self.child = None;
        Some(status)
    }

    pub fn last_log_line(&self) -> Option<String> {
        let mut file = File::open(&self.log).ok()?;
        file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(4096))).ok()?;
        let mut tail = Vec::new();
        file.read_to_end(&mut tail).ok()?;
        let tail = String::from_utf8_lossy(&tail);
        let line = tail.lines().last()?;
        Some(line.strip_prefix("error: ").unwrap_or(line).to_owned())
    }

    /// The command as a shell needs it.
    pub fn shell_command(&self) -> String {
        let quoted = self.command.iter().map(|word| {
            match word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=,".contains(c)) {
                true => word.clone(),
                false => format!("'{}'", word.replace('\'', r"'\''")),
            }
        });
        quoted.collect::<Vec<_>>().join(" ")
    }

    pub async fn stop(&mut self) {
        // Until a child is waited for, its pid cannot pass to another process.
        let Some(mut child) = self.child.take() else { return };
        let pid = Pid::from_raw(self.pid as i32).expect("a child's pid is positive");
        let _ = kill_process(pid, Signal::TERM);
        let _ = kill_process(pid, Signal::CONT);
        if tokio::time::timeout(STOP_TIMEOUT, child.wait()).await.is_err() {
            output::note(&format!("{} did not stop in time, and is killed", self.name));
            let _ = child.kill().await;
        }
    }
}

/// Settings meant for a single server, such as an address, cannot fit all six.
pub fn stripped_variables() -> impl Iterator<Item = String> {
    // A node's --data-dir flag beats the variable, and only client commands read GIMBAL_SERVER.
    const KEPT: [&str; 3] = ["GIMBAL_DATA_DIR", "GIMBAL_LOG_LEVEL", "GIMBAL_SERVER"];
    let is_set = |name: &String| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    settings::variables().filter(|name| !KEPT.contains(&name.as_str())).filter(is_set)
}
