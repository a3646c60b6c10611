//! The test's end of a classic application that it steers. `README.md` has the lines.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use gimbal_chaos_tests::wait_for;
use tempfile::TempDir;

use super::Program;

/// Dropping it is a `kill -9`.
pub struct Remote {
    process: Child,
    events: Arc<Mutex<Vec<(Instant, String)>>>,
    _home: TempDir,
}

impl Remote {
    pub fn start(program: Program, address: &str) -> Self {
        Self::start_through(program, address, |command, _| command)
    }

    /// `wrap` gets the command and its home, and returns the command to run instead.
    pub fn start_through(
        program: Program,
        address: &str,
        wrap: impl FnOnce(Command, &Path) -> Command,
    ) -> Self {
        let home = TempDir::with_prefix("gimbal-client-").unwrap();
        let mut command = program.command(home.path(), "Remote");
        command.env("ADDRESS", address);
        let mut command = wrap(command, home.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn().unwrap();
        let events = Arc::<Mutex<Vec<_>>>::default();
        let (output, shared) = (BufReader::new(process.stdout.take().unwrap()), events.clone());
        thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                shared
                    .lock()
                    .unwrap()
                    .extend(line.strip_prefix("> ").map(|it| (Instant::now(), it.into())));
            }
        });
        Self { process, events, _home: home }
    }

    #[track_caller]
    pub fn order(&self, line: &str) {
        let done = self.events("done").len();
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").unwrap();
        wait_for(line, || {
            assert_eq!(self.texts("failed"), [""; 0]);
            (self.events("done").len() > done).then_some(()).ok_or("no answer".into())
        });
    }

    /// Those that start with these words, without them.
    pub fn events(&self, words: &str) -> Vec<(Instant, String)> {
        let events = self.events.lock().unwrap();
        let rest =
            |(time, line): &(_, String)| Some((*time, line.strip_prefix(words)?.trim().into()));
        events.iter().filter_map(rest).collect()
    }

    pub fn texts(&self, words: &str) -> Vec<String> {
        self.events(words).into_iter().map(|(_, text)| text).collect()
    }

    /// The bodies that a consumer has got, sorted, once they are at least `count`.
    #[track_caller]
    pub fn wait_for_bodies(&self, consumer: &str, count: usize) -> Vec<String> {
        wait_for(&format!("{count} messages for {consumer}"), || {
            let got = self.texts(&format!("got {consumer} "));
            let mut bodies =
                Vec::from_iter(got.iter().map(|it| it.split_once(' ').unwrap().1.to_owned()));
            bodies.sort();
            if bodies.len() >= count { Ok(bodies) } else { Err(format!("{bodies:.60?}")) }
        })
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
