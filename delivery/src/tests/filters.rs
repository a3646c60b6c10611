use gimbal_store::record::FilterText;

use super::rig::*;
use crate::*;

const TIMED: Hold = Hold::Timed(1000);

#[test]
fn what_no_member_wants_is_skipped_however_much_there_is() {
    let mut rig = Rig::new(2);
    rig.send(&(0..20_000).map(|number| format!("{number}#c")).collect::<Vec<_>>());
    rig.send(&["1#a", "2#b", "3"]);
    assert_eq!(bodies(&rig.receive_as(&member("one", tags("a || b")), TIMED)), ["1#a", "2#b"]);
    assert!(rig.receive_as(&member("one", FilterText::All), TIMED).is_empty());
}

#[test]
fn an_sql_filter_reads_the_properties_even_from_a_cold_log() {
    let mut rig = Rig::new(1);
    rig.chill(1);
    rig.send(&["x", "y", "yy#a", "z"]);
    let reader = member("one", FilterText::Sql("body STARTSWITH 'y' AND TAGS IS NULL".into()));
    assert_eq!(bodies(&rig.receive_as(&reader, TIMED)), ["y"]);
    assert!(rig.receive_as(&reader, TIMED).is_empty());
}

#[test]
fn members_that_disagree_each_get_their_own_in_order() {
    let mut rig = Rig::new(1);
    let (old, new) = (member("old", tags("a")), member("new", tags("b")));
    rig.call(to_group("g", GroupRequest::Subscribe(new.clone()))).unwrap();
    rig.send(&["1#a", "2#b", "3#c", "k/1#b", "k/2#a"]);
    rig.fail_over();
    assert_eq!(bodies(&rig.receive_as(&old, TIMED)), ["1#a"]);
    let report = rig.report("g");
    assert_eq!((report.members.len(), report.set_aside, report.backlog), (2, 2, 1));
    assert_eq!(rig.state.summary(rig.now).filter_mismatches, 1);

    let waiting = Receive { member: old, wait_ms: 500, ..rig.poll(9) };
    let waiting = rig.start(to_group("g", GroupRequest::Receive(waiting)));
    let got = rig.receive_as(&new, TIMED);
    assert_eq!((bodies(&got), got[0].attempt), (vec!["2#b", "k/1#b"], 1));
    rig.ack("g", got[1].handle);
    let reply = rig.answer(waiting).unwrap().unwrap();
    assert_eq!(bodies(&rig.read(reply)), ["k/2#a"]);
}

#[test]
fn what_was_kept_for_a_member_that_left_goes_to_whoever_wants_it() {
    let mut rig = Rig::new(1);
    let (gone, stays) = (member("gone", tags("b || c")), member("stays", tags("a")));
    rig.call(to_group("g", GroupRequest::Subscribe(gone))).unwrap();
    rig.send(&["1#c", "k/1#b", "k/2#a"]);
    assert!(rig.receive_as(&stays, TIMED).is_empty());
    let heir = member("heir", tags("c"));
    rig.call(to_group("g", GroupRequest::Subscribe(heir.clone()))).unwrap();
    rig.sign("gone", Sign::Closed);
    assert_eq!(bodies(&rig.receive_as(&stays, TIMED)), ["k/2#a"]);
    assert_eq!(bodies(&rig.receive_as(&heir, TIMED)), ["1#c"]);
}

#[test]
fn a_member_that_unsubscribes_holds_up_no_key_unless_it_still_polls() {
    let mut rig = Rig::new(1);
    let (gone, stays) = (member("gone", tags("b")), member("stays", tags("a")));
    let unsubscribe = |rig: &mut Rig, except: &[&str]| {
        let except = except.iter().map(|topic| topic.to_string()).collect();
        let request = Request::Unsubscribe { group: "g".into(), client: mark("gone"), except };
        rig.call(request).unwrap();
        rig.report("g").members.iter().any(|(id, _)| id == "gone")
    };
    let waiting = Receive { member: gone, wait_ms: 500, ..rig.poll(9) };
    rig.start(to_group("g", GroupRequest::Receive(waiting)));
    assert!(unsubscribe(&mut rig, &[]), "its receive waits");
    rig.fail_over();
    rig.send(&["k/1#b", "k/2#a"]);
    assert!(unsubscribe(&mut rig, &["t"]), "it lists the topic");
    assert!(rig.receive_as(&stays, TIMED).is_empty());
    assert!(!unsubscribe(&mut rig, &["other"]));
    assert_eq!(bodies(&rig.receive_as(&stays, TIMED)), ["k/2#a"]);
}

#[test]
fn a_malformed_filter_changes_no_member() {
    let mut rig = Rig::new(1);
    rig.receive_as(&member("one", tags("a")), TIMED);
    let refused = rig
        .call(to_group("g", GroupRequest::Subscribe(member("one", FilterText::Sql("a =".into())))));
    assert!(matches!(refused, Err(Refusal::IllegalFilter(_))));
    assert_eq!(rig.report("g").members, [("one".into(), tags("a"))]);
}
