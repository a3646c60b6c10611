use super::super::classic::leave;
use super::*;

fn create_anew(rig: &mut Rig) {
    let definition = TopicDefinition {
        name: "t".into(),
        revision: 9,
        created: 9,
        queues: 1,
        ..Default::default()
    };
    rig.call(Request::DefineTopic(definition)).unwrap();
    let messages = ["a", "b", "c"].map(|body| outgoing(body, 0)).into();
    let send = TopicRequest::Send { messages, half: None, sequence: None, created: 9, spot: false };
    rig.call(to_topic("t", send)).unwrap();
}

#[test]
fn a_topic_that_is_created_anew_is_read_from_its_start() {
    for (style, has_reconnected) in
        [(Style::Push, false), (Style::Push, true), (Style::Pull, false), (Style::Broadcast, false)]
    {
        let mut rig = Rig::new(1);
        let mut reader = Reader::join(&mut rig, "a", style, &[("t", "*")]);
        rig.send(&["x", "y"]);
        reader.read(&mut rig);
        create_anew(&mut rig);
        reader.read_under.take_if(|_| has_reconnected);
        reader.commit(&mut rig, 2);
        let pulled = reader.pull(&mut rig);
        assert_eq!((pulled.next, pulled.is_moved), (0, style != Style::Broadcast));
        if style != Style::Broadcast {
            reader.commit(&mut rig, 2);
            assert_eq!(group_offset(&mut rig), 0, "{style:?}");
        }
        if style == Style::Push {
            reader.take_queue(&mut rig);
        }
        assert_eq!(reader.read(&mut rig), ["a", "b", "c"], "{style:?}");
    }
}

#[test]
fn a_pull_past_the_end_is_sent_to_the_end_unless_that_would_skip_for_its_group() {
    for (style, place) in [(Style::Pull, 2), (Style::Push, 0)] {
        let mut rig = Rig::new(1);
        let mut reader = Reader::join(&mut rig, "a", style, &[("t", "*")]);
        rig.send(&["x", "y"]);
        reader.next = 7;
        assert!(reader.pull(&mut rig).is_moved && reader.next == place);
    }
}

#[test]
fn a_reset_reaches_a_push_consumer_that_holds_its_backlog_and_pulls_no_more() {
    let mut rig = Rig::new(1);
    let mut reader = Reader::push(&mut rig, "a", "*");
    rig.send(&["x", "y"]);
    reader.pull(&mut rig);
    reset(&mut rig, Start::Latest).unwrap();
    assert!(reader.commit(&mut rig, 0));
    assert!(reader.pull(&mut rig).is_moved, "it stands at the new place, with both in hand");
    assert!(!reader.commit(&mut rig, 0));
    reader.take_queue(&mut rig);
    assert!(!reader.pull(&mut rig).is_moved && reader.next == 2);
}

#[test]
fn a_pull_consumers_old_offset_does_not_undo_a_reset() {
    let mut rig = Rig::new(1);
    let mut reader = Reader::join(&mut rig, "a", Style::Pull, &[("t", "*")]);
    rig.send(&["x"]);
    reader.read(&mut rig);
    rig.send(&["y", "z"]);
    reset(&mut rig, Start::Latest).unwrap();
    assert!(reader.pull(&mut rig).is_moved && !reader.pull(&mut rig).is_moved);
    rig.take_snapshot();
    rig.fail_over();
    reader.commit(&mut rig, 1);
    assert_eq!(group_offset(&mut rig), 3);

    rig.send(&["next"]);
    assert_eq!(reader.read(&mut rig), ["next"]);
    assert_eq!(group_offset(&mut rig), 4);
    reader.commit(&mut rig, 1);
    assert_eq!(group_offset(&mut rig), 1, "it may go back by itself");
}

#[test]
fn a_reset_that_some_consumer_could_miss_is_refused() {
    let mut rig = Rig::new(1);
    heartbeat(&mut rig, "radio", Style::Broadcast, &[("t", "*")]).unwrap();
    assert_eq!(reset(&mut rig, Start::Earliest), Err(Refusal::KeepsOwnOffsets));
    leave(&mut rig, "radio");
    assert_eq!(reset(&mut rig, Start::Earliest), Err(Refusal::KeepsOwnOffsets));
    Reader::push(&mut rig, "a", "paid");
    assert!(reset(&mut rig, Start::Earliest).is_ok());
    Reader::push(&mut rig, "b", "sent");
    assert_eq!(reset(&mut rig, Start::Earliest), Err(Refusal::MembersDisagree));
}

#[test]
fn a_tools_commit_counts_in_either_direction() {
    let mut rig = Rig::new(1);
    rig.send(&["x", "y"]);
    Reader::push(&mut rig, "a", "*").read(&mut rig);
    let commit =
        Commit { slot: Slot { queue: 0, offset: 1 }, is_by_tool: true, ..Commit::default() };
    ask(&mut rig, "t", QueueRequest::Commit(commit));
    assert_eq!(group_offset(&mut rig), 1);
}

#[test]
fn a_reset_of_one_queue_leaves_the_others_to_the_first_consumer() {
    for is_classic in [true, false] {
        let mut rig = Rig::new(2);
        let bodies = Vec::from_iter((0..20).map(|number| number.to_string()));
        rig.send(&bodies);
        rig.pass(7_200_000);
        rig.define("g", None, policy(OnExhausted::Park, 1));
        let to = Target::One(Slot { queue: 1, offset: 0 });
        rig.call(to_group("g", GroupRequest::Reset { to, request: Some(7) })).unwrap();
        if is_classic {
            assert_eq!(Reader::push(&mut rig, "a", "*").next, 0);
        } else {
            let member = Member { start: Some(Start::Earliest), ..member("m", tags("*")) };
            let receive = Receive { member, ..rig.poll(99) };
            assert_eq!(rig.receive_with("g", receive).len(), 20);
        }
    }
}

#[test]
fn every_queue_of_a_new_topic_is_corrected_for_a_consumer_that_has_reconnected() {
    for asks_first in [false, true] {
        let mut rig = Rig::new(2);
        let mut reader = Reader::push(&mut rig, "a", "*");
        let definition = TopicDefinition {
            name: "t".into(),
            revision: 9,
            created: 9,
            queues: 2,
            ..Default::default()
        };
        rig.call(Request::DefineTopic(definition)).unwrap();
        let messages = ["a", "b"].map(|body| Outgoing { spread: 1, ..outgoing(body, 0) }).into();
        let send =
            TopicRequest::Send { messages, half: None, sequence: None, created: 9, spot: false };
        rig.call(to_topic("t", send)).unwrap();
        if asks_first {
            reader.take_queue(&mut rig)
        } else {
            _ = reader.pull(&mut rig)
        }

        let pull = Pull { from: Slot { queue: 1, offset: 1 }, max_messages: 9, ..Pull::default() };
        let Some(ClassicReply::Pulled(pulled)) = ask(&mut rig, "t", QueueRequest::Pull(pull))
        else {
            panic!()
        };
        assert!(pulled.is_moved && pulled.next == 0);
    }
}

#[test]
fn pulling_ahead_does_not_make_an_old_offset_good_at_once() {
    let mut rig = Rig::new(1);
    let mut reader = Reader::join(&mut rig, "a", Style::Pull, &[("t", "*")]);
    rig.send(&["x", "y"]);
    reader.read(&mut rig);
    reset(&mut rig, Start::Earliest).unwrap();
    assert!(reader.pull(&mut rig).is_moved);
    for offset in [0, 2] {
        reader.read(&mut rig);
        assert_eq!(group_offset(&mut rig), offset);
        rig.pass(12_000);
    }
}
