//! How the classic clients differ, and which answers they take for something else.

use std::time::Duration;

use gimbal_broker::classic::{Classic, FilterText};
use gimbal_proto::v1::Codec;

use super::call::Refusal;
use super::codes::request;
use super::wire::{Frame, ONE_WAY};

/// Release ordinals. Gimbal answers as 5.0.0, and Java refuses SQL92 with a broker before 4.1.
pub const VERSION: i32 = JAVA_5;
const JAVA_4_9_4: i32 = 401;
const JAVA_5: i32 = 413;
const JAVA_5_1_4: i32 = 441;

/// Clients wait 3 s for most calls, and spend their attempts on quick errors within milliseconds.
pub const HOLD: Duration = Duration::from_millis(2500);
/// For what a client does not wait for, or would not repeat.
pub const LONG_HOLD: Duration = Duration::from_secs(10);
/// Clients wait 1 s for a lock, and count its time from when it arrives.
pub const LOCK_HOLD: Duration = Duration::from_millis(900);
/// Clients give up on a pull after 30 s.
pub const MAX_PULL_WAIT_MS: u32 = 20_000;
/// What a client sends if its application has not chosen a number of retries.
pub const DEFAULT_RETRIES: u32 = 16;

const DELAY_LEVELS_S: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Java(i32),
    Go,
    Other,
}

impl Dialect {
    pub fn of(frame: &Frame) -> Self {
        match frame.language {
            "JAVA" => Self::Java(frame.version),
            "GO" => Self::Go,
            _ => Self::Other,
        }
    }

    /// Then the request gets no answer, and the client's timeout tells the truth instead.
    pub fn would_misread(self, code: i32, refusal: &Refusal) -> bool {
        match code {
            // Java 4 takes any error for "no offset", and skips the queue's backlog.
            request::QUERY_OFFSET => !matches!(self, Self::Java(JAVA_5..)),
            // Go takes any answer for success, and the message would never be retried.
            request::SEND_BACK => !matches!(self, Self::Java(_)),
            // Go drops all its queues.
            request::CONSUMER_LIST => self == Self::Go && refusal.is_passing(),
            _ => false,
        }
    }

    /// Given anything else, Java drops the whole reply and moves on, and Go passes it on unexpanded.
    pub fn expands(self, codec: Codec) -> bool {
        match codec {
            Codec::None | Codec::Zlib => true,
            Codec::Lz4 | Codec::Zstd => matches!(self, Self::Java(JAVA_4_9_4..)),
            Codec::Gzip => false,
        }
    }

    /// These wait out the 30 s of a pull whose connection has ended, unless they lose the queue. Java
    /// would notice a reset, but proxies turn that into an orderly close.
    pub fn strands_its_pulls(self) -> bool {
        matches!(self, Self::Go | Self::Java(..JAVA_5_1_4))
    }

    /// Java's consumers wait for no answer to a commit, unless their application asks for one. Go marks
    /// no request as one-way.
    pub fn commits_as_a_tool(self, commit: &Frame) -> bool {
        matches!(self, Self::Java(_)) && commit.flag & ONE_WAY == 0
    }

    /// Told that its offset has moved, it gives the queue up after this, and takes it again only when
    /// it next rebalances.
    pub fn pause_after_move(self) -> Option<Duration> {
        (!matches!(self, Self::Java(JAVA_5..))).then_some(Duration::from_millis(10_500))
    }

    /// Go calls every filter in a pull a list of tags.
    pub fn filter_in_pull(self, kind: Option<&str>, expression: &str) -> FilterText {
        let sql = FilterText::Sql(expression.to_owned());
        let may_be_sql = self == Self::Go && expression.contains([' ', '=', '<', '>']);
        if may_be_sql && Classic::check_filter(&sql).is_ok() {
            sql
        } else {
            filter(kind, expression)
        }
    }
}

pub fn filter(kind: Option<&str>, expression: &str) -> FilterText {
    match (kind, expression.trim()) {
        (Some("SQL92"), _) => FilterText::Sql(expression.to_owned()),
        (_, "" | "*") => FilterText::All,
        _ => FilterText::Tags(expression.to_owned()),
    }
}

/// Levels count from 1, and one past the last is the last.
pub fn delay_ms(level: i64) -> Option<u64> {
    (level > 0).then(|| DELAY_LEVELS_S[(level as usize).min(DELAY_LEVELS_S.len()) - 1] * 1000)
}
