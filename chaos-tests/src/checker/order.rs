//! Order within a message group.

use std::collections::{BTreeMap, BTreeSet};

use super::{Stored, Violation};
use crate::{Event, History, Payload, Place};

pub(super) fn check(history: &History, stored: &Stored, violations: &mut Vec<Violation>) {
    check_pipelines(history, stored, violations);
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

/// A send that fails takes the later ones of its key with it.
fn check_pipelines(history: &History, stored: &Stored, violations: &mut Vec<Violation>) {
    for event in &history.events {
        let Event::Pipelined { payloads } = event else { continue };
        for pair in payloads.windows(2) {
            if !stored.contains_key(&pair[0]) && stored.contains_key(&pair[1]) {
                violations.push(Violation::StoredPastFailure { id: pair[1].id.clone() });
            }
        }
    }
}

/// Returns the place of the message that each must wait for.
fn check_places<'a>(
    history: &'a History,
    stored: &Stored,
    violations: &mut Vec<Violation>,
) -> BTreeMap<&'a Payload, Place> {
    // A send that got no answer may be passed by one from another client, but not by its own.
    let mut ordered = BTreeSet::new();
    for event in &history.events {
        match event {
            Event::Sent { payload, outcome } => ordered.extend(outcome.receipt().map(|_| payload)),
            Event::Pipelined { payloads } => ordered.extend(payloads),
            _ => {}
        }
    }
    let (mut newest, mut predecessors) = (BTreeMap::new(), BTreeMap::new());
    for event in &history.events {
        let Event::Keyed { payload, key } = event else { continue };
        let Some(&place) = stored.get(payload).filter(|_| ordered.contains(payload)) else {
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
