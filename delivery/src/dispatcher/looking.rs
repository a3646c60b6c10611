//! Requests that only report. They write nothing, so they go on while nothing can be decided.

use super::Dispatcher;
use crate::{DEAD_LETTER_PREFIX, Request, State, Turn, effort};

impl Dispatcher {
    /// Stands in for [`Self::serve`] while nothing may be written.
    pub fn serve_looks(&mut self, turn: &mut Turn<'_>) {
        self.catch_up(turn);
        self.resume_looks(turn);
    }

    /// Whether [`Self::serve_looks`] has something to do at once.
    pub fn has_looks_left(&self) -> bool {
        self.was_busy || !self.unfinished.looks.is_empty()
    }

    pub(super) fn resume_looks(&mut self, turn: &mut Turn<'_>) {
        turn.begin_slice();
        while !turn.is_tired()
            && let Some(caller) = self.unfinished.looks.pop()
        {
            turn.spend(effort::LOOKUP);
            if let Some(task) = self.unfinished.tasks.remove(&caller) {
                self.go_on(caller, task, turn);
            }
        }
    }
}

impl State {
    /// Whether a look may overtake a definition that waits. Otherwise it could say that what is
    /// about to be defined does not exist.
    pub fn knows_the_names_in(&self, request: &Request) -> bool {
        let is_known =
            |topic: &str| topic.starts_with(DEAD_LETTER_PREFIX) || self.topic_id(topic).is_some();
        request.topic().is_none_or(is_known)
            && request.group().is_none_or(|group| self.group_id(group).is_some())
    }
}
