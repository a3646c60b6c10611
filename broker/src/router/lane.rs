//! The task behind a router: it holds every unanswered request to one replica group.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use gimbal_delivery::{DEAD_LETTER_PREFIX, Request, TopicRequest};
use gimbal_proto::v1::start::At;
use gimbal_proto::v1::{ClusterView, Code, ConsumerGroup, Failure, Naming};
use gimbal_store::Epoch;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::master_clock::MasterClock;
use super::uplink::Uplink;
use super::{Job, Order};
use crate::calls::{failure_of, group_definition, topic_definition};
use crate::cluster::Views;
use crate::peer::{
    Denial, Forward, Local, LogDeadline, LogTime, NOBODY, Outcome, Purpose, Returned,
};
use crate::writer::Writer;

const MAX_JOBS: usize = 200_000;
const MAX_JOB_BYTES: usize = 256 << 20;
const TICK: Duration = Duration::from_millis(50);
const RETRY_AFTER: Duration = Duration::from_millis(20);
/// A master pulses five times a second.
const SILENCE: Duration = Duration::from_secs(3);
/// A master that is not heard for longer than this after it was given a request may have died of it.
const SUSPECT_WITHIN: Duration = Duration::from_millis(250);
/// A request is not repeated after it has been the last that so many masters were given.
const MAX_SUSPICIONS: u32 = 2;
/// A client that sends and hangs up at once still has its message stored by a healthy group.
const ABANDONED_WITHIN: Duration = Duration::from_millis(300);
const LATE: &str = "it waited for longer than its client does; try again";
const NO_CONTROLLER: &str = "this broker has not reached a controller yet; check --controllers";

pub(super) struct Lane {
    replica_group: String,
    local: Arc<Local>,
    views: Views,
    writer: Writer,
    trouble: watch::Sender<Option<String>>,
    troubled_since: watch::Sender<Option<Instant>>,
    is_removed: bool,
    pending: BTreeMap<u64, Pending>,
    deadlines: BTreeSet<(Instant, u64)>,
    pending_bytes: usize,
    /// The epoch whose master `link` is for.
    epoch: Option<Epoch>,
    link: Link,
    clock: MasterClock,
    /// When a master last said anything, or a link to one was made.
    heard: Instant,
}

struct Pending {
    job: Job,
    /// To how many masters' sessions it has gone without being denied.
    copies: u32,
    /// When it last went to a master, and in which epoch.
    forwarded: Option<(Instant, Option<Epoch>)>,
    suspicions: u32,
}

enum Link {
    NoMaster,
    Connecting(BoxFuture<'static, io::Result<Uplink>>),
    Up(Connected),
}

struct Connected {
    uplink: Uplink,
    replica_group: String,
    /// Nothing is forwarded before the master has told its time.
    has_pulsed: bool,
    /// The revisions of the topics and groups that this master has been told.
    topics: HashMap<String, u64>,
    groups: HashMap<String, u64>,
}

enum News {
    Connected(io::Result<Uplink>),
    Returned,
    Lost,
}

impl Lane {
    pub fn new(replica_group: String, local: Arc<Local>, views: Views, writer: Writer) -> Self {
        Self {
            replica_group,
            local,
            views,
            writer,
            trouble: watch::Sender::new(Some(NO_CONTROLLER.into())),
            troubled_since: watch::Sender::new(Some(Instant::now())),
            is_removed: false,
            pending: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            pending_bytes: 0,
            epoch: None,
            link: Link::NoMaster,
            clock: MasterClock::default(),
            heard: Instant::now(),
        }
    }

    pub fn trouble(&self) -> watch::Receiver<Option<String>> {
        self.trouble.subscribe()
    }

    pub fn troubled_since(&self) -> watch::Receiver<Option<Instant>> {
        self.troubled_since.subscribe()
    }

