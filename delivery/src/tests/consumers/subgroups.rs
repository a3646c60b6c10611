use super::super::classic::{RETRIES, leave, locks, send_back};
use super::*;

fn shown_to(rig: &mut Rig, id: Option<&str>) -> Result<Vec<String>, Refusal> {
    let Reply::Classic(ClassicReply::Roll(mut roll)) =
        crew(rig, CrewRequest::Subgroup(id.map(mark)))?
    else {
        panic!()
    };
    roll.client_ids.sort();
    Ok(roll.client_ids)
}

#[test]
fn a_member_is_shown_those_that_subscribe_to_the_same() {
    let mut rig = Rig::new(1);
    for (id, style) in [("a", Style::Push), ("b", Style::Push), ("radio", Style::Broadcast)] {
        heartbeat(&mut rig, id, style, &[("t", "paid")]).unwrap();
    }
    assert_eq!(shown_to(&mut rig, None).unwrap(), ["a", "b"]);
    heartbeat(&mut rig, "c", Style::Push, &[("t", "paid"), ("u", "*")]).unwrap();
    assert_eq!(shown_to(&mut rig, Some("a")).unwrap(), ["a", "b"]);
    assert_eq!(shown_to(&mut rig, Some("c")).unwrap(), ["c"]);
    assert_eq!(shown_to(&mut rig, None), Err(Refusal::UnknownMember));
}

#[test]
fn no_filter_passes_what_another_wants_through_a_failover_and_a_restart() {
    let mut rig = Rig::new(1);
    let (mut paid, mut sent) =
        (Reader::push(&mut rig, "a", "paid"), Reader::push(&mut rig, "b", "sent"));
    rig.send(&["1#paid", "2#sent", "3#paid"]);
    assert_eq!(paid.read(&mut rig), ["1#paid", "3#paid"]);
    rig.take_snapshot();
    leave(&mut rig, "b");
    rig.send(&["4#sent", "5#paid"]);
    assert_eq!(paid.read(&mut rig), ["5#paid"]);
    rig.fail_over();
    assert_eq!(group_offset(&mut rig), 0);

    paid.take_queue(&mut rig);
    assert_eq!(paid.read(&mut rig), NOTHING);
    sent = Reader::push(&mut rig, sent.id, "sent");
    assert_eq!(sent.read(&mut rig), ["2#sent", "4#sent"]);
    assert_eq!(group_offset(&mut rig), 5);
}

#[test]
fn a_filter_that_has_gone_holds_the_group_back_for_two_minutes() {
    let mut rig = Rig::new(1);
    let (mut new, _) = (Reader::push(&mut rig, "a", "paid"), Reader::push(&mut rig, "b", "sent"));
    rig.send(&["1#sent", "2#paid"]);
    new.read(&mut rig);
    leave(&mut rig, "b");
    for seconds in (0..=120).step_by(5) {
        new.read(&mut rig);
        assert_eq!(group_offset(&mut rig), if seconds < 120 { 0 } else { 2 });
        heartbeat(&mut rig, "a", Style::Push, &[("t", "paid")]).unwrap();
        rig.pass(5000);
    }
}

#[test]
fn filters_that_return_one_by_one_after_a_long_stop_miss_nothing() {
    let mut rig = Rig::new(1);
    let (mut paid, _) = (Reader::push(&mut rig, "a", "paid"), Reader::push(&mut rig, "b", "sent"));
    paid.read(&mut rig);
    leave(&mut rig, "b");
    paid.read(&mut rig);
    leave(&mut rig, "a");
    rig.send(&["1#sent", "2#paid"]);
    rig.pass(600_000);
    assert_eq!(Reader::push(&mut rig, "a", "paid").read(&mut rig), ["2#paid"]);
    assert_eq!(Reader::push(&mut rig, "b", "sent").read(&mut rig), ["1#sent"]);
}

#[test]
fn what_one_filter_has_committed_is_given_to_no_other_and_is_not_reported_unread() {
    let mut rig = Rig::new(1);
    let (mut new, _) = (Reader::push(&mut rig, "a", "x||y"), Reader::push(&mut rig, "b", "x||z"));
    new.read(&mut rig);
    leave(&mut rig, "b");
    rig.send(&["1#x", "2#z", "3#y"]);
    assert_eq!(new.read(&mut rig), ["1#x", "3#y"]);
    leave(&mut rig, "a");
    let fates = ["1#x", "2#z"].map(|body| rig.trace(body).pop().unwrap().fates.remove(0).1);
    assert_eq!(fates, [Fate::Passed, Fate::Unread { ahead: 1 }]);
    let count = GroupRequest::CountReset(vec![Slot { queue: 0, offset: 3 }]);
    let Ok(Reply::ResetCounts(counts)) = rig.call(to_group("g", count)) else { panic!() };
    assert_eq!(counts.dropped, 0);
    assert_eq!(Reader::push(&mut rig, "c", "x||y||z").read(&mut rig), ["2#z"]);
}

