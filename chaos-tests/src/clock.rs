//! Steps the wall clock of a process, by preloading libfaketime. Its monotonic clock runs on.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::skip;

const LIBRARY: &str = "faketime/libfaketimeMT.so.1";

/// The library, found.
#[derive(Clone, Debug)]
pub struct Faketime(PathBuf);

impl Faketime {
    /// If it is not installed, this says that steps of the clock are skipped, or panics under CI.
    pub fn find() -> Option<Self> {
        let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        let folders = [multiarch.as_str(), "/usr/lib64", "/usr/lib", "/usr/local/lib"];
        let found = folders.iter().map(|it| Path::new(it).join(LIBRARY)).find(|it| it.exists());
        if found.is_none() {
            skip("libfaketime to step clocks");
        }
        found.map(Self)
    }
}

/// One node's clock, which keeps its error across restarts.
pub(crate) struct Clock {
    library: PathBuf,
    file: PathBuf,
}

impl Clock {
    pub fn new(faketime: &Faketime, file: PathBuf) -> Self {
        let clock = Self { library: faketime.0.clone(), file };
        clock.set(0);
        clock
    }

    /// Puts it this many seconds ahead of the true time.
    pub fn set(&self, seconds: i64) {
        // The library reads the file at every call, and must never find half of it.
        let next = self.file.with_extension("next");
        fs::write(&next, format!("{seconds:+}\n")).expect("write a clock's file");
        fs::rename(next, &self.file).expect("replace a clock's file");
    }

    pub fn attach(&self, command: &mut Command) {
        command.env("LD_PRELOAD", &self.library).env("FAKETIME_TIMESTAMP_FILE", &self.file);
        command.env_remove("FAKETIME");
        for switch in ["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"] {
            command.env(switch, "1");
        }
    }

    /// A process that is killed leaves the library's shared memory behind, and a later process with
    /// the same id would fail to start.
    pub fn clean_up_after(pid: u32) {
        _ = fs::remove_file(format!("/dev/shm/faketime_shm_{pid}"));
        _ = fs::remove_file(format!("/dev/shm/sem.faketime_sem_{pid}"));
    }
}
