//! Runs a program to its end.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::process::{Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use crate::PATIENCE;

/// What a finished program left.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{}\n{}{}", self.status, self.stdout, self.stderr);
        self.stdout
    }
}

/// Files stand in for pipes, which would block a program that writes much.
pub(crate) fn run(mut command: Command, input: &[u8]) -> Output {
    let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().expect("make a file"));
    stdin.write_all(input).and_then(|()| stdin.rewind()).expect("write the input");
    let share = |file: &File| file.try_clone().expect("share a file");
    command.stdin(stdin).stdout(share(&stdout)).stderr(share(&stderr));

    let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let started = Instant::now();
    loop {
        if let Some(status) = child.try_wait().expect("wait for a child") {
            return Output { status, stdout: text(stdout), stderr: text(stderr) };
        }
        if started.elapsed() > PATIENCE {
            let _ = child.kill();
            let _ = child.wait();
            panic!("{command:?} did not end:\n{}{}", text(stdout), text(stderr));
        }
        thread::sleep(Duration::from_millis(5));
    }
}

fn text(mut file: File) -> String {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).expect("read the output");
    String::from_utf8_lossy(&bytes).into_owned()
}
