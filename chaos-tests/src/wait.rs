use std::thread;
use std::time::{Duration, Instant};

/// How long anything may take. Only a failing test waits this long, so it can suit a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `probe` succeeds. Its error says what it saw instead.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Result<T, String>) -> T {
    match poll(probe) {
        Ok(value) => value,
        Err(seen) => panic!("gave up waiting for {what}: {seen}"),
    }
}

pub(crate) fn poll<T>(mut probe: impl FnMut() -> Result<T, String>) -> Result<T, String> {
    let started = Instant::now();
    loop {
        let result = probe();
        if result.is_ok() || started.elapsed() > PATIENCE {
            return result;
        }
        let pause = started.elapsed() / 10;
        thread::sleep(pause.clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
}
