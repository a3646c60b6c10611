//! Publishes one topic's rows, and finds those that the broker will never take.

use std::collections::HashSet;
use std::time::Duration;

use gimbal_client::Message;
use tokio::time::timeout;

use crate::{PublishError, Publisher};

const PUBLISH_TIMEOUT: Duration = Duration::from_secs(60);

/// A hash of the topic and the message group. Two that collide only hold each other back.
pub(super) type Key = Option<u64>;

pub(super) struct Outgoing {
    pub id: i64,
    pub key: Key,
    pub attempts: i64,
    pub message: Message,
}

#[derive(Default)]
pub(super) struct Results {
    pub sent: Vec<i64>,
    /// Rows that failed together, after the same number of attempts.
    pub failed: Vec<(Vec<i64>, i64, PublishError)>,
    /// Rows behind a failed one of their key.
    pub untried: Vec<i64>,
    pub held: HashSet<u64>,
}

impl Results {
    pub fn add(&mut self, other: Self) {
        self.sent.extend(other.sent);
        self.failed.extend(other.failed);
        self.untried.extend(other.untried);
        self.held.extend(other.held);
    }
}

/// One illegal message refuses its whole batch, so such a batch is halved until it stands alone.
pub(super) async fn publish(publisher: &impl Publisher, topic: &str, rows: &[Outgoing]) -> Results {
    let (mut results, mut batches) = (Results::default(), vec![Vec::from_iter(rows)]);
    while let Some(batch) = batches.pop() {
        let is_held = |row: &&Outgoing| row.key.is_some_and(|key| results.held.contains(&key));
        let (behind, mut batch): (Vec<_>, Vec<_>) = batch.into_iter().partition(is_held);
        results.untried.extend(behind.iter().map(|row| row.id));
        if batch.is_empty() {
            continue;
        }
        let messages = batch.iter().map(|row| row.message.clone()).collect();
        let late =
            |_| Err(PublishError::Unavailable("the broker had no answer for a minute".into()));
        match timeout(PUBLISH_TIMEOUT, publisher.publish(topic, messages))
            .await
            .unwrap_or_else(late)
        {
            Ok(()) => results.sent.extend(batch.iter().map(|row| row.id)),
            Err(PublishError::Never(_)) if batch.len() > 1 => {
                let later = batch.split_off(batch.len() / 2);
                batches.extend([later, batch]);
            }
            Err(error) => {
                results.held.extend(batch.iter().filter_map(|row| row.key));
                batch.sort_by_key(|row| row.attempts);
                for alike in batch.chunk_by(|one, other| one.attempts == other.attempts) {
                    let ids = alike.iter().map(|row| row.id).collect();
                    results.failed.push((ids, alike[0].attempts, error.clone()));
                }
            }
        }
    }
    results
}