    pub async fn run(mut self, mut receiver: mpsc::UnboundedReceiver<Order>) {
        let (mut orders, mut returned, mut ticks) = (Vec::new(), Vec::new(), interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.on_view();
        while !self.is_removed {
            tokio::select! {
                count = receiver.recv_many(&mut orders, 1024) => match count {
                    0 => return,
                    _ => orders.drain(..).for_each(|order| self.on_order(order)),
                },
                news = self.link.news(&mut returned) => match news {
                    News::Connected(Ok(uplink)) => self.on_connected(uplink),
                    News::Connected(Err(error)) => self.reconnect(&error.to_string()),
                    News::Returned => {
                        self.heard = Instant::now();
                        returned.drain(..).for_each(|it| self.on_returned(it));
                    }
                    News::Lost => self.reconnect("the connection ended"),
                },
                Ok(()) = self.views.changed() => self.on_view(),
                _ = ticks.tick() => self.on_tick(),
            }
        }
        let reason = removed(&self.replica_group);
        for Pending { job, copies, .. } in self.pending.into_values() {
            job.fail(copies > 0, &reason);
        }
        receiver.close();
        while let Some(order) = receiver.recv().await {
            if let Order::Submit(job) = order {
                job.fail(false, &reason);
            }
        }
    }

    fn on_order(&mut self, order: Order) {
        match order {
            Order::Submit(job) => self.admit(job),
            Order::Cancel(id) => _ = self.withdraw(id),
            Order::Abandon(id) => {
                if let Some(Pending { job, .. }) = self.pending.get_mut(&id) {
                    self.deadlines.remove(&(job.deadline.at, id));
                    job.deadline = job.deadline.within(ABANDONED_WITHIN);
                    self.deadlines.insert((job.deadline.at, id));
                }
            }
        }
    }

    fn admit(&mut self, job: Job) {
        if self.pending.len() >= MAX_JOBS || self.pending_bytes >= MAX_JOB_BYTES {
            return job.finish(Err(overloaded()));
        }
        if job.deadline.at <= Instant::now() {
            return job.fail(false, LATE);
        }
        let id = job.id;
        self.pending_bytes += job.request.attached_bytes();
        self.deadlines.insert((job.deadline.at, id));
        let pending = Pending { job, copies: 0, forwarded: None, suspicions: 0 };
        let pending = self.pending.entry(id).or_insert(pending);
        if let Link::Up(connected @ Connected { has_pulsed: true, .. }) = &mut self.link {
            connected.forward(pending, self.epoch, &self.clock, &self.views);
        }
    }

    fn remove(&mut self, id: u64) -> Option<Pending> {
        let pending = self.pending.remove(&id)?;
        self.pending_bytes -= pending.job.request.attached_bytes();
        self.deadlines.remove(&(pending.job.deadline.at, id));
        Some(pending)
    }

    /// Also has the master forget it, if it has not acted on it yet.
    fn withdraw(&mut self, id: u64) -> Option<Pending> {
        if let Link::Up(connected) = &self.link {
            connected.uplink.sender.send(Forward::Cancel(id));
        }
        self.remove(id)
    }

    fn on_view(&mut self) {
        let view = self.views.borrow_and_update().clone();
        let group = view.replica_group(&self.replica_group);
        let epoch = group.filter(|group| group.master.is_some()).map(|group| group.epoch);
        if epoch != self.epoch {
            self.epoch = epoch;
            self.connect(Duration::ZERO);
            self.set_trouble(Some("a new master is taking over".into()));
        }
        match group {
            Some(group) if epoch.is_none() => {
                let (name, cause) = (&group.name, &group.waiting_for);
                self.set_trouble(Some(format!(
                    "replica group {name} has no master, and waits for {cause}"
                )));
            }
            Some(_) => {}
            None => {
                // This node's own group appears when the node registers.
                self.is_removed = self.replica_group != self.local.replica_group;
                self.set_trouble(Some(NO_CONTROLLER.into()));
            }
        }
        if let Link::Up(connected) = &mut self.link {
            connected.forget_deleted(&view);
        }
    }

    fn connect(&mut self, delay: Duration) {
        let view = self.views.borrow().clone();
        let Some((address, hello)) = self.local.hello(Purpose::Forward, &view, &self.replica_group)
        else {
            self.link = Link::NoMaster;
            return;
        };
        let master =
            view.replica_group(&self.replica_group).and_then(|group| group.master.as_ref());
        let is_local =
            master.is_some_and(|master| master.incarnation == self.local.node.incarnation);
        let (local, writer) = (self.local.clone(), self.writer.clone());
        self.link = Link::Connecting(Box::pin(async move {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            if is_local {
                Uplink::local(writer, hello).await
            } else {
                Uplink::remote(&local, address, hello).await
            }
        }));
    }

    fn reconnect(&mut self, cause: &str) {
        let group = &self.replica_group;
        self.set_trouble(Some(format!(
            "the master of {group} cannot be reached ({cause}), and no other has been elected"
        )));
        self.connect(RETRY_AFTER);
    }

    fn on_connected(&mut self, uplink: Uplink) {
        let (topics, groups) = Default::default();
        let mut connected = Connected {
            uplink,
            replica_group: self.replica_group.clone(),
            has_pulsed: false,
            topics,
            groups,
        };
        connected.define_groups_from_now(&self.views.borrow());
        self.link = Link::Up(connected);
        self.drop_suspects();
        self.heard = Instant::now();
    }

    /// A master names a request that it panics over, but one can also die without a word.
    fn drop_suspects(&mut self) {
        let mut dropped = Vec::new();
        for (id, pending) in &mut self.pending {
            if let Some((at, epoch)) = pending.forwarded.take() {
                pending.suspicions +=
                    u32::from(epoch != self.epoch && self.heard < at + SUSPECT_WITHIN);
            }
            if pending.suspicions >= MAX_SUSPICIONS {
                dropped.push(*id);
            }
        }
        for id in dropped {
            let Pending { job, .. } = self.remove(id).expect("it was pending just now");
            job.fail(true, "two masters in a row were lost while they had it; check their logs");
        }
    }

    fn on_pulse(&mut self, time: LogTime) {
        self.clock.on_pulse(local_ms(self.heard), time);
        if let Link::Up(connected @ Connected { has_pulsed: false, .. }) = &mut self.link {
            connected.has_pulsed = true;
            for pending in self.pending.values_mut() {
                connected.forward(pending, self.epoch, &self.clock, &self.views);
            }
        }
    }

    fn on_returned(&mut self, returned: Returned) {
        match returned {
            Returned::Pulse(time, blocker) => {
                self.on_pulse(time);
                self.set_trouble(blocker);
            }
            Returned::Answer(id, outcome, _) => {
                if let Some(pending) = self.remove(id) {
                    pending.finish(outcome);
                }
            }
        }
    }

    fn on_tick(&mut self) {
        let now = Instant::now();
        if matches!(&self.link, Link::Up(it) if now - self.heard >= SILENCE && it.uplink.returns.is_empty())
        {
            self.reconnect("it is silent");
        }
        while let Some(&(_, id)) =
            self.deadlines.first().filter(|(deadline, _)| *deadline <= now + TICK)
        {
            let Pending { job, copies, .. } = self.withdraw(id).expect("every deadline is a job's");
            let trouble = self.trouble.borrow().clone();
            let reason = trouble.as_deref().unwrap_or("the master did not commit it in time");
            job.fail(copies > 0, reason);
        }
    }

    fn set_trouble(&self, trouble: Option<String>) {
        if self.trouble.borrow().is_some() != trouble.is_some() {
            self.troubled_since.send_replace(trouble.is_some().then(Instant::now));
        }
        if *self.trouble.borrow() != trouble {
            self.trouble.send_replace(trouble);
        }
    }
}

impl Link {
    async fn news(&mut self, returned: &mut Vec<Returned>) -> News {
        match self {
            Self::NoMaster => std::future::pending().await,
            Self::Connecting(attempt) => News::Connected(attempt.await),
            Self::Up(connected) => match connected.uplink.returns.recv_many(returned, 1024).await {
                0 => News::Lost,
                _ => News::Returned,
            },
        }
    }
}

impl Connected {
    fn forward(
        &mut self,
        pending: &mut Pending,
        epoch: Option<Epoch>,
        clock: &MasterClock,
        views: &Views,
    ) {
        let Job { id, request, arrived, deadline, .. } = &pending.job;
        self.define_ahead_of(request, views);
        let now = Instant::now();
        let mut request = request.clone();
        if let Some(wait_ms) = request.wait_ms() {
            *wait_ms = wait_ms.saturating_sub((now - *arrived).as_millis() as u64);
        }
        let deadline = clock.deadline(local_ms(deadline.since), local_ms(deadline.at));
        let deadline = deadline.expect("the master has pulsed");
        self.uplink.sender.send(Forward::Request { id: *id, deadline, request });
        pending.copies += 1;
        pending.forwarded = Some((now, epoch));
    }

