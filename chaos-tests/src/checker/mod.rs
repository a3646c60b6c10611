//! Judges a history against what the topic holds in the end.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Event, History, Outcome, Payload, Place};

mod order;
pub(crate) mod replicas;
#[cfg(test)]
mod tests;
mod withheld;

/// A broken promise. Messages go by their ids.
#[derive(Debug, PartialEq, Eq)]
pub enum Violation {
    /// A send was answered, and its message is gone.
    Lost {
        id: String,
    },
    StoredTwice {
        id: String,
        places: [Place; 2],
    },
    /// Nobody sent this id with this body.
    NeverSent {
        id: String,
    },
    /// Every send of it was answered "not stored".
    StoredThoughRefused {
        id: String,
    },
    WrongReceipt {
        id: String,
        receipt: Place,
        found: Place,
    },
    OffsetUsedTwice {
        place: Place,
    },
    OffsetSkipped {
        place: Place,
    },
    /// A consumer got a message that the topic does not hold in that place.
    DeliveredThenGone {
        group: String,
        id: String,
        place: Place,
    },
    AckedThenReturned {
        group: String,
        id: String,
    },
    NeverDelivered {
        group: String,
        id: String,
    },
    HandleRefused {
        group: String,
        place: Place,
        reason: String,
    },
    /// It is not behind the message of its key that was sent before it.
    StoredOutOfOrder {
        id: String,
    },
    /// It is stored, and the send of its key that was in flight ahead of it is not.
    StoredPastFailure {
        id: String,
    },
    /// It was delivered before the group acknowledged the previous message of its key.
    Overtook {
        group: String,
        id: String,
    },
    /// Both a commit and a rollback were accepted.
    DecidedTwice {
        id: String,
    },
    /// A half message was published, or delivered, and no commit can have caused that.
    VisibleWithoutCommit {
        id: String,
    },
    /// A rollback or a recall was accepted, and the message was published.
    VisibleThoughWithdrawn {
        id: String,
    },
    /// A decision that contradicted none was refused, or a recall before the due time.
    RefusedWithoutCause {
        id: String,
        reason: String,
    },
    FiredEarly {
        id: String,
    },
    /// Two replicas hold different bytes, though traffic has stopped.
    LogsDiffer {
        difference: String,
    },
    /// The broker has folded another state from the log than its master.
    StateDiffered {
        broker: String,
    },
    /// The only violation that an outage excuses.
    RequestFailed {
        reason: String,
    },
}

/// `audit` is all that a new group reads from the topic's start. Each of `groups` must have read
/// the topic to its end. Before the audit, every timer must have been due and every transaction
/// must have ended.
pub fn check(history: &History, audit: &[(Place, Payload)], groups: &[&str]) -> Vec<Violation> {
    let mut violations = Vec::new();
    let stored = check_topic(audit, &mut violations);
    check_sends(history, &stored, &mut violations);
    check_deliveries(history, &stored, groups, &mut violations);
    order::check(history, &stored, &mut violations);
    withheld::check(history, &stored, &mut violations);
    violations
}

type Stored<'a> = BTreeMap<&'a Payload, Place>;

fn check_topic<'a>(audit: &'a [(Place, Payload)], violations: &mut Vec<Violation>) -> Stored<'a> {
    let mut stored = Stored::new();
    let mut places = BTreeSet::new();
    for (place, payload) in audit {
        if !places.insert(*place) {
            violations.push(Violation::OffsetUsedTwice { place: *place });
        }
        let first = *stored.entry(payload).or_insert(*place);
        if first != *place {
            let id = payload.id.clone();
            violations.push(Violation::StoredTwice { id, places: [first, *place] });
        }
    }
    for place in places.iter().filter(|place| place.offset > 0) {
        let before = Place { offset: place.offset - 1, ..*place };
        if !places.contains(&before) {
            violations.push(Violation::OffsetSkipped { place: before });
        }
    }
    stored
}

fn check_sends(history: &History, stored: &Stored, violations: &mut Vec<Violation>) {
    let mut always_refused = BTreeMap::new();
    for event in &history.events {
        if let Event::Withheld { payload, answer, .. } = event {
            *always_refused.entry(payload).or_insert(true) &= !answer.may_have_taken_effect();
        }
        let Event::Sent { payload, outcome } = event else { continue };
        *always_refused.entry(payload).or_insert(true) &= matches!(outcome, Outcome::NotStored(_));
        let id = payload.id.clone();
        match (outcome, stored.get(payload)) {
            (Outcome::Stored(_), None) => violations.push(Violation::Lost { id }),
            (Outcome::StoredAtRisk(_), None) => {}
            (&Outcome::Stored(receipt) | &Outcome::StoredAtRisk(receipt), Some(&found)) => {
                if receipt != found {
                    violations.push(Violation::WrongReceipt { id, receipt, found });
                }
            }
            (Outcome::NotStored(reason) | Outcome::Unknown(reason), _) => {
                let reason = format!("send of {id}: {reason}");
                violations.push(Violation::RequestFailed { reason });
            }
        }
    }
    for payload in stored.keys() {
        let id = payload.id.clone();
        match always_refused.get(payload) {
            None => violations.push(Violation::NeverSent { id }),
            Some(true) => violations.push(Violation::StoredThoughRefused { id }),
            Some(false) => {}
        }
    }
}

fn check_deliveries(
    history: &History,
    stored: &Stored,
    groups: &[&str],
    violations: &mut Vec<Violation>,
) {
    let mut delivered = BTreeSet::new();
    let mut acked_at = BTreeMap::new();
    for (now, event) in history.events.iter().enumerate() {
        match event {
            Event::Delivered { group, payload, place, asked_at, .. } => {
                delivered.insert((group.as_str(), payload));
                if stored.get(payload) != Some(place) {
                    let (group, id) = (group.clone(), payload.id.clone());
                    violations.push(Violation::DeliveredThenGone { group, id, place: *place });
                }
                // A receive that overlaps the acknowledgement may have been served before it.
                if acked_at.get(&(group, place)).is_some_and(|acked_at| acked_at < asked_at) {
                    let (group, id) = (group.clone(), payload.id.clone());
                    violations.push(Violation::AckedThenReturned { group, id });
                }
            }
            Event::Acked { group, place } => {
                acked_at.entry((group, place)).or_insert(now);
            }
            Event::CallFailed { reason } => {
                violations.push(Violation::RequestFailed { reason: reason.clone() });
            }
            Event::HandleRefused { group, place, reason } => {
                let (group, reason) = (group.clone(), reason.clone());
                violations.push(Violation::HandleRefused { group, place: *place, reason });
            }
            _ => {}
        }
    }
    for group in groups {
        for payload in stored.keys().filter(|payload| !delivered.contains(&(*group, **payload))) {
            let (group, id) = (group.to_string(), payload.id.clone());
            violations.push(Violation::NeverDelivered { group, id });
        }
    }
}
