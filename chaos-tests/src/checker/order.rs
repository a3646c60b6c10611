//! Order within a message group.

use std::collections::{BTreeMap, BTreeSet};

use super::{Stored, Violation};
use crate::{Event, History, Payload, Place};

pub(super) fn check(history: &History, stored: &Stored, violations: &mut Vec<Violation>) {
    let predecessors = check_places(history, stored, violations);
    let mut acknowledged = BTreeSet::new();
    for event in &history.events {
        match event {
            Event::Acking { group, place } => _ = acknowledged.insert((group, place)),
            Event::Delivered { group, payload, .. } => {
                let before = predecessors.get(payload);
                if before.is_some_and(|before| !acknowledged.contains(&(group, before))) {
                    let (group, id) = (group.clone(), payload.id.clone());
                    violations.push(Violation::Overtook { group, id });
                }
            }
            _ => {}
        }
    }
}

/// Returns the place of the message that each must wait for.
fn check_places<'a>(
    history: &'a History,
    stored: &Stored,
    violations: &mut Vec<Violation>,
) -> BTreeMap<&'a Payload, Place> {
    // A send that got no answer may be stored at any later time, so it has no place in the order.
    let answered = history.events.iter().filter_map(|event| match event {
        Event::Sent { payload, outcome } => outcome.receipt().map(|_| payload),
        _ => None,
    });
    let answered: BTreeSet<_> = answered.collect();
    let (mut newest, mut predecessors) = (BTreeMap::new(), BTreeMap::new());
    for event in &history.events {
        let Event::Keyed { payload, key } = event else { continue };
        let Some(&place) = stored.get(payload).filter(|_| answered.contains(payload)) else {
            continue;
        };
        if let Some(before) = newest.insert(key, place) {
            predecessors.insert(payload, before);
            if before.queue != place.queue || before.offset > place.offset {
                violations.push(Violation::StoredOutOfOrder { id: payload.id.clone() });
            }
        }
    }
    predecessors
}
