//! The protocol's numbers.

pub mod request {
    pub const SEND: i32 = 10;
    pub const PULL: i32 = 11;
    pub const QUERY: i32 = 12;
    pub const QUERY_OFFSET: i32 = 14;
    pub const COMMIT: i32 = 15;
    pub const UPDATE_TOPIC: i32 = 17;
    pub const RUNTIME_INFO: i32 = 28;
    pub const OFFSET_AT: i32 = 29;
    pub const MAX_OFFSET: i32 = 30;
    pub const MIN_OFFSET: i32 = 31;
    pub const EARLIEST_TIME: i32 = 32;
    pub const VIEW: i32 = 33;
    pub const HEARTBEAT: i32 = 34;
    pub const UNREGISTER: i32 = 35;
    pub const SEND_BACK: i32 = 36;
    pub const END_TRANSACTION: i32 = 37;
    pub const CONSUMER_LIST: i32 = 38;
    pub const LOCK: i32 = 41;
    pub const UNLOCK: i32 = 42;
    pub const CHECK_FILTER: i32 = 46;
    pub const PUT_VALUE: i32 = 100;
    pub const DELETE_VALUE: i32 = 102;
    pub const ROUTE: i32 = 105;
    pub const CLUSTER_INFO: i32 = 106;
    pub const UPDATE_GROUP: i32 = 200;
    pub const TOPIC_STATUS: i32 = 202;
    pub const CONNECTIONS: i32 = 203;
    pub const TOPIC_LIST: i32 = 206;
    pub const DELETE_GROUP: i32 = 207;
    pub const PROGRESS: i32 = 208;
    pub const DELETE_TOPIC: i32 = 215;
    pub const DELETE_ROUTE: i32 = 216;
    pub const RESET: i32 = 222;
    pub const TOPIC_READERS: i32 = 300;
    pub const SEND_COMPACT: i32 = 310;
    pub const SEND_BATCH: i32 = 320;
    pub const SEND_REPLY: i32 = 324;
    pub const SEND_REPLY_COMPACT: i32 = 325;
    pub const TOPIC_CONFIG: i32 = 351;
    pub const LITE_PULL: i32 = 361;
    pub const RECALL: i32 = 370;
    pub const ASSIGNMENT: i32 = 400;
}

/// What a broker tells a client.
pub mod notice {
    pub const CHECK_TRANSACTION: i32 = 39;
    pub const MEMBERS_CHANGED: i32 = 40;
    pub const RUNNING_INFO: i32 = 307;
    pub const REPLY: i32 = 326;
}

pub mod result {
    pub const SUCCESS: i32 = 0;
    pub const ERROR: i32 = 1;
    pub const BUSY: i32 = 2;
    pub const NOT_SUPPORTED: i32 = 3;
    pub const ILLEGAL_MESSAGE: i32 = 13;
    pub const UNAVAILABLE: i32 = 14;
    pub const NO_PERMISSION: i32 = 16;
    pub const NO_TOPIC: i32 = 17;
    pub const NOTHING_NEW: i32 = 19;
    pub const PULL_AGAIN: i32 = 20;
    pub const OFFSET_MOVED: i32 = 21;
    pub const NOT_FOUND: i32 = 22;
    pub const BAD_FILTER: i32 = 23;
    pub const NO_SUBSCRIPTION: i32 = 24;
    pub const NO_GROUP: i32 = 26;
    pub const INVALID_PARAMETER: i32 = 29;
    pub const CONSUMER_OFFLINE: i32 = 206;
    pub const ILLEGAL_OPERATION: i32 = 604;
}

/// Bits of a message's `sysFlag`.
pub mod flag {
    pub const COMPRESSED: i32 = 0x1;
    pub const COMMITTED: i32 = 0x8;
    pub const BORN_HOST_V6: i32 = 0x10;
    pub const STORE_HOST_V6: i32 = 0x20;
    pub const CODEC: i32 = 0x700;
    pub const LZ4: i32 = 0x100;
    pub const ZSTD: i32 = 0x200;
}
