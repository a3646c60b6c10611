use gimbal_store::record::{QueueId, Record};
use gimbal_store::{Cold, Entries, Logged, Seek};

use crate::{Answer, CallerId, Refusal, Release, Reply, State};

/// The master's log, in memory: no call waits for a disk. What is appended can be read at once.
pub trait Journal {
    fn append(&mut self, record: &Record, content: &[u8], now_ms: u64) -> Logged;
    /// Some of a queue's entries from `offset` on; none only at the queue's end.
    fn entries(&self, queue: QueueId, offset: u64) -> Result<Entries<'_>, Cold>;
    /// The offset of a queue's first message at or after `target`.
    fn seek(&self, queue: QueueId, target: Seek) -> Result<u64, Cold>;
}

/// All that a decision may use.
pub struct Turn<'a> {
    pub state: &'a mut State,
    pub journal: &'a mut dyn Journal,
    /// Unix time on the master's clock.
    pub now_ms: u64,
    pub answers: &'a mut Vec<Answer>,
}

impl Turn<'_> {
    /// The only way in which a decision changes the state.
    pub(crate) fn log(&mut self, record: Record, content: &[u8]) {
        let logged = self.journal.append(&record, content, self.now_ms);
        self.state.apply(record, logged);
    }

    pub(crate) fn answer(&mut self, caller: CallerId, result: Result<Reply, Refusal>) {
        self.answers.push(Answer { caller, result, release: Release::Committed });
    }
}
