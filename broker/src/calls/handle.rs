//! Receipt handles as text. Any node can read one, and one that was mistyped, made up or meant
//! for another topic or group fails its check.

use gimbal_delivery::Handle;
use gimbal_store::record::{Slot, Ticket};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

#[derive(Clone, Copy)]
pub(super) struct HandleCodec {
    seed: u64,
}

impl HandleCodec {
    pub fn new(topic: &str, group: &str) -> Self {
        Self { seed: xxh3_64_with_seed(group.as_bytes(), xxh3_64(topic.as_bytes())) }
    }

    pub fn encode(self, Handle { ticket, slot }: Handle) -> String {
        let fields = format!("{:x}-{:x}-{:x}", ticket.0, slot.queue, slot.offset);
        format!("{fields}-{:x}", self.check(&fields))
    }

    pub fn decode(self, text: &str) -> Option<Handle> {
        let (fields, check) = text.rsplit_once('-')?;
        if u32::from_str_radix(check, 16).ok()? != self.check(fields) {
            return None;
        }
        let mut numbers = fields.split('-').map(|field| u64::from_str_radix(field, 16).ok());
        let ticket = Ticket(numbers.next()??);
        let slot = Slot { queue: numbers.next()??.try_into().ok()?, offset: numbers.next()?? };
        Some(Handle { ticket, slot })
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
        let codec = HandleCodec::new("orders", "billing");
        let text = codec.encode(handle);
        assert_eq!(codec.decode(&text), Some(handle));
        assert_eq!(HandleCodec::new("orders", "stock").decode(&text), None);
        assert_eq!(HandleCodec::new("refunds", "billing").decode(&text), None);
        for junk in ["", "-", "1-2-3-4", &text.replace("-63-", "-64-"), &text[1..]] {
            assert_eq!(codec.decode(junk), None, "{junk}");
        }
    }
}
