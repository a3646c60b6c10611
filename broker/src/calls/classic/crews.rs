//! Requests about a group's classic consumers. Every log knows them all.

use futures_util::{FutureExt, TryFutureExt};
use gimbal_delivery::{self as delivery, ClassicReply, CrewRequest, mark};
use gimbal_proto::v1::{Code, Failure};

use super::{
    Classic, CrewMember, FilterText, Line, Outcome, Queue, Roll, done, expect, queue_number,
};
use crate::Deadline;
use crate::calls::gathering::{gather_some, gather_some_reports};
use crate::calls::topics::no_controller;
use crate::calls::{Calls, names};
use crate::router::{Asked, Router};

/// Of one member's topics and filters.
const MAX_SUBSCRIPTION_BYTES: usize = 64 << 10;

pub struct Heard {
    pub was_member: bool,
    /// Another client seems to use its id.
    pub is_shared: bool,
}

pub struct Progress {
    pub queue: Queue,
    pub offset: u64,
    pub end: u64,
    /// When the message before `offset` was stored.
    pub last_stored_ms: Option<u64>,
}

impl Classic {
    pub fn check_subscription(topic: &str, filter: &FilterText) -> Result<(), Failure> {
        names::check_topic(topic).and(Self::check_filter(filter))
    }

    /// Why a consumer gets nothing, if the topic does not exist and no send will create it.
    pub fn absence_of(&self, topic: &str) -> Option<Failure> {
        let known = self.0.known_topic(topic, true);
        known.err().filter(|_| !self.creates_topics() && self.0.cluster.view().cluster_id != 0)
    }

    pub fn heartbeat(
        &self,
        group: String,
        member: CrewMember,
        line: Line,
        deadline: Deadline,
    ) -> Outcome<Heard> {
        self.when_known(None, deadline, move |calls| {
            check_member(&member)?;
            let asked = ask_all(calls, group, CrewRequest::Heartbeat { member, line }, deadline)?;
            let heard = asked.map(|(router, asked)| {
                let heard = expect(asked, |it| match it {
                    ClassicReply::Heard { was_member, is_shared } => {
                        Some(Heard { was_member, is_shared })
                    }
                    _ => None,
                });
                (router, heard)
            });
            let first = gather_some(heard.collect())
                .map(|it| it?.answers.into_iter().next().ok_or_else(no_controller));
            Ok(first.boxed())
        })
    }

    /// With a `connection`, only that has ended, and the member stays if it has another.
    pub fn leave(
        &self,
        group: String,
        client_id: &str,
        connection: Option<u64>,
        deadline: Deadline,
    ) -> Outcome<()> {
        let request = CrewRequest::Leave { client: mark(client_id), connection };
        self.when_known(None, deadline, move |calls| {
            let asked =
                ask_all(calls, group, request, deadline)?.map(|(router, it)| (router, done(it)));
            Ok(gather_some(asked.collect()).map_ok(drop).boxed())
        })
    }

    /// Waits up to `wait_ms` while the roll has the hash `seen`.
    pub fn roll(
        &self,
        group: String,
        seen: Option<u64>,
        wait_ms: u64,
        deadline: Deadline,
    ) -> Outcome<Roll> {
        self.ask_for_roll(group, CrewRequest::Watch { seen, wait_ms }, deadline)
    }

    /// The members with which this one shares the queues: those that subscribe to the same.
    pub fn subgroup(
        &self,
        group: String,
        client_id: Option<&str>,
        deadline: Deadline,
    ) -> Outcome<Roll> {
        self.ask_for_roll(group, CrewRequest::Subgroup(client_id.map(mark)), deadline)
    }

    fn ask_for_roll(
        &self,
        group: String,
        request: CrewRequest,
        deadline: Deadline,
    ) -> Outcome<Roll> {
        self.when_known(None, deadline, move |calls| {
            names::check_group(&group)?;
            let routers = calls.every_router();
            let serving = routers.iter().find(|router| router.trouble().borrow().is_none());
            let router = serving.or(routers.first()).ok_or_else(no_controller)?;
            let asked = router.ask(delivery::Request::Crew { group, request }, deadline);
            Ok(expect(asked, |it| if let ClassicReply::Roll(it) = it { Some(it) } else { None }))
        })
    }

    pub fn progress(&self, group: String, deadline: Deadline) -> Outcome<Vec<Progress>> {
        self.when_known(None, deadline, move |calls| {
            let asked =
                ask_all(calls, group, CrewRequest::Progress, deadline)?.map(|(router, asked)| {
                    let (log, view) = (router.replica_group().to_owned(), calls.cluster.view());
                    let row = move |delivery::Progress { topic, cursor, end, last_stored_ms }| {
                        let number = queue_number(&view, &topic, &log, cursor.queue);
                        Progress {
                            queue: Queue { topic, number },
                            offset: cursor.offset,
                            end,
                            last_stored_ms,
                        }
                    };
                    let rows = expect(asked, |it| {
                        if let ClassicReply::Progress(it) = it { Some(it) } else { None }
                    });
                    (router, rows.map_ok(|rows| Vec::from_iter(rows.into_iter().map(row))).boxed())
                });
            // Its reader would take a queue that is left out for one without lag.
            let all = gather_some_reports(asked.collect())
                .map(|gathered| Ok(gathered?.complete()?.into_iter().flatten().collect()));
            Ok(all.boxed())
        })
    }
}

fn ask_all(
    calls: &Calls,
    group: String,
    request: CrewRequest,
    deadline: Deadline,
) -> Result<impl Iterator<Item = (Router, Asked)> + use<>, Failure> {
    names::check_group(&group)?;
    Ok(calls.ask_every_master(&delivery::Request::Crew { group, request }, deadline).into_iter())
}

fn check_member(CrewMember { client_id, filters, .. }: &CrewMember) -> Result<(), Failure> {
    names::check_client(client_id)?;
    if filters.iter().map(|(topic, it)| topic.len() + it.text().len()).sum::<usize>()
        > MAX_SUBSCRIPTION_BYTES
    {
        let problem =
            "a consumer's topics and filters may take 64 KiB; spread them over more groups";
        return Err(Failure::new(Code::RequestTooLarge, problem));
    }
    filters.iter().try_for_each(|(topic, filter)| Classic::check_subscription(topic, filter))
}