    /// A master thus knows whatever its caller knows, even if its own view is behind.
    fn define_ahead_of(&mut self, request: &Request, views: &Views) {
        let view = views.borrow();
        if let Request::DefineTopic(topic) = request {
            self.define_moved_from(&topic.name, &view);
        }
        if let Some(topic) = request.topic().and_then(|name| view.topic(name))
            // The request may be for an earlier topic of that name, which lived elsewhere.
            && topic.replica_groups.contains(&self.replica_group)
            && is_news(&mut self.topics, &topic.name, topic.revision)
        {
            self.define_moved_from(&topic.name, &view);
            self.tell(Request::DefineTopic(topic_definition(topic)));
        }
        let owner = request.topic().and_then(|name| name.strip_prefix(DEAD_LETTER_PREFIX));
        for group in
            request.group().into_iter().chain(owner).filter_map(|name| view.consumer_group(name))
        {
            self.define_group(group);
        }
    }

    /// A log that has missed the move into a namespace would delete that topic for the new one.
    fn define_moved_from(&self, name: &str, view: &ClusterView) {
        let moved =
            view.topics.iter().filter(|it| it.naming() == Naming::Moved && it.first_name() == name);
        for topic in moved.filter(|it| it.replica_groups.contains(&self.replica_group)) {
            self.tell(Request::DefineTopic(topic_definition(topic)));
        }
    }

