//! A push consumer keeps its messages for as long as it lives, and no longer.

use std::time::{Duration, Instant};

use crate::driver::{Driver, Filter};
use crate::flow::Flow;
use crate::listener::Listener;

/// Longer than a lease that is not confirmed, and than a lost member is waited for.
const KEPT: Duration = Duration::from_secs(14);
/// Well short of the 30 s after which a member ends even if nobody saw it go.
const SOON: Duration = Duration::from_secs(20);

pub fn a_message_is_kept(flow: &Flow) {
    let (producer, mut listener) = (flow.producer(), Listener::start(flow, "slow", Filter::ALL));
    flow.send(&producer, &flow.message("kept"));
    let kept = listener.expect("kept", 1);
    let mut other_member = Listener::start(flow, "slow", Filter::ALL);
    flow.ready();
    flow.fault();

    other_member.assert_quiet(KEPT);
    listener.assert_quiet(Duration::ZERO);
    assert_eq!(flow.subscription(&listener.group).in_flight, 1);
    listener.succeed(kept);
    listener.assert_finished();
    other_member.assert_quiet(Duration::ZERO);
}

pub fn a_member_is_killed(flow: &Flow) {
    let (producer, process) = (flow.producer(), Driver::start(flow.language));
    let mut victim = Listener::start_in(&process, flow, "workers", Filter::ALL, true);
    flow.send(&producer, &flow.message("before"));
    let _blocked = victim.expect("before", 1);
    flow.ready();
    flow.fault();
    flow.send(&producer, &flow.message("after"));
    let _blocked = victim.expect("after", 1);

    let mut heir = Listener::start(flow, "workers", Filter::ALL);
    heir.assert_quiet(Duration::from_secs(1));
    drop(victim);
    drop(process);
    let killed = Instant::now();
    heir.accept(2);
    let waited = killed.elapsed();
    eprintln!("the messages of the killed member came after {waited:.1?}");
    assert!(waited < SOON, "they came after {waited:?}");
    heir.assert_finished();
    assert_eq!(heir.attempts(), [("after", vec![2]), ("before", vec![2])].into());
}

pub fn is_not_offered(flow: &Flow) {
    let started =
        flow.driver.subscribe("push_consumer", &flow.endpoints(), flow.topic, "any", Filter::ALL);
    assert!(started.is_err_and(|refusal| refusal.text.starts_with("unsupported")));
}
