//! A queue's lock has one owner, for a true minute.

use std::collections::BTreeMap;

use gimbal_store::record::{ClientKey, CrewChange};

use super::Deed;
use super::archive::{BATCH_MS, Moment};
use crate::simulation::World;

const LOCK_MS: u64 = 60_000;

/// Each queue's grants, and with no client its releases.
#[derive(Default)]
pub struct Locks(BTreeMap<u16, Vec<(Option<ClientKey>, Moment)>>);

impl World {
    pub(super) fn judge_lock(&mut self, change: CrewChange, at: Moment) {
        let (client, queues) = match change {
            CrewChange::Locked(client, queues) => (Some(client), queues),
            CrewChange::UnlockedBy(_, queues) => (None, queues),
            _ => return,
        };
        for queue in queues.into_iter().map(|it| it.queue) {
            let history = self.audit.locks.0.entry(queue).or_default();
            let (owner, since) = history.last().copied().unwrap_or_default();
            history.push((client, at));
            let Some(client) = client else {
                self.judge_deed(Deed::Unlock(owner.expect("it was locked"), queue), at);
                continue;
            };
            self.judge_deed(Deed::Lock(client, queue), at);
            let held_ms = at.true_ms - since.true_ms;
            assert!(
                owner.is_none_or(|owner| owner == client || held_ms >= LOCK_MS),
                "queue {queue}'s lock went to a second consumer after {held_ms} ms"
            );
        }
    }

    /// A grant is in the log, and a refusal means that another's lock was live.
    pub(super) fn check_lock_answers(&self) -> Result<(), String> {
        for answer in &self.application.lockers.answers {
            let history = self.audit.locks.0.get(&answer.queue).map_or(&[][..], Vec::as_slice);
            let before = history.partition_point(|(_, at)| at.true_ms < answer.asked_ms);
            let until = history.partition_point(|(_, at)| at.true_ms <= answer.answered_ms);
            let is_founded = if answer.is_granted {
                history[before..until].iter().any(|(owner, _)| *owner == Some(answer.client))
            } else {
                // What had surely been served when it asked.
                let asked_ms = self.audit.archive.served_by(answer.answered_ms);
                let asked_ms = asked_ms.saturating_sub(answer.answered_ms - answer.asked_ms);
                history[before.saturating_sub(1)..until].iter().any(|(owner, at)| {
                    owner.is_some_and(|it| it != answer.client)
                        && asked_ms <= at.served_ms + LOCK_MS + BATCH_MS
                })
            };
            require!(is_founded, "the log gives no reason for {answer:?}");
        }
        Ok(())
    }
}
