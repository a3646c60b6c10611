//! Half messages and delayed ones: whether each became visible, and when.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::{Stored, Violation};
use crate::{Answer, Decision, Event, History, Payload};

pub(super) fn check(history: &History, stored: &Stored, violations: &mut Vec<Violation>) {
    // A message may be checked back, or delivered, before its send is answered.
    let mut fates = BTreeMap::<&Payload, Fate>::new();
    for event in &history.events {
        let Event::Withheld { payload, due, answer } = event else { continue };
        let fate = fates.entry(payload).or_default();
        fate.due = *due;
        fate.was_stored |= *answer == Answer::Accepted;
        if let Answer::Refused(reason) | Answer::Failed(reason) | Answer::Unknown(reason) = answer {
            let reason = format!("send of {}: {reason}", payload.id);
            violations.push(Violation::RequestFailed { reason });
        }
    }
    for event in &history.events {
        if let Event::Deciding { payload, .. }
        | Event::Decided { payload, .. }
        | Event::Delivered { payload, .. } = event
            && let Some(fate) = fates.get_mut(payload)
        {
            violations.extend(fate.follow(&payload.id, event));
        }
    }
    for (payload, fate) in fates {
        violations.extend(fate.judge(&payload.id, stored.contains_key(payload)));
    }
}

#[derive(Default)]
struct Fate {
    due: Option<SystemTime>,
    was_stored: bool,
    commits: Tally,
    /// Rollbacks or recalls.
    withdrawals: Tally,
    was_delivered_too_soon: bool,
}

#[derive(Default)]
struct Tally {
    /// Those that have begun, and are not known to have had no effect.
    possible: usize,
    accepted: bool,
}

impl Fate {
    fn follow(&mut self, id: &str, event: &Event) -> Option<Violation> {
        match event {
            Event::Deciding { decision, .. } => self.sides(*decision).0.possible += 1,
            Event::Decided { decision, answer, at, .. } => {
                return self.decided(id, *decision, answer, *at);
            }
            Event::Delivered { visible_at, .. } => {
                self.was_delivered_too_soon |=
                    self.due.map_or(self.commits.possible == 0, |due| *visible_at < due);
            }
            _ => {}
        }
        None
    }

    fn decided(
        &mut self,
        id: &str,
        decision: Decision,
        answer: &Answer,
        at: SystemTime,
    ) -> Option<Violation> {
        let may_have_fired = self.due.is_some_and(|due| due <= at);
        let (own, contrary) = self.sides(decision);
        own.possible -= usize::from(!answer.may_have_taken_effect());
        match answer {
            Answer::Accepted => {
                own.accepted = true;
                None
            }
            Answer::Refused(_) if !own.accepted && (may_have_fired || contrary.possible > 0) => {
                None
            }
            Answer::Refused(reason) => {
                Some(Violation::RefusedWithoutCause { id: id.into(), reason: reason.clone() })
            }
            Answer::Failed(reason) | Answer::Unknown(reason) => {
                Some(Violation::RequestFailed { reason: format!("{decision:?} of {id}: {reason}") })
            }
        }
    }

    /// The decision's own tally, and the contrary one.
    fn sides(&mut self, decision: Decision) -> (&mut Tally, &mut Tally) {
        match decision {
            Decision::Commit => (&mut self.commits, &mut self.withdrawals),
            Decision::Rollback | Decision::Recall => (&mut self.withdrawals, &mut self.commits),
        }
    }

    fn judge(&self, id: &str, is_visible: bool) -> Option<Violation> {
        let Self { commits, withdrawals, .. } = self;
        let (id, is_timer) = (id.to_owned(), self.due.is_some());
        let may_appear = is_timer || commits.possible > 0;
        let must_appear =
            commits.accepted || (self.was_stored && may_appear && withdrawals.possible == 0);
        if commits.accepted && withdrawals.accepted {
            Some(Violation::DecidedTwice { id })
        } else if is_visible && withdrawals.accepted {
            Some(Violation::VisibleThoughWithdrawn { id })
        } else if self.was_delivered_too_soon && is_timer {
            Some(Violation::FiredEarly { id })
        } else if self.was_delivered_too_soon || (is_visible && !may_appear) {
            Some(Violation::VisibleWithoutCommit { id })
        } else {
            (must_appear && !is_visible).then_some(Violation::Lost { id })
        }
    }
}
