//! Where a message is, and where it stands in each group.

use std::cmp::Reverse;
use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt};
use gimbal_delivery::{self as delivery, Fate, Found, Place, TopicRequest};
use gimbal_proto::limits::MAX_CLASSIC_PROPERTY_BYTES;
use gimbal_proto::v1::find::By;
use gimbal_proto::v1::{
    ClusterView, Code, DEAD_LETTER_PREFIX, Empty, Failure, Find, FoundMessage, FoundMessages,
    Message, QueueOffset, Queued, Reply, Stage, Standing, Transaction, found_message,
};
use gimbal_store::record::Slot;
use prost::Message as _;

use super::gathering::{Gathered, Page, gather_some_reports};
use super::handle::Codec;
use super::locator::Locator;
use super::parts::Numbering;
use super::stored::{self, Published, exhaustion};
use super::topics::no_controller;
use super::{Calls, classic, unexpected_reply};
use crate::Deadline;
use crate::router::Router;

const MAX_FOUND: u32 = 100;

impl Calls {
    pub(super) async fn find(
        self: Arc<Self>,
        Find { topic, by, limit, newest, cursor }: Find,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        let limit = if limit == 0 { MAX_FOUND } else { limit.min(MAX_FOUND) };
        let problem = match by {
            Some(By::Time(_) | By::Place(_)) if topic.is_empty() => {
                "a search by time or place needs a topic; name one"
            }
            Some(By::Time(range)) => {
                let found = self.browse(topic, range, newest, &cursor, limit, deadline).await?;
                return Ok(Reply::Found(found));
            }
            Some(_) if newest || !cursor.is_empty() => {
                "only a search by time has pages; give no cursor, and do not ask for the newest"
            }
            Some(By::Place(place)) => return self.find_at(topic, place, deadline).await,
            Some(By::Term(term)) if term.len() > MAX_CLASSIC_PROPERTY_BYTES => {
                "no id, key or message group is longer than 32,700 bytes; search for a shorter one"
            }
            Some(By::Term(term)) if !term.is_empty() => {
                return self.search(topic, term, limit, deadline).await;
            }
            _ => "there is nothing to search for; give an id, a key, a message group or a time",
        };
        Err(Failure::new(Code::BadRequest, problem))
    }

    async fn search(
        &self,
        topic: String,
        term: String,
        limit: u32,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        let routers = if topic.is_empty() {
            self.cluster.refresh(deadline).await;
            self.every_router()
        } else {
            let parts = self.parts_of(&self.fresh_topic(&topic, deadline).await?, deadline);
            parts.all.into_iter().map(|part| part.router).collect()
        };
        if routers.is_empty() {
            return Err(no_controller());
        }
        let topic = Some(topic).filter(|topic| !topic.is_empty());
        let request = delivery::Request::Search { topic, term, limit };
        let asked = routers.into_iter().map(|router| (router, request.clone()));
        let gathered = gather_found(asked.collect(), deadline).await?;
        let (view, is_mixed) = (self.cluster.view(), gathered.answers.len() > 1);
        let (mut messages, mut cut) = (Vec::new(), false);
        for (router, found) in gathered.answers {
            for found in found {
                cut |= found.is_cut;
                messages.push(message_of(found, router.replica_group(), &view)?);
            }
        }
        if is_mixed {
            messages.sort_by_cached_key(|message| Reverse(time_of(message)));
        }
        messages.truncate(limit as usize);
        let (mut page, count) = (Page::large(limit as usize), messages.len());
        messages.retain(|found| page.take_bytes(found.encoded_len()));
        cut |= messages.len() < count;
        let missing = gathered.missing;
        Ok(Reply::Found(FoundMessages { messages, missing, cut, ..FoundMessages::default() }))
    }

    async fn find_at(
        &self,
        topic: String,
        place: QueueOffset,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        let (queue, mut messages) = (classic::Queue { topic, number: place.queue }, Vec::new());
        if let Some(classic::Place { router, own }) = self.fresh_place(&queue, deadline).await? {
            let request = TopicRequest::MessageAt(Slot { queue: own, offset: place.offset });
            let request = delivery::Request::Topic { topic: queue.topic, request };
            for (router, found) in gather_found(vec![(router, request)], deadline).await?.answers {
                for found in found {
                    messages.push(message_of(found, router.replica_group(), &self.cluster.view())?);
                }
            }
        }
        Ok(Reply::Found(FoundMessages { messages, ..FoundMessages::default() }))
    }
}

