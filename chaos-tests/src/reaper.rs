//! Makes sure that no child outlives its test.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// Leads a process group, and kills the whole group when its standard input closes. That happens
/// on drop, and also when the test process is killed and no destructor runs.
pub(crate) struct Reaper(Child);

impl Reaper {
    pub fn start() -> Self {
        // An orphaned group with a paused member is sent SIGHUP, which must not end the shell.
        let shell = Command::new("sh")
            .args(["-c", "trap '' HUP; read -r _; kill -s KILL 0"])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        Self(shell.expect("start sh"))
    }

    pub fn adopt(&self, command: &mut Command) {
        command.process_group(self.0.id().cast_signed());
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // Waiting closes standard input first.
        let _ = self.0.wait();
    }
}
