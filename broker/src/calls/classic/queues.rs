//! Requests about a queue, or a message in one.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{join_all, ready, try_join_all};
use futures_util::{FutureExt, TryFutureExt};
use gimbal_delivery::{
    self as delivery, ClassicReply, CrewRequest, Filter, GroupRequest, QueueRequest, Refusal,
    SendBack, TopicRequest, mark,
};
use gimbal_proto::limits::{MAX_RECEIVE_MESSAGES, MAX_WAIT_MS};
use gimbal_proto::v1::{Code, Failure};
use gimbal_store::Spot;
use gimbal_store::record::Slot;

use super::{
    Bounds, Classic, FilterText, Located, Outcome, ReadUnder, Retry, done, expect, located,
    owner_of,
};
use crate::Deadline;
use crate::calls::locator::Locator;
use crate::calls::sending::no_such_queue;
use crate::calls::{Calls, failure_of, names};
use crate::router::{Asked, Router};

const REPORT_WITHIN: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queue {
    pub topic: String,
    pub number: u32,
}

pub struct Pull {
    pub queue: Queue,
    /// Empty for a reader that belongs to none.
    pub group: String,
    pub offset: u64,
    pub max_messages: u32,
    /// Without one, the member's own applies, or else those of its group.
    pub filter: Option<FilterText>,
    pub client_id: Option<String>,
    /// From the last pull, unless the consumer has asked for the offset since.
    pub read_under: Option<ReadUnder>,
    /// Its consumer reads no retry queue.
    pub takes_retries: bool,
    pub wait_ms: u32,
}

pub struct Commit {
    pub queue: Queue,
    pub group: String,
    pub offset: u64,
    pub client_id: Option<String>,
    pub read_under: Option<ReadUnder>,
    /// It tells of no consumer's progress, and counts whatever it says.
    pub is_by_tool: bool,
}

pub struct Pulled {
    pub messages: Vec<Located>,
    pub next: u64,
    pub start: u64,
    pub end: u64,
    /// The consumer must forget where it was, and go on from `next`.
    pub is_moved: bool,
    pub read_under: ReadUnder,
}

/// A queue within its log.
pub(in crate::calls) struct Place {
    pub router: Router,
    pub own: u16,
}

impl Classic {
    pub fn pull(&self, pull: Pull, deadline: Deadline) -> Outcome<Pulled> {
        self.when_known(Some(pull.queue.topic.clone()), deadline, move |calls| {
            let Pull {
                queue,
                group,
                offset,
                max_messages,
                filter,
                client_id,
                read_under,
                takes_retries,
                wait_ms,
            } = pull;
            if !group.is_empty() {
                names::check_group(&group)?;
            }
            filter.iter().try_for_each(Classic::check_filter)?;
            let Place { router, own } = place(calls, &queue)?.ok_or_else(no_log)?;
            let request = QueueRequest::Pull(delivery::Pull {
                from: Slot { queue: own, offset },
                max_messages: max_messages.clamp(1, MAX_RECEIVE_MESSAGES),
                filter,
                client: client_id.as_deref().map(mark),
                read_under,
                takes_retries,
                wait_ms: wait_ms.min(MAX_WAIT_MS).into(),
            });
            let (asked, view) =
                (ask(&router, &queue.topic, &group, request, deadline), calls.cluster.view());
            let pulled =
                expect(asked, |it| if let ClassicReply::Pulled(it) = it { Some(it) } else { None });
            Ok(Box::pin(pulled.map(move |pulled| {
                let delivery::Pulled {
                    messages: stored,
                    mut next,
                    start,
                    end,
                    is_moved,
                    read_under,
                    redelivered,
                } = pulled?;
                let mut messages: Vec<Located> = Vec::with_capacity(stored.len());
                for message in &stored {
                    match located(message, &queue.topic, router.replica_group(), &view) {
                        Ok(message) => messages.push(message),
                        // The queue waits here until the master has mended the message, or given it up.
                        Err(damage) => {
                            let suspect = delivery::Request::Suspect(message.1.at.position);
                            drop(router.ask(suspect, Deadline::after(REPORT_WITHIN)));
                            next = messages.last().ok_or(damage)?.offset + 1;
                            break;
                        }
                    }
                }
                // Its record may be a dead letter or a retry, which has a place of its own.
                if let (Some((offset, failures)), [message]) = (redelivered, &mut messages[..]) {
                    (message.queue, message.offset) = (queue.number, offset);
                    (message.origin, message.failures) = (None, Some(failures));
                }
                Ok(Pulled { messages, next, start, end, is_moved, read_under })
            })))
        })
    }

