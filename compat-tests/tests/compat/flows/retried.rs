//! Failed messages climb the group's ladder, whether the fault finds them waiting or in a handler.

use std::collections::BTreeMap;

use crate::driver::Filter;
use crate::flow::Flow;
use crate::listener::Listener;

pub fn run(flow: &Flow) {
    let group = flow.group("mailer");
    flow.gimbal(&format!("group create {group} --max-attempts 4 --retry-delays 1s,4s"));
    let (producer, mut listener) = (flow.producer(), Listener::start(flow, "mailer", Filter::ALL));
    let [waiting, handled] = ["waiting", "handled"].map(|text| {
        flow.send(&producer, &flow.message(text));
        let first = listener.expect(text, 1);
        let due_ms = listener.fail(first, 1);
        let second = listener.expect(text, 2);
        assert!(second.delivery.arrived_at_ms >= due_ms, "it came early: {second:?}");
        second
    });
    flow.ready();
    let mut due_ms = BTreeMap::from([("waiting", listener.fail(waiting, 4))]);
    flow.fault();
    due_ms.insert("handled", listener.fail(handled, 4));

    for _ in 0..3 {
        let handling = listener.next();
        let delivery = &handling.delivery;
        assert!(delivery.arrived_at_ms >= due_ms[delivery.text()], "it came early: {delivery:?}");
        if (delivery.text(), delivery.attempt) == ("waiting", 3) {
            // The last delay repeats.
            due_ms.insert("waiting", listener.fail(handling, 4));
        } else {
            listener.succeed(handling);
        }
    }
    listener.assert_finished();
    let expected = [("handled", vec![1, 2, 3]), ("waiting", vec![1, 2, 3, 4])];
    assert_eq!(listener.attempts(), expected.into());
    assert_eq!(flow.dead_letters(&group), []);
}
