//! What was ever committed, read straight from the logs before it expires.

use std::collections::BTreeSet;

use gimbal_store::record::{Cause, Record, Ticket};
use gimbal_store::{Position, Store, StoredRecord};

use super::application::{Number, Seen};

#[derive(Default)]
pub(super) struct Archive {
    end: Position,
    pub published: Vec<Seen>,
    /// In the order in which they became dead letters.
    pub dead_letters: Vec<Number>,
    pub carried: BTreeSet<Ticket>,
}

impl Archive {
    /// A damaged batch is left for another replica to give.
    pub fn copy_from(&mut self, store: &Store) {
        while (store.start()..store.committed()).contains(&self.end)
            && let Ok(batch) = store.batch(self.end)
        {
            for (record, logged) in batch.records().map(|item| item.expect("the batch is sound")) {
                let number = || {
                    let stored =
                        StoredRecord::parse(&store.record(logged.at)).expect("it is sound");
                    Number::from_le_bytes(
                        stored.content[..].try_into().expect("a body is a number"),
                    )
                };
                match record {
                    Record::Published { cause: Cause::DeadLettered(_), .. } => {
                        self.dead_letters.push(number())
                    }
                    Record::Published { slot, stored_ms, .. } => {
                        let handle = gimbal_delivery::Handle { ticket: Ticket(0), slot };
                        self.published.push(Seen { number: number(), handle, stored_ms, call: 0 });
                    }
                    Record::Carried { message, .. } => _ = self.carried.insert(message.ticket),
                    _ => {}
                }
            }
            self.end = batch.end();
        }
    }
}
