//! A topic has one part in each of its replica groups. A master knows only its own.

use gimbal_delivery::{self as delivery, GroupRequest, TopicRequest};
use gimbal_proto::v1::{ClusterView, Code, DEAD_LETTER_PREFIX, Failure};

use super::BRIEFLY;
use super::gathering::{is_passing, unless_down};
use super::handle::Codec;
use crate::Deadline;
use crate::router::{Asked, Router};

/// Keeps the offsets of 9,000 replica groups exact in JavaScript.
const DEAD_LETTERS_PER_PART: u64 = 1_000_000_000_000;

/// As one call sees them.
#[derive(Clone)]
pub(super) struct Parts {
    pub topic: String,
    /// Of a namespace that the topic was moved into.
    pub prefix_bytes: usize,
    pub created: u64,
    /// In each part.
    pub queues: u32,
    /// Never empty.
    pub all: Vec<Part>,
    pub deadline: Deadline,
}

#[derive(Clone)]
pub(super) struct Part {
    pub router: Router,
    /// Of its replica group.
    pub number: u32,
    pub numbering: Numbering,
}

/// Makes a queue and an offset name one message of the whole topic. Queues are numbered through the
/// parts. Dead letters gain a part with each replica group, so there the offset tells the part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Numbering {
    pub first_queue: u32,
    pub first_offset: u64,
}

/// The replica groups that a list has done without.
pub(super) struct Missing {
    /// Otherwise the list fails, since its reader would take it for whole.
    is_allowed: bool,
    pub replica_groups: Vec<String>,
}

impl Missing {
    pub fn new(is_allowed: bool) -> Self {
        Self { is_allowed, replica_groups: Vec::new() }
    }

    /// `None` if the part is down, or has had no dead letter yet.
    pub async fn or_reply(
        &mut self,
        parts: &Parts,
        part: &Part,
        asked: Asked,
    ) -> Result<Option<delivery::Reply>, Failure> {
        let reply = parts.if_made(asked);
        if !self.is_allowed {
            return reply.await;
        }
        match unless_down(part.router.clone(), reply, BRIEFLY).await {
            Err(failure) if is_passing(&failure) => {
                self.replica_groups.push(part.replica_group().into());
                Ok(None)
            }
            outcome => outcome,
        }
    }
}

impl Parts {
    /// For recall handles and transaction ids, which outlive a move into a namespace.
    pub fn codec(&self, part: &Part) -> Codec {
        Codec::for_topic(part.replica_group(), &self.topic[self.prefix_bytes..])
    }

    pub fn ask_topic(&self, part: &Part, request: TopicRequest) -> Asked {
        let topic = self.topic.clone();
        part.router.ask(delivery::Request::Topic { topic, request }, self.deadline)
    }

    pub fn ask_group(&self, part: &Part, group: &str, request: GroupRequest) -> Asked {
        let (topic, group) = (self.topic.clone(), group.to_owned());
        part.router.ask(delivery::Request::Group { topic, group, request }, self.deadline)
    }

    pub fn are_dead_letters(&self) -> bool {
        self.topic.starts_with(DEAD_LETTER_PREFIX)
    }

    /// `None` for a part that has had no dead letter yet, which its master does not know.
    pub fn if_made(
        &self,
        asked: Asked,
    ) -> impl Future<Output = Result<Option<delivery::Reply>, Failure>> + use<> {
        let may_be_unmade = self.are_dead_letters();
        async move {
            match asked.await {
                Err(failure) if may_be_unmade && failure.code() == Code::TopicNotFound => Ok(None),
                outcome => outcome.map(Some),
            }
        }
    }

    /// The part that gave out a handle is the one for which it can be read.
    pub fn find<T>(&self, read: impl Fn(&Part) -> Option<T>) -> Option<(usize, T)> {
        self.all.iter().enumerate().find_map(|(index, part)| Some((index, read(part)?)))
    }

    /// The part of a dead letter, and its offset there.
    pub fn find_dead_letter(&self, offset: u64) -> Option<(usize, u64)> {
        self.find(|part| part.numbering.own_offset(offset))
    }
}

impl Part {
    pub fn replica_group(&self) -> &str {
        self.router.replica_group()
    }
}

impl Numbering {
    pub fn of(view: &ClusterView, topic: &str, replica_group: &str) -> Self {
        if topic.starts_with(DEAD_LETTER_PREFIX) {
            let group = view.replica_group(replica_group);
            return Self::of_dead_letters(group.map_or(0, |group| group.number));
        }
        let first_queue = view.topic(topic).and_then(|topic| {
            let index = topic.replica_groups.iter().position(|name| name == replica_group)?;
            Some(index as u32 * topic.queues)
        });
        Self { first_queue: first_queue.unwrap_or(0), first_offset: 0 }
    }

    pub fn of_dead_letters(number: u32) -> Self {
        Self { first_queue: 0, first_offset: u64::from(number) * DEAD_LETTERS_PER_PART }
    }

    pub fn queue(self, own: u16) -> u32 {
        self.first_queue + u32::from(own)
    }

    pub fn offset(self, own: u64) -> u64 {
        self.first_offset + own
    }

    /// `None` for the offset of another part's dead letter.
    pub fn own_offset(self, offset: u64) -> Option<u64> {
        offset.checked_sub(self.first_offset).filter(|own| *own < DEAD_LETTERS_PER_PART)
    }
}

/// The part for the mark of a message group or id. Its low bits pick the queue, so they play no
/// part here. Stored keys depend on this: it never changes.
pub(super) fn place(mark: u64, parts: usize) -> usize {
    (((mark >> 32) * parts as u64) >> 32) as usize
}

#[cfg(test)]
mod tests {
    use gimbal_delivery::mark;
    use gimbal_proto::v1::{ReplicaGroup, Topic};

    use super::*;

    #[test]
    fn keys_fill_every_queue_of_every_part_evenly() {
        for parts in [1, 2, 3, 8] {
            let mut counts = vec![0; parts * 8];
            for key in 0..counts.len() * 1000 {
                let mark = mark(&format!("order-{key}"));
                counts[place(mark, parts) * 8 + usize::from(mark as u16) % 8] += 1;
            }
            assert!(counts.iter().all(|count| (850..1150).contains(count)), "{counts:?}");
        }
        assert_eq!([0, 1 << 63, u64::MAX].map(|mark| place(mark, 3)), [0, 1, 2]);
    }

    #[test]
    fn a_queue_and_an_offset_tell_their_part() {
        let (name, replica_groups) = ("orders".into(), vec!["g2".into(), "g1".into()]);
        let group = ReplicaGroup { name: "g1".into(), number: 3, ..ReplicaGroup::default() };
        let view = ClusterView {
            topics: vec![Topic { name, queues: 4, replica_groups, ..Topic::default() }],
            replica_groups: vec![group],
            ..ClusterView::default()
        };
        let orders = Numbering::of(&view, "orders", "g1");
        assert_eq!((orders.queue(1), orders.offset(7)), (5, 7));
        let letters = Numbering::of(&view, "%DLQ%billing", "g1");
        assert_eq!((letters.queue(0), letters.offset(7)), (0, 3_000_000_000_007));
        let own = [7, 3_000_000_000_007, 4_000_000_000_000].map(|it| letters.own_offset(it));
        assert_eq!(own, [None, Some(7), None]);
    }
}
