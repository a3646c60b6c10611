use std::collections::BTreeSet;
use std::io::Write;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const MAX_BODY_BYTES: usize = 4 << 20;

#[test]
fn many_lines_spread_over_the_queues_and_reach_each_group_once() {
    let server = Server::standalone(&[]);
    let input: String = (0..5000).map(|number| format!("order {number}\n")).collect();
    let sent = run(&mut server.command(&["send", "orders", "--json"]), input.as_bytes());
    assert_eq!(sent.json(), json!({ "sent": 5000 }));

    let first = server.run(&["consume", "orders", "--group", "billing", "--count", "300"]).text();
    assert_eq!(first.lines().count(), 300);
    assert!(sorted(&(first + &server.drain("orders", "billing"))) == sorted(&input));

    let all = server.run(&["consume", "orders", "--group", "audit", "--count", "5000", "--json"]);
    let queue = |line| serde_json::from_str::<Value>(line).unwrap()["queue"].as_u64().unwrap();
    assert_eq!(all.text().lines().map(queue).collect::<BTreeSet<_>>(), (0..8).collect());
}

#[test]
fn input_is_read_as_people_save_it() {
    let server = Server::standalone(&[]);
    server.send("orders", "\u{feff}one\r\n\r\n \t\r\n two \n\nsame\nsame\n三").text();
    assert_eq!(sorted(&server.drain("orders", "g")), [" two ", "one", "same", "same", "三"]);
    server.send("orders", "").text();
    server.send("orders", b"\xFF\xFEa\0\n\0").refused(&["UTF-16", "0 messages"]);
    assert_eq!(server.drain("orders", "g"), "");
}

#[test]
fn bytes_and_attributes_arrive_unchanged() {
    let server = Server::standalone(&[]);
    let flags = ["--tag", "paid", "--key", "a", "--key", "b", "--property", "sum=1+1=2"];
    run(server.command(&["send", "orders"]).args(flags), b"\x00\xFF\r1\n").text();

    let plain = server.run(&["consume", "orders", "--group", "plain", "--count", "1"]);
    assert_eq!(plain.stdout, b"\x00\xFF\r1\n");
    let record =
        server.run(&["consume", "orders", "--group", "json", "--count", "1", "--json"]).json();
    assert_eq!(record["id"].as_str().unwrap().len(), 34);
    assert_eq!(
        ["body", "body_base64", "tag", "keys", "properties", "attempt"]
            .map(|it| record[it].clone()),
        [
            Value::Null,
            json!("AP8NMQ=="),
            json!("paid"),
            json!(["a", "b"]),
            json!({"sum": "1+1=2"}),
            json!(1)
        ]
    );
}

#[test]
fn four_mib_work_and_one_byte_more_is_refused_by_line() {
    let server = Server::standalone(&[]);
    let largest = "x".repeat(MAX_BODY_BYTES);
    server.send("orders", format!("small\n{largest}\r\n\n{largest}y\nnever\n")).refused(&[
        "line 4",
        "4194304",
        "after sending 2 messages; nothing after line 2",
    ]);
    assert!(sorted(&server.drain("orders", "g")) == ["small", &largest]);
}

#[test]
fn a_line_travels_while_its_pipe_stays_open() {
    let server = Server::standalone(&[]);
    let mut consumer = Process::start(&mut server.command(&["consume", "chat", "--group", "g"]));
    let mut sender = Process::start(&mut server.command(&["send", "chat"]));
    for (typed, heard) in [("hello\nwor", "hello"), ("ld\n\n", "world")] {
        sender.child.stdin.as_mut().unwrap().write_all(typed.as_bytes()).unwrap();
        assert_eq!(consumer.line(), heard);
    }
    sender.finish().text();
    consumer.stop(Signal::INT).text();
    assert_eq!(server.drain("chat", "g"), "");
}

#[test]
fn what_cannot_be_printed_is_not_acknowledged() {
    let server = Server::standalone(&[]);
    server.send("orders", "a\nb\n").text();
    // A pipe could be held open for a moment by a child that another test is starting.
    let (writer, _reader) = std::os::unix::net::UnixStream::pair().unwrap();
    writer.shutdown(std::net::Shutdown::Write).unwrap();
    let mut consume = server.command(&["consume", "orders", "--group", "g"]);
    Process::start_writing_to(&mut consume, std::os::fd::OwnedFd::from(writer).into())
        .finish()
        .refused(&["standard output", "unacknowledged"]);
    let again = server.run(&["consume", "orders", "--group", "g", "--count", "2"]).text();
    assert_eq!(sorted(&again), ["a", "b"]);
}
