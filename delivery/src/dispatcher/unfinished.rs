//! Requests that take more than one round: they wait for the disk, or are too large for one.

use std::any::Any;
use std::collections::BTreeMap;

use super::agenda::Agenda;
use super::wait_lists::WaitLists;
use crate::{CallerId, Lifetime, Request};

pub(super) const MAX_UNFINISHED: usize = 100_000;

#[derive(Default)]
pub(super) struct Unfinished {
    /// One that no later request may overtake.
    pub blocking: Option<(CallerId, Task)>,
    pub tasks: BTreeMap<CallerId, Task>,
    pub agenda: Agenda<CallerId>,
    /// Those that only report, which go on while the disk is full.
    pub looks: Agenda<CallerId>,
    pub wait_lists: WaitLists,
}

impl Unfinished {
    /// Wakes the next one in its wait list, if it is in any.
    pub fn stop_waiting(&mut self, caller: CallerId) {
        if let Some(next) = self.wait_lists.leave(caller) {
            self.agenda_of(next).push(next);
        }
    }

    pub fn agenda_of(&mut self, caller: CallerId) -> &mut Agenda<CallerId> {
        let is_look = self.tasks.get(&caller).is_some_and(|task| task.request.is_look());
        if is_look { &mut self.looks } else { &mut self.agenda }
    }

    pub fn warmed(&mut self) {
        self.agenda.warmed();
        self.looks.warmed();
    }
}

pub(super) struct Task {
    pub request: Request,
    pub lifetime: Lifetime,
    pub progress: Progress,
}

/// How far a request has got, in a type of its own choosing.
#[derive(Default)]
pub(super) struct Progress(Option<Box<dyn Any + Send>>);

impl Progress {
    pub fn get<T: Any + Send + Default>(&mut self) -> &mut T {
        let progress = self.0.get_or_insert_with(|| Box::new(T::default()));
        progress.downcast_mut().expect("a request keeps to one type")
    }
}
