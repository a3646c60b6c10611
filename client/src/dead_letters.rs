//! Messages that a consumer group gave up on.

use std::fmt;
use std::time::SystemTime;

use gimbal_proto::v1::{self, ListDeadLetters, RemoveDeadLetters, Reply, Request};

use crate::client::from_unix_ms;
use crate::{Client, Error, Message, Result};

impl Client {
    /// Up to 1,000 of a group's dead letters, beginning at `from_offset`: each replica group's in
    /// turn, the oldest first. They can also be consumed, from the topic `%DLQ%<group>`.
    pub async fn dead_letters(&self, group: &str, from_offset: u64) -> Result<DeadLetterPage> {
        self.list_dead_letters(group, from_offset, 0).await
    }

    /// The page after `page`, if there is one. The pages end even though letters keep coming.
    pub async fn dead_letters_after(
        &self,
        group: &str,
        page: &DeadLetterPage,
    ) -> Result<Option<DeadLetterPage>> {
        let Some(from_offset) = page.next_offset else { return Ok(None) };
        self.list_dead_letters(group, from_offset, page.end_offset).await.map(Some)
    }

    async fn list_dead_letters(
        &self,
        group: &str,
        from_offset: u64,
        end_offset: u64,
    ) -> Result<DeadLetterPage> {
        let list = ListDeadLetters {
            group: group.to_owned(),
            from_offset,
            end_offset,
            partial: self.takes_partial_lists(),
        };
        let Reply::DeadLetters(page) = self.call(Request::ListDeadLetters(list)).await? else {
            return Err(Error::unreadable_answer());
        };
        let letters = page.letters.into_iter().map(DeadLetter::from_wire).collect::<Result<_>>()?;
        Ok(DeadLetterPage {
            letters,
            next_offset: page.next_offset,
            end_offset: page.end_offset,
            missing: page.missing,
        })
    }

    /// Discards up to 1,000 dead letters, and counts them. Those that are gone already are passed
    /// over, so after a failover the count may be too low.
    pub async fn purge_dead_letters(&self, group: &str, offsets: &[u64]) -> Result<u32> {
        Ok(self.remove_dead_letters(group, offsets.into(), Vec::new(), false).await?.count)
    }

    /// As [`purge_dead_letters`](Self::purge_dead_letters), but each is delivered again, to this
    /// group alone and with fresh attempts.
    pub async fn redrive_dead_letters(&self, group: &str, offsets: &[u64]) -> Result<u32> {
        Ok(self.remove_dead_letters(group, offsets.into(), Vec::new(), true).await?.count)
    }

    /// Discards up to 1,000 dead letters that a listing showed, each named by its
    /// [`offset`](DeadLetter::offset) and [`version`](DeadLetter::version). A letter of a later group
    /// of that name stays.
    pub async fn purge_seen_dead_letters(
        &self,
        group: &str,
        seen: &[(u64, u64)],
    ) -> Result<Removed> {
        let (offsets, versions) = seen.iter().copied().unzip();
        self.remove_dead_letters(group, offsets, versions, false).await
    }

    /// As [`purge_seen_dead_letters`](Self::purge_seen_dead_letters), but each is delivered again.
    pub async fn redrive_seen_dead_letters(
        &self,
        group: &str,
        seen: &[(u64, u64)],
    ) -> Result<Removed> {
        let (offsets, versions) = seen.iter().copied().unzip();
        self.remove_dead_letters(group, offsets, versions, true).await
    }

    async fn remove_dead_letters(
        &self,
        group: &str,
        offsets: Vec<u64>,
        seen: Vec<u64>,
        redrive: bool,
    ) -> Result<Removed> {
        let remove = RemoveDeadLetters { group: group.to_owned(), offsets, redrive, seen };
        match self.call(Request::RemoveDeadLetters(remove)).await? {
            Reply::Removed(v1::Removed { count, gone, without_topic }) => {
                Ok(Removed { count, gone, without_topic })
            }
            _ => Err(Error::unreadable_answer()),
        }
    }
}

/// What became of the dead letters that a purge or redrive named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Removed {
    /// Purged or redriven by this call.
    pub count: u32,
    /// Purged, redriven or expired before. After a failover these may include the call's own.
    pub gone: u32,
    /// These stay, since their topic has been deleted and a redrive has nowhere to put them.
    pub without_topic: u32,
}

/// Part of a group's dead letters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadLetterPage {
    /// May be empty, though more pages follow.
    pub letters: Vec<DeadLetter>,
    /// Where the next page begins; absent after the last.
    pub next_offset: Option<u64>,
    /// Replica groups that this page has [done without](crate::ClientBuilder::with_partial_lists).
    pub missing: Vec<String>,
    /// Where the listing of the present replica group ends.
    end_offset: u64,
}

/// A message that a consumer group gave up on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Its place among the group's dead letters.
    pub offset: u64,
    /// The message, unchanged.
    pub message: Message,
    /// Where it failed.
    pub origin: Origin,
    /// Tells it from a letter at this offset of a later group of the same name.
    pub version: u64,
}

impl DeadLetter {
    fn from_wire(letter: v1::DeadLetter) -> Result<Self> {
        let origin = Origin::from_wire(letter.origin.ok_or_else(Error::unreadable_answer)?);
        let message = Message::decode(letter.message)?.of_topic(origin.topic.as_str().into());
        Ok(Self { offset: letter.offset, message, origin, version: letter.version })
    }
}

/// Where a dead letter came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The topic that it was sent to.
    pub topic: String,
    /// Its queue there.
    pub queue: u32,
    /// Its place in that queue.
    pub offset: u64,
    /// How often it was delivered.
    pub attempts: u32,
    /// Why and when it became a dead letter.
    pub exhaustion: Exhaustion,
}

impl Origin {
    pub(crate) fn from_wire(origin: v1::Origin) -> Self {
        let v1::Origin { topic, queue, offset, attempts, exhaustion } = origin;
        let exhaustion = Exhaustion::from_wire(exhaustion.unwrap_or_default());
        Self { topic, queue, offset, attempts, exhaustion }
    }
}

/// Why and when a message ran out of attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exhaustion {
    /// How its last attempt ended.
    pub reason: Reason,
    /// When.
    pub at: SystemTime,
}

impl Exhaustion {
    pub(crate) fn from_wire(exhaustion: v1::Exhaustion) -> Self {
        let reason = match exhaustion.reason() {
            v1::Reason::Failed => Reason::Failed,
            v1::Reason::NotAcknowledged => Reason::NotAcknowledged,
            v1::Reason::Skipped => Reason::Skipped,
            v1::Reason::Expired => Reason::Expired,
        };
        Self { reason, at: from_unix_ms(exhaustion.at_ms) }
    }
}

/// How a message's last attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// A consumer reported a failure.
    Failed,
    /// Its invisible time ran out, or its consumer died.
    NotAcknowledged,
    /// An operator skipped it.
    Skipped,
    /// Retention ended before it was settled. For a parked key: before the message ahead of it was.
    Expired,
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Failed => "failed",
            Self::NotAcknowledged => "not-acknowledged",
            Self::Skipped => "skipped",
            Self::Expired => "expired",
        })
    }
}
