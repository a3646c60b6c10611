//! A right that is withdrawn while a call waits.

use std::time::SystemTime;
use std::{fs, thread};

use gimbal_chaos_tests::{STANDALONE, wait_for};
use gimbal_security::{AUTHORIZATION, DATE_TIME, Secret, Signed};

use super::*;
use crate::access::{Files, secret_of};

#[test]
fn a_receive_that_waits_gets_nothing_once_its_right_is_withdrawn() {
    let files = Files::new();
    let cluster = files.standalone(&[]);
    let connect = |key: &str| {
        let mut raw = Raw::connect(&cluster.address(STANDALONE));
        let Signed { authorization, date_time } =
            Signed::new(key, &Secret::new(&secret_of(key)), SystemTime::now());
        raw.headers
            .extend([(AUTHORIZATION, &*authorization.leak()), (DATE_TIME, date_time.leak())]);
        raw
    };
    let (waiting, probe, admin) = (connect("shop"), connect("shop"), connect("ops"));

    let frames: Vec<ReceiveMessageResponse> = thread::scope(|scope| {
        let patient = ReceiveMessageRequest { long_polling_timeout: seconds(25), ..poll() };
        let poll = scope.spawn(|| waiting.try_call("ReceiveMessage", patient).unwrap());
        wait_for("the receive to wait", || {
            let groups = cluster.run("group list");
            groups.contains("billing").then_some(()).ok_or(groups)
        });
        let keys = fs::read_to_string(files.path("keys.toml")).unwrap();
        files.write("keys.toml", keys.replace("groups = ['bill*']", "groups = ['other']"));
        wait_for("the reload", || match probe.status("AckMessage", ack(&["made up"])).code() {
            Code::Forbidden => Ok(()),
            other => Err(format!("{other:?}")),
        });
        assert_eq!(admin.send(vec![message("private")]).status.unwrap().code(), Code::Ok);
        poll.join().unwrap()
    });
    let contents = Vec::from_iter(frames.into_iter().map(|frame| frame.content.unwrap()));
    let is_refused = matches!(&contents[..], [Content::Status(it)] if it.code() == Code::Forbidden);
    assert!(is_refused, "{contents:?}");

    let returned = wait_for("the message", || admin.receive(poll()).pop().ok_or("none".into()));
    assert_eq!(returned.body, "private");
}