    pub fn check_filter(filter: &FilterText) -> Result<(), Failure> {
        let parsed = Filter::parse(filter).map(drop);
        parsed.map_err(|error| Failure::new(Code::IllegalFilter, error.to_string()))
    }

    /// `None` leaves the start to the consumer. With `subscribe`, a group that has never read the
    /// topic is given its start.
    pub fn offset(
        &self,
        queue: Queue,
        group: String,
        client_id: Option<&str>,
        subscribe: bool,
        deadline: Deadline,
    ) -> Outcome<Option<u64>> {
        let client = client_id.map(mark);
        self.when_known(Some(queue.topic.clone()), deadline, move |calls| {
            names::check_group(&group)?;
            let Some(Place { router, own }) = place(calls, &queue)? else {
                return Ok(ready(Ok(Some(0))).boxed());
            };
            let request = QueueRequest::Offset { queue: own, subscribe, client };
            let asked = ask(&router, &queue.topic, &group, request, deadline);
            Ok(expect(asked, |it| if let ClassicReply::Offset(it) = it { Some(it) } else { None }))
        })
    }

    /// Says whether its consumer must be made to take its queues anew.
    pub fn commit(&self, commit: Commit, deadline: Deadline) -> Outcome<bool> {
        self.when_known(Some(commit.queue.topic.clone()), deadline, move |calls| {
            let Commit { queue, group, offset, client_id, read_under, is_by_tool } = commit;
            names::check_group(&group)?;
            let Place { router, own } = place(calls, &queue)?.ok_or_else(no_log)?;
            let (slot, client) = (Slot { queue: own, offset }, client_id.as_deref().map(mark));
            let request =
                QueueRequest::Commit(delivery::Commit { slot, client, read_under, is_by_tool });
            let asked = ask(&router, &queue.topic, &group, request, deadline);
            Ok(asked.map_ok(|it| it == delivery::Reply::Classic(ClassicReply::Misplaced)).boxed())
        })
    }

    /// Makes a dead letter of the message at which the owner of the queue's lock is stuck.
    pub fn give_up(
        &self,
        queue: Queue,
        group: String,
        client_id: &str,
        offset: u64,
        attempts: u32,
        deadline: Deadline,
    ) -> Outcome<()> {
        let client = mark(client_id);
        self.when_known(None, deadline, move |calls| {
            let Place { router, own } = place(calls, &queue)?.ok_or_else(no_log)?;
            let request =
                QueueRequest::GiveUp { client, slot: Slot { queue: own, offset }, attempts };
            Ok(done(ask(&router, &queue.topic, &group, request, deadline)))
        })
    }

    pub fn bounds(&self, queue: Queue, time_ms: u64, deadline: Deadline) -> Outcome<Bounds> {
        self.when_known(Some(queue.topic.clone()), deadline, move |calls| {
            let Some(Place { router, own }) = place(calls, &queue)? else {
                return Ok(ready(Ok(Bounds::default())).boxed());
            };
            let (may_be_unmade, topic) = (owner_of(&queue.topic).is_some(), queue.topic);
            let request = TopicRequest::Bounds { queue: own, time_ms };
            let asked = router.ask(delivery::Request::Topic { topic, request }, deadline);
            let bounds =
                expect(asked, |it| if let ClassicReply::Bounds(it) = it { Some(it) } else { None });
            Ok(Box::pin(bounds.map(move |bounds| match bounds {
                Err(it) if may_be_unmade && it.code() == Code::TopicNotFound => {
                    Ok(Bounds::default())
                }
                bounds => bounds,
            })))
        })
    }

    /// Gives the queues that the client has now. It fails if any log does not answer, since a client
    /// takes a queue that is left out for one that it has lost.
    pub fn lock(
        &self,
        group: String,
        client_id: &str,
        queues: Vec<Queue>,
        deadline: Deadline,
    ) -> Outcome<Vec<Queue>> {
        let client = mark(client_id);
        self.when_known(None, deadline, move |calls| {
            names::check_group(&group)?;
            let asked = by_log(calls, queues).map(|(topic, router, numbers)| {
                let request =
                    QueueRequest::Lock { client, queues: numbers.keys().copied().collect() };
                let asked = ask(&router, &topic, &group, request, deadline);
                let locked =
                    expect(
                        asked,
                        |it| if let ClassicReply::Locked(it) = it { Some(it) } else { None },
                    );
                locked.map_ok(move |locked| {
                    let numbers = locked.iter().filter_map(|own| numbers.get(own));
                    Vec::from_iter(numbers.map(|&number| Queue { topic: topic.clone(), number }))
                })
            });
            Ok(try_join_all(Vec::from_iter(asked)).map_ok(|locked| locked.concat()).boxed())
        })
    }

