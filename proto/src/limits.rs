//! Limits that a client can meet. `docs/limits.md` lists them for users.

pub const MAX_BODY_BYTES: usize = 4 << 20;
/// A compressed body once it is expanded. With a reply's other messages it still fits a classic frame.
pub const MAX_EXPANDED_BYTES: usize = 14 << 20;
/// Tag, keys and properties together, as in RocketMQ's proxy.
pub const MAX_PROPERTY_BYTES: usize = 16 << 10;
pub const MAX_PROPERTIES: usize = 128;
/// What a classic send has instead of those two, with its id and separators. It is more than RocketMQ
/// takes, and leaves a record room for the names of the fields.
pub const MAX_CLASSIC_PROPERTY_BYTES: usize = 32_700;
pub const MAX_MESSAGE_ID_BYTES: usize = 256;
pub const MAX_MESSAGE_GROUP_BYTES: usize = 256;
pub const MAX_TOPIC_NAME_BYTES: usize = 127;
/// Leaves room for a `%RETRY%` prefix within a topic's name.
pub const MAX_GROUP_NAME_BYTES: usize = 120;

/// Messages in one send, and handles in one acknowledgement.
pub const MAX_BATCH_MESSAGES: usize = 10_000;
/// More than a batch of 4 MiB, which is RocketMQ's limit, can hold.
pub const MAX_CLASSIC_BATCH_MESSAGES: usize = 200_000;
/// The encoded messages of one send.
pub const MAX_SEND_BYTES: usize = 16 << 20;
/// One gRPC message, in either direction.
pub const MAX_FRAME_BYTES: usize = 32 << 20;

/// A receive that asks for more gets this many.
pub const MAX_RECEIVE_MESSAGES: u32 = 1024;
/// A receive that asks for longer waits this long.
pub const MAX_WAIT_MS: u32 = 60_000;
pub const MAX_INVISIBLE_MS: u64 = 12 * 60 * 60 * 1000;

pub const DEFAULT_QUEUES: u32 = 8;
pub const MAX_QUEUES: u32 = 1024;
pub const MAX_TOPICS: usize = 10_000;
pub const MAX_CONSUMER_GROUPS: usize = 10_000;

pub const MAX_CLIENT_ID_BYTES: usize = 512;
pub const MAX_DELAY_MS: u64 = 366 * 24 * 60 * 60 * 1000;
pub const MAX_FIRST_CHECK_MS: u64 = 3 * 24 * 60 * 60 * 1000;
/// Dead letters in one purge or redrive.
pub const MAX_REMOVED_DEAD_LETTERS: usize = 1000;

/// The most that RocketMQ's clients can be told.
pub const MAX_ATTEMPTS: u32 = i32::MAX as u32;
pub const MAX_RETRY_DELAYS: usize = 64;
pub const MAX_RETRY_DELAY_MS: u64 = 7 * 24 * 60 * 60 * 1000;

impl crate::v1::Failure {
    /// The last guard, for one request: the link or stream that it shares with others lives on.
    pub fn oversized() -> Self {
        let cause = "the request or its reply is too large for one frame; ask for less at once";
        Self::new(crate::v1::Code::RequestTooLarge, cause)
    }
}
