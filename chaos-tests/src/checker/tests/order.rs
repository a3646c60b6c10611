use super::*;

const IN_ORDER: [(u64, &str); 2] = [(0, "a"), (1, "b")];

fn keyed(id: &str, key: &str) -> Event {
    Event::Keyed { payload: payload(id), key: key.into() }
}

fn acking(group: &str, offset: u64) -> Event {
    Event::Acking { group: group.into(), place: at(offset) }
}

fn after_sending_two(second_key: &str, events: &[Event]) -> Vec<Violation> {
    let sends = [keyed("a", "k"), stored("a", 0), keyed("b", second_key), stored("b", 1)];
    judge(&[&sends, events].concat(), &IN_ORDER)
}

#[test]
fn sees_a_message_overtake_its_own_key_but_not_another() {
    let overtook = [Violation::Overtook { group: "g".into(), id: "b".into() }];
    let (a, b) = (delivered("g", "a", 0, 0), delivered("g", "b", 1, 0));
    assert_eq!(after_sending_two("k", &[a.clone(), acking("g", 0), b.clone()]), []);
    assert_eq!(after_sending_two("k", &[a.clone(), b.clone(), acking("g", 0)]), overtook);
    assert_eq!(after_sending_two("k", &[acking("h", 0), b.clone()]), overtook);
    assert_eq!(after_sending_two("other", &[b, a]), []);
}

#[test]
fn sees_a_key_stored_backwards_unless_the_first_send_was_in_doubt() {
    let events = |first| [keyed("a", "k"), first, keyed("b", "k"), stored("b", 0)];
    let backwards = [(0, "b"), (1, "a")];
    assert_eq!(
        judge(&events(stored("a", 1)), &backwards),
        [Violation::StoredOutOfOrder { id: "b".into() }]
    );
    let in_doubt = sent("a", Outcome::Unknown("down".into()));
    assert_eq!(judge(&events(in_doubt), &backwards), [failed_send()]);
}

#[test]
fn sees_a_key_spread_over_two_queues() {
    let elsewhere = Place { queue: 1, offset: 0 };
    let events = vec![
        keyed("a", "k"),
        stored("a", 0),
        keyed("b", "k"),
        sent("b", Outcome::Stored(elsewhere)),
    ];
    assert_eq!(
        check(&History { events }, &[(at(0), payload("a")), (elsewhere, payload("b"))], &[]),
        [Violation::StoredOutOfOrder { id: "b".into() }]
    );
}

#[test]
fn sees_a_pipelined_send_pass_one_that_failed_or_was_in_doubt() {
    let events = [
        keyed("a", "k"),
        keyed("b", "k"),
        Event::Pipelined { payloads: vec![payload("a"), payload("b")] },
        sent("a", Outcome::Unknown("down".into())),
        stored("b", 0),
    ];
    assert_eq!(
        judge(&events, &[(0, "b")]),
        [failed_send(), Violation::StoredPastFailure { id: "b".into() }]
    );
    assert_eq!(
        judge(&events, &[(0, "b"), (1, "a")]),
        [failed_send(), Violation::StoredOutOfOrder { id: "b".into() }]
    );
}