#[test]
fn a_deploy_that_adds_a_topic_or_a_tag_repeats_nothing() {
    for wider in [&[("t", "paid"), ("u", "*")][..], &[("t", "paid || sent")]] {
        let mut rig = Rig::new(1);
        let mut old = Reader::push(&mut rig, "old", "paid");
        let mut new = Reader::join(&mut rig, "new", Style::Push, wider);
        let mut got = Vec::new();
        for body in ["1#paid", "2#paid", "3#paid"] {
            rig.send(&[body]);
            got.extend(new.read(&mut rig));
            got.extend(old.read(&mut rig));
        }
        leave(&mut rig, "new");
        rig.send(&["4#paid"]);
        got.extend(old.read(&mut rig));
        assert_eq!(got, ["1#paid", "2#paid", "3#paid", "4#paid"]);
    }
}

#[test]
fn a_subgroup_that_stops_reading_leaves_the_queue_to_another() {
    let mut rig = Rig::new(1);
    let mut old = Reader::push(&mut rig, "old", "*");
    let mut new = Reader::join(&mut rig, "new", Style::Push, &[("t", "*"), ("u", "*")]);
    rig.send(&["x"]);
    assert_eq!(old.bodies(&mut rig), ["x"]);
    assert_eq!(new.read(&mut rig), NOTHING);
    rig.pass(10_000);
    assert_eq!(new.read(&mut rig), ["x"]);
}

#[test]
fn a_member_that_changes_its_filter_does_not_carry_its_offset_over() {
    let mut rig = Rig::new(1);
    let (mut one, _) = (Reader::push(&mut rig, "a", "paid"), Reader::push(&mut rig, "b", "sent"));
    rig.send(&["1#sent", "2#paid"]);
    one.read(&mut rig);
    heartbeat(&mut rig, "a", Style::Push, &[("t", "sent")]).unwrap();
    assert!(one.commit(&mut rig, 2) && one.pull(&mut rig).is_moved);
    one.take_queue(&mut rig);
    assert_eq!(one.read(&mut rig), ["1#sent"]);
}

#[test]
fn a_retry_goes_once_to_a_member_that_wants_it() {
    let mut rig = Rig::new(1);
    let mut readers = [Reader::push(&mut rig, "a", "paid"), Reader::push(&mut rig, "b", "sent")];
    rig.send(&["1#paid", "2#sent", "3#paid"]);
    readers.iter_mut().for_each(|reader| _ = reader.read(&mut rig));
    for spot in [readers[0].spots[0], readers[1].spots[0], readers[0].spots[1]] {
        send_back(&mut rig, spot);
        rig.pass(1000);
    }
    let mut readers = ["a", "b"].map(|id| (Reader::of(&mut rig, id, RETRIES, false), Vec::new()));
    for _ in 0..3 {
        readers.iter_mut().for_each(|(reader, got)| got.extend(reader.read(&mut rig)));
    }
    assert_eq!(readers.map(|it| it.1.join(" ")), ["1#paid 3#paid", "2#sent"]);
}

#[test]
fn a_queue_has_one_owner_for_each_filter() {
    let mut rig = Rig::new(1);
    for (id, filters) in
        [("a", &[("t", "paid")][..]), ("b", &[("t", "sent")]), ("c", &[("t", "paid"), ("u", "*")])]
    {
        heartbeat(&mut rig, id, Style::Push, filters).unwrap();
    }
    assert_eq!(["a", "b", "c"].map(|id| locks(&mut rig, id)), [true, true, false]);
    rig.take_snapshot();
    rig.fail_over();
    heartbeat(&mut rig, "b", Style::Push, &[("t", "paid")]).unwrap();
    assert_ne!(locks(&mut rig, "a"), locks(&mut rig, "b"));
}

#[test]
fn one_subscription_too_many_is_refused() {
    let mut rig = Rig::new(1);
    let mut join =
        |tag: usize| heartbeat(&mut rig, &tag.to_string(), Style::Push, &[("t", &tag.to_string())]);
    assert!((0..32).all(|tag| join(tag).is_ok()));
    assert_eq!(join(32), Err(Refusal::TooManySubscriptions(32)));
}

#[test]
fn a_filter_that_has_gone_stalls_no_queue() {
    let mut rig = Rig::new(1);
    let (mut new, _) = (Reader::push(&mut rig, "a", "paid"), Reader::push(&mut rig, "b", "sent"));
    rig.send(&["1#paid"]);
    new.read(&mut rig);
    leave(&mut rig, "b");
    rig.pass(20_000);
    assert_eq!(rig.report("g").stalled_queues, 0);
}
