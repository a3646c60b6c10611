//! One pass over all unsent rows, a page at a time. Each pass starts from the first, since ids
//! commit out of order.
//!
//! One rule keeps a key's order: a row goes out only behind, or after the confirmation of, every
//! earlier unsent row of its key. Claims merely spare relays from sending the same rows.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use futures_util::future::join_all;
use gimbal_client::Message;
use tokio::sync::watch;
use tokio::time::Instant;

use super::Progress;
use super::publishing::{self, Key, Outgoing, Results};
use super::table::Table;
use crate::{PublishError, Publisher, Result, random_id};

const PAGE_ROWS: usize = 1000;
const PAGE_BYTES: usize = 8 << 20;
/// Past this a pass ends early, and later rows wait until fewer keys are held back.
const MAX_HELD_KEYS: usize = 4_000_000;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub(super) struct Sweep<'a, P> {
    table: &'a Table,
    publisher: &'a P,
    progress: &'a watch::Sender<Progress>,
    broker_trouble: &'a mut Option<String>,
    /// The last id that was looked at, and the newest when the pass began. A later row might
    /// follow one of its key that committed after the pass went by.
    ids: Option<(i64, i64)>,
    hasher: RandomState,
    /// Keys with a row that this pass has left unsent.
    held: HashSet<u64>,
    /// When the first retry or claim in the table runs out.
    pub next_due: Option<Instant>,
    pub has_tried: bool,
}

impl<'a, P: Publisher> Sweep<'a, P> {
    pub fn new(
        table: &'a Table,
        publisher: &'a P,
        progress: &'a watch::Sender<Progress>,
        broker_trouble: &'a mut Option<String>,
    ) -> Self {
        let (ids, hasher, held, next_due, has_tried) = Default::default();
        Self { table, publisher, progress, broker_trouble, ids, hasher, held, next_due, has_tried }
    }

    /// Says whether there is another page.
    pub async fn next_page(&mut self) -> Result<bool> {
        let (mut after, last) = match self.ids {
            Some(ids) => ids,
            None if let Some(last) = self.table.newest_unsent().await? => (i64::MIN + 1, last),
            None => return Ok(false),
        };
        let page = self.table.unsent(after, last, PAGE_ROWS).await?;
        let (mut due, mut bytes, is_empty) = (Vec::new(), 0, page.is_empty());
        let mut held_later = HashSet::new();
        for row in page {
            if bytes >= PAGE_BYTES {
                break;
            }
            after = row.id;
            let key = row.key.map(|key| self.hasher.hash_one(key));
            if key.is_some_and(|key| self.held.contains(&key) || held_later.contains(&key)) {
                continue;
            }
            if row.is_set_aside || !row.wait.is_zero() {
                held_later.extend(key);
                let wait = Some(row.wait.min(LONGEST_RETRY)).filter(|_| !row.is_set_aside);
                self.next_due =
                    self.next_due.into_iter().chain(wait.map(|it| Instant::now() + it)).min();
            } else {
                bytes += row.body_bytes.min(Message::MAX_BODY_BYTES);
                due.push((row.id, key));
            }
        }
        self.ids = Some((after, last));
        if !due.is_empty() {
            self.send(due).await?;
        }
        self.held.extend(held_later);
        Ok(!is_empty && after < last && self.held.len() < MAX_HELD_KEYS)
    }

    async fn send(&mut self, due: Vec<(i64, Key)>) -> Result<()> {
        let (claim, ids) = (random_id(), Vec::from_iter(due.iter().map(|(id, _)| *id)));
        let mut claimed = self.table.claim(&ids, &claim).await?.into_iter().peekable();
        let (mut by_topic, mut results) = (BTreeMap::<String, Vec<_>>::new(), Results::default());
        self.has_tried = true;
        for (id, key) in due {
            let Some(row) = claimed.next_if(|row| row.id == id) else {
                self.held.extend(key);
                continue;
            };
            match row.content {
                _ if key.is_some_and(|key| self.held.contains(&key)) => results.untried.push(id),
                Ok((topic, message)) => {
                    let outgoing = Outgoing { id, key, attempts: row.attempts, message };
                    by_topic.entry(topic).or_default().push(outgoing);
                }
                Err(reason) => {
                    self.held.extend(key);
                    results.failed.push((vec![id], row.attempts, PublishError::Never(reason)));
                }
            }
        }
        let topics =
            by_topic.iter().map(|(topic, rows)| publishing::publish(self.publisher, topic, rows));
        for of_topic in join_all(topics).await {
            results.add(of_topic);
        }
        self.record(results, &claim).await
    }

    async fn record(&mut self, results: Results, claim: &str) -> Result<()> {
        let Results { sent, failed, untried, held } = results;
        self.held.extend(held);
        self.table.mark_sent(&sent).await?;
        self.progress.send_modify(|progress| {
            progress.sent += sent.len() as u64;
            progress.failures += failed.iter().map(|(ids, ..)| ids.len() as u64).sum::<u64>();
        });
        if !sent.is_empty() || failed.iter().any(|it| matches!(it.2, PublishError::NotYet(_))) {
            *self.broker_trouble = None;
        }
        for (ids, attempts, error) in failed {
            let (reason, row) = (error.to_string(), ids[0]);
            let delay = (FIRST_RETRY * (1 << attempts.clamp(0, 16))).min(LONGEST_RETRY);
            let retry_in = Some(delay).filter(|_| !matches!(error, PublishError::Never(_)));
            self.table.mark_failed(&ids, claim, &reason, retry_in).await?;
            match error {
                PublishError::Never(_) => tracing::error!(
                    row,
                    reason,
                    "set a row aside; mend it and run `gimbal outbox retry`"
                ),
                PublishError::NotYet(_) if attempts == 0 => {
                    tracing::warn!(row, reason, "a row cannot be sent yet")
                }
                PublishError::NotYet(_) => {}
                PublishError::Unavailable(_) => *self.broker_trouble = Some(reason),
            }
        }
        super::set_trouble(self.progress, self.broker_trouble.clone());
        self.table.release(&untried, claim).await
    }
}