    pub fn unlock(
        &self,
        group: String,
        client_id: &str,
        queues: Vec<Queue>,
        deadline: Deadline,
    ) -> Outcome<()> {
        let client = mark(client_id);
        self.when_known(None, deadline, move |calls| {
            names::check_group(&group)?;
            let asked = by_log(calls, queues).map(|(topic, router, numbers)| {
                let request =
                    QueueRequest::Unlock { client, queues: numbers.into_keys().collect() };
                done(ask(&router, &topic, &group, request, deadline))
            });
            Ok(join_all(Vec::from_iter(asked)).map(|all| all.into_iter().collect()).boxed())
        })
    }

    pub fn send_back(
        &self,
        group: String,
        classic_offset: u64,
        retry: Retry,
        max_attempts: Option<u32>,
        readable_topic: Option<&str>,
        deadline: Deadline,
    ) -> Outcome<()> {
        let readable_topic = readable_topic.map(mark);
        self.when_known(None, deadline, move |calls| {
            names::check_group(&group)?;
            let (router, spot) = log_of(calls, classic_offset)?;
            let request =
                CrewRequest::SendBack(SendBack { spot, retry, max_attempts, readable_topic });
            Ok(done(router.ask(delivery::Request::Crew { group, request }, deadline)))
        })
    }

    /// With its topic.
    pub fn view(&self, classic_offset: u64, deadline: Deadline) -> Outcome<(String, Located)> {
        self.when_known(None, deadline, move |calls| {
            let ((router, spot), view) = (log_of(calls, classic_offset)?, calls.cluster.view());
            let viewed = expect(router.ask(delivery::Request::View(spot), deadline), |it| {
                if let ClassicReply::Viewed(topic, stored) = it {
                    Some((topic, stored))
                } else {
                    None
                }
            });
            Ok(Box::pin(viewed.map(move |viewed| {
                let (topic, stored) = viewed?;
                let message = located(&(spot, stored), &topic, router.replica_group(), &view)?;
                Ok((topic, message))
            })))
        })
    }
}

fn ask(
    router: &Router,
    topic: &str,
    group: &str,
    request: QueueRequest,
    deadline: Deadline,
) -> Asked {
    let (topic, group, request) = (topic.into(), group.into(), GroupRequest::Queue(request));
    router.ask(delivery::Request::Group { topic, group, request }, deadline)
}

/// `None` for the retries or dead letters of a replica group that is gone, or has not started.
pub(super) fn place(
    calls: &Calls,
    Queue { topic, number }: &Queue,
) -> Result<Option<Place>, Failure> {
    let view = calls.cluster.view();
    if owner_of(topic).is_some() {
        return Ok(numbered(calls, *number).map(|router| Place { router, own: 0 }));
    }
    let topic =
        view.topic(topic).ok_or_else(|| failure_of(&Refusal::UnknownTopic(topic.clone())))?;
    let replica_group = topic.replica_groups.get((number / topic.queues) as usize);
    let count = topic.queues * topic.replica_groups.len() as u32;
    let router = calls.routers.of(replica_group.ok_or_else(|| no_such_queue(count))?);
    Ok(Some(Place { router, own: (number % topic.queues) as u16 }))
}

fn numbered(calls: &Calls, number: u32) -> Option<Router> {
    let view = calls.cluster.view();
    let group = super::with_logs(&view).into_iter().find(|group| group.number == number)?;
    Some(calls.routers.of(&group.name))
}

/// For each topic and log, its queues' own numbers and their clients'. Unknown ones are left out.
fn by_log(
    calls: &Calls,
    queues: Vec<Queue>,
) -> impl Iterator<Item = (String, Router, BTreeMap<u16, u32>)> {
    let mut logs = BTreeMap::new();
    for queue in queues {
        if let Ok(Some(Place { router, own })) = place(calls, &queue) {
            let log = logs.entry((queue.topic, router.replica_group().to_owned()));
            log.or_insert((router, BTreeMap::new())).1.insert(own, queue.number);
        }
    }
    logs.into_iter().map(|((topic, _), (router, numbers))| (topic, router, numbers))
}

fn log_of(calls: &Calls, classic_offset: u64) -> Result<(Router, Spot), Failure> {
    let found = match Locator::decode(classic_offset) {
        Locator::Record { number, spot } => numbered(calls, number).map(|router| (router, spot)),
        Locator::Withheld { .. } => None,
    };
    found.ok_or_else(|| failure_of(&Refusal::NoSuchMessage))
}

fn no_log() -> Failure {
    let problem = "no running replica group has this queue's number, so it stays empty; ignore it";
    Failure::new(Code::BadRequest, problem)
}