    fn define_group(&mut self, group: &ConsumerGroup) {
        if is_news(&mut self.groups, &group.name, group.revision) {
            self.tell(Request::DefineGroup(group_definition(group)));
        }
    }

    /// Such a group starts at its record in each log, so a replica group that is younger than it must
    /// have that ahead of the first send.
    fn define_groups_from_now(&mut self, view: &ClusterView) {
        if view.replica_groups.iter().all(|group| group.number == 0) {
            return;
        }
        for group in &view.consumer_groups {
            if matches!(group.start.and_then(|start| start.at), Some(At::Latest(_))) {
                self.define_group(group);
            }
        }
    }

    fn tell(&self, request: Request) {
        self.uplink.sender.send(Forward::Request {
            id: NOBODY,
            deadline: LogDeadline::NEVER,
            request,
        });
    }

    /// Only once they outnumber the view's, since most views delete nothing.
    fn forget_deleted(&mut self, view: &ClusterView) {
        if self.topics.len() > view.topics.len() {
            self.topics.retain(|name, _| view.topic(name).is_some());
        }
        if self.groups.len() > view.consumer_groups.len() {
            self.groups.retain(|name, _| view.consumer_group(name).is_some());
        }
    }
}

fn local_ms(moment: Instant) -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    // The first request may be older than the origin.
    const HEADROOM: Duration = Duration::from_secs(1 << 30);
    (moment + HEADROOM).duration_since(*ORIGIN).as_millis() as u64
}

/// Notes it as told.
fn is_news(told: &mut HashMap<String, u64>, name: &str, revision: u64) -> bool {
    let is_news = told.get(name) != Some(&revision);
    if is_news {
        told.insert(name.to_owned(), revision);
    }
    is_news
}

impl Pending {
    fn finish(self, outcome: Outcome) {
        let maybe_done = self.copies > 1;
        match outcome {
            Ok(reply) => self.job.finish(Ok(reply)),
            Err(Denial::Refused(refusal)) => self.job.finish(Err(failure_of(&refusal))),
            Err(Denial::Blocked(reason)) => self.job.fail(maybe_done, &reason),
            Err(Denial::Late) => self.job.fail(maybe_done, LATE),
            Err(Denial::Unsupported) => {
                let problem = "unsupported: the master's release does not know this request; upgrade every broker first";
                self.job.finish(Err(Failure::new(Code::NotImplemented, problem)));
            }
            Err(Denial::Quarantined) => {
                let problem = "a master aborted over this request, so it is refused for ten minutes; report that master's log as a bug";
                self.job.finish(Err(Failure::new(Code::Internal, problem)));
            }
            Err(Denial::Oversized) => self.job.finish(Err(Failure::oversized())),
            Err(Denial::Overloaded) if maybe_done => self.job.fail(true, &overloaded().message),
            Err(Denial::Overloaded) => self.job.finish(Err(overloaded())),
        }
    }
}

pub(super) fn removed(replica_group: &str) -> String {
    format!("replica group {replica_group} has been removed; try again")
}

impl Job {
    pub(super) fn fail(self, maybe_done: bool, reason: &str) {
        let failure = match &self.request {
            _ if maybe_done => unknown(reason),
            Request::Topic { request: TopicRequest::Send { .. }, .. } => {
                Failure::new(Code::Unavailable, format!("not stored: {reason}"))
            }
            _ => Failure::new(Code::Unavailable, format!("not done: {reason}")),
        };
        self.finish(Err(failure));
    }
}

pub(crate) fn unknown(reason: &str) -> Failure {
    Failure::new(Code::OutcomeUnknown, format!("outcome unknown, and safe to repeat: {reason}"))
}

fn overloaded() -> Failure {
    Failure::new(Code::Overloaded, "too many requests wait for the master; send less, or try again")
}
