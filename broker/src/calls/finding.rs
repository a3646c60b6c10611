//! Where a message is, and where it stands in each group.

use std::cmp::Reverse;
use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt};
use gimbal_delivery::{self as delivery, Fate, Found, Place, TopicRequest};
use gimbal_proto::limits::MAX_PROPERTY_BYTES;
use gimbal_proto::v1::find::By;
use gimbal_proto::v1::{
    ClusterView, Code, DEAD_LETTER_PREFIX, Empty, Failure, Find, FoundMessage, FoundMessages,
    Message, Queued, Reply, Stage, Standing, TimeRange, Transaction, found_message,
};
use prost::Message as _;

use super::gathering::{Page, gather_some};
use super::handle::Codec;
use super::locator::Locator;
use super::parts::Numbering;
use super::stored::{self, Published, exhaustion};
use super::topics::no_controller;
use super::{Calls, unexpected_reply};
use crate::Deadline;

const MAX_FOUND: u32 = 100;

impl Calls {
    pub(super) async fn find(
        self: Arc<Self>,
        Find { topic, by, limit }: Find,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        let limit = if limit == 0 { MAX_FOUND } else { limit.min(MAX_FOUND) };
        let is_by_term = matches!(by, Some(By::Term(_)));
        let request = request_for(&topic, by, limit)?;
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
        let (may_be_unmade, mut asked) = (topic.starts_with(DEAD_LETTER_PREFIX), Vec::new());
        for router in routers {
            let found = router.ask(request.clone(), deadline).map(move |reply| match reply {
                Ok(delivery::Reply::Found(found)) => Ok(found),
                Ok(_) => Err(unexpected_reply()),
                Err(it) if may_be_unmade && it.code() == Code::TopicNotFound => Ok(Vec::new()),
                Err(failure) => Err(failure),
            });
            asked.push((router.clone(), found.map_ok(|found| (router, found)).boxed()));
        }
        let gathered = gather_some(asked).await?;
        let (view, is_mixed) = (self.cluster.view(), gathered.answers.len() > 1);
        let (mut messages, mut cut) = (Vec::new(), false);
        for (router, found) in gathered.answers {
            for found in found {
                cut |= found.is_cut;
                messages.push(message_of(found, router.replica_group(), &view)?);
            }
        }
        match (is_mixed, is_by_term) {
            (true, true) => messages.sort_by_cached_key(|message| Reverse(time_of(message))),
            (true, false) => messages.sort_by_cached_key(time_of),
            (false, _) => {}
        }
        messages.truncate(limit as usize);
        let (mut page, count) = (Page::large(limit as usize), messages.len());
        messages.retain(|found| page.take_bytes(found.encoded_len()));
        cut |= messages.len() < count;
        Ok(Reply::Found(FoundMessages { messages, missing: gathered.missing, cut }))
    }
}

fn request_for(topic: &str, by: Option<By>, limit: u32) -> Result<delivery::Request, Failure> {
    let topic = Some(topic.to_owned()).filter(|topic| !topic.is_empty());
    let problem = match (by, topic) {
        (Some(By::Term(term)), _) if term.len() > MAX_PROPERTY_BYTES => {
            "no id, key or message group is longer than 16 KiB; search for a shorter one"
        }
        (Some(By::Term(term)), topic) if !term.is_empty() => {
            return Ok(delivery::Request::Search { topic, term, limit });
        }
        (Some(By::Time(_)), None) => "a search by time needs a topic; name one",
        (Some(By::Time(range)), _) if (1..=range.from_ms).contains(&range.until_ms) => {
            "the time range ends before it begins; give a later end"
        }
        (Some(By::Time(TimeRange { from_ms, until_ms })), Some(topic)) => {
            let until_ms = if until_ms == 0 { u64::MAX } else { until_ms };
            let request = TopicRequest::ListMessages { from_ms, until_ms, limit };
            return Ok(delivery::Request::Topic { topic, request });
        }
        _ => "there is nothing to search for; give an id, a key, a message group or a time",
    };
    Err(Failure::new(Code::BadRequest, problem))
}

/// A message that is in no queue goes by its sender's clock.
fn time_of(found: &FoundMessage) -> u64 {
    match &found.place {
        Some(found_message::Place::Queued(queued)) => queued.stored_at_ms,
        Some(found_message::Place::Undecided(transaction)) => transaction.stored_at_ms,
        _ => Message::decode(found.message.clone()).map_or(0, |message| message.born_at_ms),
    }
}

fn message_of(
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
        Fate::DeadLettered { attempts, reason, offset } => Standing {
            exhaustion: Some(exhaustion((reason, 0))),
            dead_letter_offset: letters.offset(offset),
            ..at(Stage::DeadLettered, attempts)
        },
        Fate::Unwanted => at(Stage::FilteredOut, 0),
        Fate::Done => at(Stage::Done, 0),
    }
}
