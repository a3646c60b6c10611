use super::super::classic::{RETRIES, leave, send_back, send_back_as};
use super::*;

/// The first two of three messages are dead letters, and a lite pull consumer has taken over.
fn with_dead_letters() -> (Rig, Reader) {
    let mut rig = Rig::new(1);
    rig.send(&["x", "y", "z"]);
    let mut push = Reader::push(&mut rig, "push", "*");
    push.read(&mut rig);
    push.spots[..2].iter().for_each(|spot| send_back_as(&mut rig, *spot, Retry::Never));
    leave(&mut rig, "push");
    let mut lite = Reader::join(&mut rig, "lite", Style::Pull, &[("t", "*")]);
    assert_eq!(lite.read(&mut rig), NOTHING);
    rig.remove_dead_letters("g", &[0, 1], true);
    (rig, lite)
}

#[test]
fn a_lite_pull_consumer_gets_redriven_letters_and_does_not_take_its_group_back() {
    let (mut rig, mut lite) = with_dead_letters();
    assert_eq!(lite.pull(&mut rig).redelivered, Some((0, 0)));
    assert_eq!(lite.bodies(&mut rig), ["y"]);
    assert_eq!(lite.bodies(&mut rig), NOTHING);
    rig.take_snapshot();
    rig.fail_over();
    for (commit, lag) in [(3, 2), (1, 2), (2, 0), (2, 0)] {
        lite.commit(&mut rig, commit);
        assert_eq!((group_offset(&mut rig), rig.report("g").lag()), (3, lag));
    }
}

#[test]
fn a_letter_that_was_pulled_and_never_polled_comes_again() {
    let (mut rig, mut lite) = with_dead_letters();
    assert_eq!(lite.bodies(&mut rig), ["x"]);
    leave(&mut rig, "lite");
    let mut next = Reader::join(&mut rig, "next", Style::Pull, &[("t", "*")]);
    assert_eq!(next.bodies(&mut rig), ["y"]);
    rig.send(&["new"]);
    assert_eq!(next.read(&mut rig), ["new"]);
    rig.pass(60_000);
    assert_eq!(next.bodies(&mut rig), ["x"]);
}

#[test]
fn a_lite_pull_consumer_gets_what_a_push_consumer_left_in_the_retry_queue() {
    let mut rig = Rig::new(1);
    rig.send(&["x", "y"]);
    let mut push = Reader::push(&mut rig, "push", "*");
    push.read(&mut rig);
    send_back(&mut rig, push.spots[0]);
    rig.pass(1000);
    leave(&mut rig, "push");
    let mut lite = Reader::join(&mut rig, "lite", Style::Pull, &[("t", "*")]);
    assert_eq!(lite.pull(&mut rig).redelivered, Some((0, 1)));
}

#[test]
fn what_a_pull_consumer_sends_back_comes_in_the_retry_queue() {
    let mut rig = Rig::new(1);
    rig.send(&["x"]);
    let pull = Pull { max_messages: 1, filter: Some(FilterText::All), ..Pull::default() };
    let Some(ClassicReply::Pulled(pulled)) = ask(&mut rig, "t", QueueRequest::Pull(pull)) else {
        panic!()
    };
    let (spot, retry) = (pulled.messages[0].0, Retry::AfterMs(10));
    let mut send_back = |topic| {
        let readable_topic = Some(mark(topic));
        crew(
            &mut rig,
            CrewRequest::SendBack(SendBack { spot, retry, max_attempts: None, readable_topic }),
        )
    };
    assert!(send_back("other").is_err() && send_back("t").is_ok());
    rig.pass(10);
    assert_eq!(Reader::of(&mut rig, "pull", RETRIES, false).read(&mut rig), ["x"]);
}

#[test]
fn a_letter_whose_reply_was_lost_is_given_again_and_not_acknowledged_before() {
    let (mut rig, mut lite) = with_dead_letters();
    let before = lite.read_under;
    assert_eq!(lite.bodies(&mut rig), ["x"]);
    lite.read_under = before;
    lite.commit(&mut rig, 1);
    assert_eq!(rig.report("g").lag(), 2);
    assert_eq!([lite.bodies(&mut rig), lite.bodies(&mut rig)], [["x"], ["y"]]);
}

#[test]
fn the_offset_that_a_consumer_repeats_anyway_acknowledges_nothing() {
    let mut rig = Rig::new(1);
    rig.send(&["x", "y"]);
    let mut lite = Reader::join(&mut rig, "lite", Style::Pull, &[("t", "*")]);
    lite.read(&mut rig);
    send_back_as(&mut rig, lite.spots[1], Retry::Never);
    rig.remove_dead_letters("g", &[0], true);
    assert_eq!(lite.pull(&mut rig).redelivered, Some((0, 0)));
    for (commit, lag) in [(2, 1), (1, 0), (1, 0)] {
        lite.commit(&mut rig, commit);
        assert_eq!((group_offset(&mut rig), rig.report("g").lag()), (2, lag));
    }
}

#[test]
fn retries_of_a_topic_that_nobody_pulls_are_not_copied_to_and_fro() {
    let (mut rig, lite) = with_dead_letters();
    let other = TopicDefinition {
        name: "u".into(),
        revision: 9,
        created: 9,
        queues: 1,
        ..Default::default()
    };
    rig.call(Request::DefineTopic(other)).unwrap();
    leave(&mut rig, lite.id);
    heartbeat(&mut rig, "next", Style::Pull, &[("u", "*")]).unwrap();
    let mut next = Reader::of(&mut rig, "next", "u", true);
    next.pull(&mut rig);
    let bytes = rig.log_bytes();
    (0..3).for_each(|_| _ = next.pull(&mut rig));
    assert_eq!((rig.log_bytes(), rig.report("g").lag()), (bytes, 2));
}
