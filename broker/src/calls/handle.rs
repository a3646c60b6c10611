//! Receipt handles, transaction ids and recall handles as text. Any node can read one, and one that
//! was mistyped, made up or meant for another topic, group or replica group fails its check.

use std::fmt::Write;

use gimbal_delivery::Handle;
use gimbal_store::record::{Slot, Ticket};
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Clone, Copy)]
pub(super) struct Codec {
    seed: u64,
}

impl Codec {
    pub fn for_receipts(replica_group: &str, topic: &str, group: &str) -> Self {
        let mix = |seed, name: &&str| xxh3_64_with_seed(name.as_bytes(), seed);
        Self { seed: [replica_group, topic, group].iter().fold(0, mix) }
    }

    /// For transaction ids and recall handles, which differ in their number of fields.
    pub fn for_topic(replica_group: &str, topic: &str) -> Self {
        Self::for_receipts(replica_group, topic, "")
    }

    pub fn receipt_handle(self, Handle { ticket, slot }: Handle) -> String {
        self.encode([ticket.0, slot.queue.into(), slot.offset])
    }

    pub fn read_receipt_handle(self, text: &str) -> Option<Handle> {
        let [ticket, queue, offset] = self.decode(text)?;
        Some(Handle {
            ticket: Ticket(ticket),
            slot: Slot { queue: queue.try_into().ok()?, offset },
        })
    }

    pub fn transaction_id(self, ticket: Ticket) -> String {
        self.encode([ticket.0])
    }

    pub fn read_transaction_id(self, text: &str) -> Option<Ticket> {
        self.decode(text).map(|[ticket]| Ticket(ticket))
    }

    /// It carries the message's id, which a recall answers with, so that the log need not be read.
    pub fn recall_handle(
        self,
        ticket: Ticket,
        due_ms: u64,
        born_ms: u64,
        message_id: &str,
    ) -> String {
        format!("{}:{message_id}", self.encode([ticket.0, due_ms, born_ms]))
    }

    pub fn read_recall_handle(self, text: &str) -> Option<(Ticket, u64, u64, &str)> {
        let (fields, message_id) = text.split_once(':')?;
        self.decode(fields)
            .map(|[ticket, due_ms, born_ms]| (Ticket(ticket), due_ms, born_ms, message_id))
    }

    fn encode<const N: usize>(self, numbers: [u64; N]) -> String {
        let mut text = String::with_capacity(48);
        numbers.iter().for_each(|number| _ = write!(text, "{number:x}-"));
        let check = self.check(&text);
        _ = write!(text, "{check:x}");
        text
    }

    fn decode<const N: usize>(self, text: &str) -> Option<[u64; N]> {
        let (fields, check) = text.split_at(text.rfind('-')? + 1);
        if u32::from_str_radix(check, 16).ok()? != self.check(fields) {
            return None;
        }
        let (mut fields, mut numbers) = (fields.split_terminator('-'), [0; N]);
        for number in &mut numbers {
            *number = u64::from_str_radix(fields.next()?, 16).ok()?;
        }
        fields.next().is_none().then_some(numbers)
    }

    fn check(self, fields: &str) -> u32 {
        xxh3_64_with_seed(fields.as_bytes(), self.seed) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_works_only_unchanged_and_where_it_was_given() {
        let handle =
            Handle { ticket: Ticket::opening(3).next(), slot: Slot { queue: 7, offset: 99 } };
        let codec = Codec::for_receipts("g1", "orders", "billing");
        let text = codec.receipt_handle(handle);
        assert_eq!(codec.read_receipt_handle(&text), Some(handle));
        for [replica_group, topic, group] in
            [["g1", "orders", "stock"], ["g1", "refunds", "billing"], ["g2", "orders", "billing"]]
        {
            let other = Codec::for_receipts(replica_group, topic, group);
            assert_eq!(other.read_receipt_handle(&text), None);
        }
        for junk in ["", "-", "1-2-3-4", &text.replace("-63-", "-64-"), &text[1..]] {
            assert_eq!(codec.read_receipt_handle(junk), None, "{junk}");
        }
    }

    #[test]
    fn a_recall_handle_is_no_transaction_id() {
        let (codec, ticket) = (Codec::for_topic("g1", "orders"), Ticket(5));
        let recall = codec.recall_handle(ticket, 9, 8, "an:id-1");
        assert_eq!(codec.read_recall_handle(&recall), Some((ticket, 9, 8, "an:id-1")));
        assert_eq!(codec.read_transaction_id(recall.split(':').next().unwrap()), None);
        assert_eq!(codec.read_transaction_id(&codec.transaction_id(ticket)), Some(ticket));
    }
}
