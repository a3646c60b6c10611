//! For the tests of the HTTP port.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::{env, thread};

/// Gives the status and the body. `head` is a request's first line without the version.
pub fn request(address: &str, head: &str, headers: &[&str], body: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    let headers = String::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
    let request =
        format!("{head} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = Vec::new();
    // A server that has not read all of a request resets the connection after its reply.
    _ = stream.read_to_end(&mut response);
    let (head, body) = str::from_utf8(&response).unwrap().split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

pub fn works(program: &str, args: &[&str]) -> bool {
    Command::new(program).args(args).output().is_ok_and(|output| output.status.success())
}

pub fn skip(needed: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "CI may skip no test: it needs {needed}");
    // The test runner would hide `eprintln!`.
    let test = thread::current().name().unwrap_or_default().to_owned();
    io::stderr().write_all(format!("SKIPPED {test}: it needs {needed}\n").as_bytes()).unwrap();
}

#[track_caller]
pub fn succeed(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&printed));
}
