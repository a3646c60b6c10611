use std::io::{self, Write};
use std::{env, thread};

/// Says that this test is skipped for want of a tool, or under CI fails it.
pub fn skip(needed: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "CI may skip no test: it needs {needed}");
    // The test runner would hide `eprintln!`.
    let test = thread::current().name().unwrap_or_default().to_owned();
    let line = format!("SKIPPED {test}: it needs {needed}\n");
    io::stderr().write_all(line.as_bytes()).expect("write to standard error");
}
