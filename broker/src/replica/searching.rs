//! Finds messages by id, key or message group, off the loop.

use std::collections::VecDeque;

use bytes::Buf;
use gimbal_delivery::{CallerId, Lifetime, Refusal};
use gimbal_store::record::{Cause, Record};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::ledger::Ledger;
use super::{Effect, Event};
use crate::peer::Denial;

/// They share a few threads with cold reads and snapshots.
const MAX_SEARCHES: usize = 2;
const MAX_WAITING: usize = 100;
const MAX_FOUND: u32 = 100;
/// `id`, `keys` and `message_group` of a `gimbal.v1.Message`.
const TERM_FIELDS: [u32; 3] = [1, 4, 6];

/// Decodes nothing else of the message, since every replica runs this on all of them.
pub(super) fn terms(mut content: &[u8], show: &mut dyn FnMut(&[u8])) {
    while let Ok((field, wire_type)) = decode_key(&mut content) {
        if TERM_FIELDS.contains(&field) && wire_type == WireType::LengthDelimited {
            let length = decode_varint(&mut content).ok();
            let Some(term) = length.and_then(|length| content.get(..length as usize)) else {
                return;
            };
            show(term);
            content.advance(term.len());
        } else if skip_field(wire_type, field, &mut content, DecodeContext::default()).is_err() {
            return;
        }
    }
}

pub(super) struct Search {
    pub caller: CallerId,
    pub topic: Option<String>,
    pub term: String,
    pub limit: u32,
    pub lifetime: Lifetime,
}

#[derive(Default)]
pub(super) struct Searches {
    waiting: VecDeque<Search>,
    running: usize,
}

impl Searches {
    pub fn add(&mut self, search: Search, out: &mut Vec<Effect>) {
        if self.waiting.len() >= MAX_WAITING {
            let (caller, outcome) = (
                search.caller,
                Err(Denial::Refused(Refusal::Limit {
                    what: "waiting searches".into(),
                    limit: self.waiting.len(),
                })),
            );
            return out.push(Effect::Answer { caller, outcome, cold: false });
        }
        self.waiting.push_back(search);
    }

    pub fn on_done(&mut self) {
        self.running -= 1;
    }

    pub fn start(&mut self, ledger: &Ledger, out: &mut Vec<Effect>) {
        while self.running < MAX_SEARCHES
            && let Some(Search { caller, topic, term, limit, lifetime }) = self.waiting.pop_front()
        {
            let wanted = topic.map(|name| ledger.state.topic_id(&name));
            let is_wanted = move |record: &Record| match record {
                Record::Published {
                    cause: Cause::DeadLettered(origin) | Cause::Retried(origin),
                    ..
                } if wanted == Some(Some(origin.subscription.topic)) => true,
                _ => wanted.is_none_or(|topic| topic == record.message_topic()),
            };
            let limit = limit.clamp(1, MAX_FOUND) as usize;
            let search = ledger.store.searcher(terms, term, is_wanted, limit);
            self.running += 1;
            out.push(Effect::Background(Box::new(move || Event::Searched {
                caller,
                lifetime,
                found: search(),
            })));
        }
    }
}

#[cfg(test)]
mod tests {
    use gimbal_proto::v1::Message;
    use prost::Message as _;

    #[test]
    fn a_message_is_found_by_its_id_keys_and_message_group() {
        let message = Message {
            id: "id".into(),
            body: "body".into(),
            tag: "tag".into(),
            keys: vec!["one".into(), "two".into()],
            message_group: "group".into(),
            born_at_ms: 1,
            ..Message::default()
        };
        let mut terms = Vec::new();
        super::terms(&message.encode_to_vec(), &mut |term| terms.push(term.to_vec()));
        assert_eq!(terms, ["id", "one", "two", "group"].map(str::as_bytes));
    }
}