pub(super) async fn gather_found(
    requests: Vec<(Router, delivery::Request)>,
    deadline: Deadline,
) -> Result<Gathered<(Router, Vec<Found>)>, Failure> {
    let mut asked = Vec::new();
    for (router, request) in requests {
        let may_be_unmade = request.topic().and_then(classic::owner_of).is_some();
        let found = router.ask(request, deadline).map(move |reply| match reply {
            Ok(delivery::Reply::Found(found)) => Ok(found),
            Ok(_) => Err(unexpected_reply()),
            Err(failure) if may_be_unmade && failure.code() == Code::TopicNotFound => {
                Ok(Vec::new())
            }
            Err(failure) => Err(failure),
        });
        asked.push((router.clone(), found.map_ok(|found| (router, found)).boxed()));
    }
    gather_some_reports(asked).await
}

/// A message that is in no queue goes by its sender's clock.
fn time_of(found: &FoundMessage) -> u64 {
    match &found.place {
        Some(found_message::Place::Queued(queued)) => queued.stored_at_ms,
        Some(found_message::Place::Undecided(transaction)) => transaction.stored_at_ms,
        _ => Message::decode(found.message.clone()).map_or(0, |message| message.born_at_ms),
    }
}

pub(super) fn message_of(
    Found { topic, place, stored, spot, fates, .. }: Found,
    replica_group: &str,
    view: &ClusterView,
) -> Result<FoundMessage, Failure> {
    let message = stored::read(&stored)?.content;
    let place = match place {
        Place::Queued { slot, stored_ms } => {
            let numbering = Numbering::of(view, &topic, replica_group);
            let letters = Numbering::of(view, DEAD_LETTER_PREFIX, replica_group);
            found_message::Place::Queued(Queued {
                queue: numbering.queue(slot.queue),
                offset: numbering.offset(slot.offset),
                stored_at_ms: stored_ms,
                origin: Published::read(&stored, replica_group, view)?.origin,
                standings: fates.into_iter().map(|it| standing(it, letters)).collect(),
                dead_letter_version: if topic.starts_with(DEAD_LETTER_PREFIX) {
                    stored.version()
                } else {
                    0
                },
                classic_offset: Locator::of_record(view, replica_group, spot).encode(),
            })
        }
        Place::Delayed { due_ms } => found_message::Place::DelayedUntilMs(due_ms),
        Place::Undecided { ticket, stored_ms, checks, exhausted } => {
            found_message::Place::Undecided(Transaction {
                transaction_id: Codec::for_topic(
                    replica_group,
                    view.topic(&topic).map_or(&topic, |it| it.first_name()),
                )
                .transaction_id(ticket),
                stored_at_ms: stored_ms,
                checks,
                exhausted,
                ..Transaction::default()
            })
        }
        Place::Recalled => found_message::Place::Recalled(Empty {}),
        Place::RolledBack => found_message::Place::RolledBack(Empty {}),
    };
    Ok(FoundMessage { topic, replica_group: replica_group.into(), message, place: Some(place) })
}

fn standing((group, fate): (String, Fate), letters: Numbering) -> Standing {
    let at = |stage: Stage, attempts| Standing {
        group,
        stage: stage.into(),
        attempts,
        ..Standing::default()
    };
    match fate {
        Fate::Unread { ahead } => Standing { ahead, ..at(Stage::Unread, 0) },
        Fate::Blocked { parked: false } => at(Stage::Blocked, 0),
        Fate::Blocked { parked: true } => at(Stage::BehindParked, 0),
        Fate::Ready { attempts } => at(Stage::Ready, attempts),
        Fate::InFlight { attempts, client_id, until_ms } => Standing {
            client_id: client_id.unwrap_or_default(),
            until_ms,
            ..at(Stage::InFlight, attempts)
        },
        Fate::Retrying { attempts, at_ms } => {
            Standing { until_ms: Some(at_ms), ..at(Stage::Retrying, attempts) }
        }
        Fate::Parked { attempts, reason, since_ms } => Standing {
            exhaustion: Some(exhaustion((reason, since_ms))),
            ..at(Stage::Parked, attempts)
        },
        Fate::DeadLettered { attempts, reason, offset, version } => Standing {
            exhaustion: Some(exhaustion((reason, 0))),
            dead_letter_offset: letters.offset(offset),
            dead_letter_version: version,
            ..at(Stage::DeadLettered, attempts)
        },
        Fate::Unwanted => at(Stage::FilteredOut, 0),
        Fate::Done => at(Stage::Done, 0),
        Fate::Dropped => at(Stage::Dropped, 0),
        Fate::BeforeStart => at(Stage::BeforeStart, 0),
        Fate::Purged => at(Stage::Purged, 0),
        Fate::Passed => at(Stage::Passed, 0),
    }
}
