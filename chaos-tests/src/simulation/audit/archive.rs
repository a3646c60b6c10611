//! Reads what is committed straight from the logs before it expires, and knows when each record was
//! really decided, whatever the brokers' clocks said.

use std::collections::{BTreeMap, VecDeque};

use gimbal_store::record::Record;
use gimbal_store::{Epoch, Position, Store, StoredRecord};

use crate::simulation::application::{Number, number_in};

/// A batch has one time, and takes records for this long.
pub const BATCH_MS: u64 = 50;

/// When a record was decided.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub true_ms: u64,
    /// The true time less the failovers, and less the pauses of a master's machine.
    pub served_ms: u64,
    /// A new master goes on from the time of the last batch, so that batch is part of the failover.
    /// This much of it has been counted as served, and is still to be made up for.
    pub unserved_ms: u64,
}

pub struct Entry {
    pub record: Record,
    /// Of the message that it carries.
    pub number: Option<Number>,
    pub at: Moment,
}

/// A master's round that made its log end here.
#[derive(Clone, Copy)]
struct Round {
    end: Position,
    true_ms: u64,
    steady_ms: u64,
}

#[derive(Default)]
pub struct Archive {
    end: Position,
    rounds: BTreeMap<Epoch, VecDeque<Round>>,
    last_round: Option<(Epoch, Round)>,
    timeline: Vec<Moment>,
    last: Moment,
}

impl Archive {
    pub fn note_round(&mut self, epoch: Epoch, end: Position, true_ms: u64, steady_ms: u64) {
        let rounds = self.rounds.entry(epoch).or_default();
        if rounds.back().is_none_or(|last| last.end < end) {
            rounds.push_back(Round { end, true_ms, steady_ms });
        }
    }

    /// What is new. A damaged batch is left for another replica to give.
    pub fn read(&mut self, store: &Store) -> Vec<Entry> {
        let mut entries = Vec::new();
        while (store.start()..store.committed()).contains(&self.end)
            && let Ok(batch) = store.batch(self.end)
        {
            for (record, logged) in batch.records().map(|item| item.expect("the batch is sound")) {
                let number = record.message_topic().map(|_| {
                    let stored = StoredRecord::parse(&store.record(logged.at));
                    number_in(&stored.expect("the batch is sound").content)
                });
                let at = self.moment_of(batch.epoch(), logged.at.position);
                entries.push(Entry { record, number, at });
            }
            self.end = batch.end();
        }
        entries
    }

    fn moment_of(&mut self, epoch: Epoch, position: Position) -> Moment {
        let last = self.last;
        // A master that ended in its first round has written only its opening.
        let Some(rounds) = self.rounds.get_mut(&epoch) else { return last };
        while rounds.pop_front_if(|round| round.end <= position).is_some() {}
        let round = *rounds.front().expect("every record is written in some round");
        let (passed_ms, lost_ms) = match self.last_round.replace((epoch, round)) {
            Some((earlier, before)) if earlier == epoch => (round.steady_ms - before.steady_ms, 0),
            _ => (0, BATCH_MS),
        };
        let moment = Moment {
            true_ms: round.true_ms,
            served_ms: last.served_ms + passed_ms.saturating_sub(last.unserved_ms),
            unserved_ms: last.unserved_ms.saturating_sub(passed_ms) + lost_ms,
        };
        self.last = moment;
        if moment.true_ms > last.true_ms {
            self.timeline.push(moment);
        }
        moment
    }

    /// No less than had been served by this true time.
    pub fn served_by(&self, true_ms: u64) -> u64 {
        let next = self.timeline.partition_point(|it| it.true_ms <= true_ms);
        let before = next.checked_sub(1).map_or(Moment::default(), |index| self.timeline[index]);
        let at_most = before.served_ms + (true_ms - before.true_ms);
        self.timeline.get(next).map_or(at_most, |after| at_most.min(after.served_ms))
    }
}
