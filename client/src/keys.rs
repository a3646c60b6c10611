//! An operator's view of message groups, here called keys: the blocked, the parked and the hot.

use std::time::Duration;

use gimbal_proto::v1::{self, ListHotKeys, ListKeys, Reply, Request, Unpark};

use crate::{Client, Error, Exhaustion, Message, Result, id};

impl Client {
    /// The keys that have a message out or waiting for `group`, the longest backlog first. It
    /// passes over the first `skip`, and gives up to 1,000.
    pub async fn keys(&self, topic: &str, group: &str, skip: u32) -> Result<KeyPage> {
        self.list_keys(topic, group, "", false, skip).await
    }

    /// As [`keys`](Self::keys), for the parked ones alone.
    pub async fn parked_keys(&self, topic: &str, group: &str, skip: u32) -> Result<KeyPage> {
        self.list_keys(topic, group, "", true, skip).await
    }

    /// As [`parked_keys`](Self::parked_keys), for one key. The page is empty unless it is parked.
    pub async fn parked_key(&self, topic: &str, group: &str, key: &str) -> Result<KeyPage> {
        self.list_keys(topic, group, key, true, 0).await
    }

    /// Gives fresh attempts to whichever message the key is parked at.
    pub async fn release_key(&self, topic: &str, group: &str, key: &str) -> Result<()> {
        self.unpark(topic, group, key, false, 0).await
    }

    /// Makes a dead letter of whichever message the key is parked at, so that the key goes on without
    /// it. Prefer [`skip_seen_key`](Self::skip_seen_key), which is safe to call again.
    pub async fn skip_key(&self, topic: &str, group: &str, key: &str) -> Result<()> {
        self.unpark(topic, group, key, true, 0).await
    }

    /// As [`release_key`](Self::release_key), but only if the key is still parked as in `seen`. If
    /// it has been parked anew, this fails as [`Changed`](crate::ErrorKind::Changed).
    pub async fn release_seen_key(&self, topic: &str, group: &str, seen: &KeyStatus) -> Result<()> {
        self.unpark(topic, group, &seen.key, false, seen.version).await
    }

    /// As [`skip_key`](Self::skip_key), but only if the key is still parked as in `seen`, so that no
    /// other message is skipped. Otherwise it fails as [`Changed`](crate::ErrorKind::Changed).
    pub async fn skip_seen_key(&self, topic: &str, group: &str, seen: &KeyStatus) -> Result<()> {
        self.unpark(topic, group, &seen.key, true, seen.version).await
    }

    /// The keys that were sent to most in the last minute or two, on the current master.
    pub async fn hot_keys(&self, topic: &str) -> Result<HotKeys> {
        let list = ListHotKeys { topic: topic.to_owned(), partial: self.takes_partial_lists() };
        let Reply::HotKeys(hot) = self.call(Request::ListHotKeys(list)).await? else {
            return Err(Error::unreadable_answer());
        };
        let keys = hot.keys.into_iter().map(|it| HotKey { key: it.key, messages: it.messages });
        Ok(HotKeys {
            keys: keys.collect(),
            messages: hot.messages,
            span: Duration::from_millis(hot.span_ms),
            missing: hot.missing,
        })
    }

    async fn list_keys(
        &self,
        topic: &str,
        group: &str,
        key: &str,
        only_parked: bool,
        skip: u32,
    ) -> Result<KeyPage> {
        let list = ListKeys {
            topic: topic.to_owned(),
            group: group.to_owned(),
            key: key.to_owned(),
            only_parked,
            skip,
            partial: self.takes_partial_lists(),
        };
        let Reply::Keys(page) = self.call(Request::ListKeys(list)).await? else {
            return Err(Error::unreadable_answer());
        };
        let keys = page.keys.into_iter().map(KeyStatus::from_wire).collect::<Result<_>>()?;
        Ok(KeyPage { keys, total: page.total, missing: page.missing })
    }

    async fn unpark(
        &self,
        topic: &str,
        group: &str,
        key: &str,
        skip: bool,
        seen: u64,
    ) -> Result<()> {
        let (topic, group, key) = (topic.to_owned(), group.to_owned(), key.to_owned());
        let unpark =
            Unpark { topic, group, key, skip, seen, request_id: id::random(), queue: None };
        self.call_for_done(Request::Unpark(unpark)).await
    }
}

/// Part of a list of keys.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyPage {
    /// The longest backlog first.
    pub keys: Vec<KeyStatus>,
    /// The length of the whole list.
    pub total: u32,
    /// Replica groups that the list has [done without](crate::ClientBuilder::with_partial_lists).
    pub missing: Vec<String>,
}

/// Where one consumer group stands with one key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyStatus {
    /// The message group.
    pub key: String,
    /// The message that the key waits for.
    pub message: Message,
    /// How often that message has been delivered.
    pub attempts: u32,
    /// The messages behind it, as far as the group has read.
    pub backlog: u64,
    /// Present if the key is parked.
    pub parked: Option<Exhaustion>,
    version: u64,
}

impl KeyStatus {
    fn from_wire(key: v1::Key) -> Result<Self> {
        let message = Message::decode(key.message)?;
        Ok(Self {
            key: message.0.message_group.clone(),
            message,
            attempts: key.attempts,
            backlog: key.backlog,
            parked: key.parked.map(Exhaustion::from_wire),
            version: key.version,
        })
    }
}

/// What [`Client::hot_keys`] finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HotKeys {
    /// The busiest first.
    pub keys: Vec<HotKey>,
    /// All messages with a message group in that time.
    pub messages: u64,
    /// The time that was counted.
    pub span: Duration,
    /// Replica groups that the list has [done without](crate::ClientBuilder::with_partial_lists).
    pub missing: Vec<String>,
}

/// A key that many messages were sent to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HotKey {
    /// The message group.
    pub key: String,
    /// It had at least this many.
    pub messages: u64,
}
