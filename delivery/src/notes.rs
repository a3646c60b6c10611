//! What a master has worked out and not logged. It is in no snapshot, and the next master does
//! without it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use gimbal_store::record::{ClientKey, FilterKey, GroupId, SubscriptionId};

use crate::followers::KeyIndex;
use crate::queue_activity::QueueActivity;
use crate::refusals::Refusals;

#[derive(Default)]
pub(crate) struct Notes {
    /// Cursors that are ahead of the logged ones only by messages that no member wants. A record for
    /// each would cost the log more than the message, once for every group that waits.
    pub passed: BTreeMap<SubscriptionId, Vec<u64>>,
    /// Queues are about to be trimmed, and what was passed must not be counted as unread.
    pub is_trimming: bool,
    pub key_index: RefCell<KeyIndex>,
    pub refusals: Refusals,
    /// What classic consumers have been seen to do in each queue.
    pub activity: BTreeMap<SubscriptionId, BTreeMap<u16, QueueActivity>>,
    /// The log time at which this master began.
    pub since_ms: u64,
    pub pulling: BTreeMap<SubscriptionId, Pulling>,
    pub retry_takers: BTreeMap<GroupId, RetryTakers>,
}

/// What the pulls of classic consumers have shown. Without it they may repeat messages, and miss none.
#[derive(Default)]
pub(crate) struct Pulling {
    /// For each queue, the generation of the last reset that a consumer has been told of.
    pub told: BTreeMap<u16, u64>,
    pub since_move: BTreeMap<u16, SinceMove>,
    /// Until when a subgroup counts as reading a queue.
    pub reading_until_ms: BTreeMap<(u16, u64), u64>,
    /// For how long the group has gone on without a filter whose offsets are still kept.
    pub deserted_ms: BTreeMap<FilterKey, u64>,
    /// When that was last counted.
    pub committed_ms: u64,
}

#[derive(Default)]
pub(crate) struct SinceMove {
    /// Where the consumer was moved from, and when.
    pub left: u64,
    pub at_ms: u64,
    /// How far it has pulled.
    pub pulled: u64,
}

/// The last of a group's consumers to ask for its retries in each way.
#[derive(Default)]
pub(crate) struct RetryTakers {
    pub from_retry_queue: Option<ClientKey>,
    pub from_own_queues: Option<ClientKey>,
}

impl Notes {
    pub fn pulling_mut(&mut self, id: SubscriptionId) -> &mut Pulling {
        self.pulling.entry(id).or_default()
    }
}
