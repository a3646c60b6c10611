//! Every broker takes calls, holds each until its deadline, and forwards it to whichever master it
//! last heard of, which may be a deposed one.

use std::collections::{BTreeMap, BTreeSet};

use gimbal_broker::simulation::{Denial, Event, LogDeadline, MasterClock, Outcome};
use gimbal_delivery::{CallerId, Refusal, Request};
use gimbal_proto::v1::ClusterView;
use gimbal_store::Epoch;

use super::World;
use super::brokers::{REPLICA_GROUP, TICK_MS};
use super::calls::{CallId, Heard};
use super::network::{ConnectionId, Host};

/// A call that wants no answer.
const NOBODY: CallId = 0;
const PULSE_MS: u64 = 200;
const SILENCE_MS: u64 = 3000;
/// How far a healthy gateway's knowledge of a socket may be behind.
pub(super) const USUAL_LAG_MS: u64 = 250;

/// Its times are those of its machine's monotonic clock.
#[derive(Default)]
pub(super) struct Gateway {
    master: Option<(Epoch, Host)>,
    uplink: Option<Link>,
    /// Nothing is forwarded before the master has told its time.
    has_pulsed: bool,
    heard_ms: u64,
    clock: MasterClock,
    /// When each pulse came.
    pulses_ms: Vec<u64>,
    /// When it last knew its clients' sockets to be empty.
    empty_ms: u64,
    jobs: BTreeMap<CallId, Job>,
}

struct Job {
    socket: ConnectionId,
    request: Request,
    /// The client cannot have sent it before this.
    since_ms: u64,
    deadline_ms: u64,
    /// How often it has been forwarded.
    copies: u32,
}

/// From a gateway to its master.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Link {
    /// Within one process.
    Local(Epoch),
    Remote(ConnectionId),
}

/// A master's side of those links.
#[derive(Default)]
pub(super) struct Downlinks {
    epoch: Option<Epoch>,
    links: BTreeSet<Link>,
    callers: BTreeMap<CallerId, (Link, CallId)>,
    next_pulse_ms: u64,
}

impl Gateway {
    pub fn new(local_ms: u64) -> Self {
        Self { empty_ms: local_ms, ..Self::default() }
    }

    pub fn can_date_its_calls(&self) -> bool {
        let oldest_ms = self.jobs.values().map(|job| job.since_ms).fold(self.empty_ms, u64::min);
        self.pulses_ms.first().is_some_and(|first_ms| *first_ms < oldest_ms)
    }
}

impl World {
    /// Only a broker that runs reads its sockets.
    fn gateway(&mut self, index: Host) -> &mut Gateway {
        &mut self.brokers[index].process.as_mut().expect("a stop ends its connections").gateway
    }

    fn downlinks(&mut self, index: Host) -> &mut Downlinks {
        &mut self.brokers[index].process.as_mut().expect("a stop ends its connections").downlinks
    }

    pub(super) fn admit(
        &mut self,
        index: Host,
        socket: ConnectionId,
        id: CallId,
        request: Request,
        timeout_ms: u64,
    ) {
        let local_ms = self.clock_of(index).steady_ms;
        let gateway = self.gateway(index);
        let since_ms = gateway.empty_ms;
        // The client should hear the reason before it gives up by itself.
        let deadline_ms = local_ms.min(since_ms + USUAL_LAG_MS) + timeout_ms - timeout_ms / 6;
        if deadline_ms <= local_ms {
            return self
                .transmit(socket, index, move |world, _| world.end_call(id, Heard::NotDone));
        }
        gateway.jobs.insert(id, Job { socket, request, since_ms, deadline_ms, copies: 0 });
        let pulsed_ms = gateway.pulses_ms.iter().rfind(|pulse_ms| **pulse_ms < since_ms);
        let unheard_ms = pulsed_ms.map_or(0, |pulse_ms| since_ms - pulse_ms);
        self.audit.deeds.note_unheard(id, unheard_ms);
        self.forward(index, id);
    }

    fn forward(&mut self, index: Host, id: CallId) {
        let Gateway { uplink: Some(link), has_pulsed: true, clock, jobs, .. } = self.gateway(index)
        else {
            return;
        };
        let job = jobs.get_mut(&id).expect("only a held call is forwarded");
        job.copies += 1;
        let deadline =
            clock.deadline(job.since_ms, job.deadline_ms).expect("the master has pulsed");
        let (link, request) = (*link, job.request.clone());
        self.ask_master(index, link, id, deadline, request);
    }

    fn ask_master(
        &mut self,
        index: Host,
        link: Link,
        id: CallId,
        deadline: LogDeadline,
        request: Request,
    ) {
        self.pass_along(link, index, move |world, master| {
            let caller = world.next_id();
            let downlinks = world.downlinks(master);
            if downlinks.links.contains(&link) {
                downlinks.callers.extend((id != NOBODY).then_some((caller, (link, id))));
                world.tell(master, Event::Request { caller, deadline, request });
            }
        });
    }

    fn pass_along(
        &mut self,
        link: Link,
        from: Host,
        deliver: impl FnOnce(&mut Self, Host) + 'static,
    ) {
        match link {
            Link::Local(_) => deliver(self, from),
            Link::Remote(connection) => self.transmit(connection, from, deliver),
        }
    }

    pub(super) fn answer(&mut self, master: Host, caller: CallerId, outcome: Outcome) {
        #[cfg(test)]
        if self.script.has_made(caller) {
            return self.tell_script(master, caller, outcome);
        }
        let downlinks = self.downlinks(master);
        let Some((link, id)) = downlinks.callers.remove(&caller) else { return };
        let given = (downlinks.epoch.expect("only a master has callers"), self.now_ms);
        self.pass_along(link, master, move |world, index| {
            let gateway = world.gateway(index);
            if gateway.uplink != Some(link) {
                return;
            }
            let Some(job) = gateway.jobs.remove(&id) else { return };
            let heard = match outcome {
                Ok(reply) => Heard::Reply(reply, given),
                Err(Denial::Refused(Refusal::Late)) => Heard::Unknown,
                Err(Denial::Refused(refusal)) => Heard::Refused(refusal),
                Err(_) if job.copies > 1 => Heard::Unknown,
                Err(_) => Heard::NotDone,
            };
            world.transmit(job.socket, index, move |world, _| world.end_call(id, heard));
        });
    }

    pub(super) fn tick_gateway(&mut self, index: Host) {
        if self.running(index).is_none() {
            return;
        }
        let (local_ms, has_read_all) = (self.clock_of(index).steady_ms, self.has_read_all(index));
        let gateway = self.gateway(index);
        if has_read_all {
            gateway.empty_ms = local_ms;
        }
        if local_ms >= gateway.heard_ms + SILENCE_MS {
            self.drop_uplink(index);
        }
        let jobs = &mut self.gateway(index).jobs;
        let overdue = jobs.extract_if(.., |_, job| job.deadline_ms <= local_ms + TICK_MS);
        for (id, job) in overdue.collect::<Vec<_>>() {
            if let Some(link) = self.gateway(index).uplink {
                self.pass_along(link, index, move |world, master| {
                    world.cancel_callers(master, |origin| origin == (link, id));
                });
            }
            let heard = if job.copies > 0 { Heard::Unknown } else { Heard::NotDone };
            self.transmit(job.socket, index, move |world, _| world.end_call(id, heard));
        }
        self.connect_gateway(index);
        self.pulse(index);
    }

    pub(super) fn show_gateway(&mut self, index: Host, view: &ClusterView) {
        let master = view.replica_group(REPLICA_GROUP).and_then(|group| {
            let name = &group.master.as_ref()?.broker;
            Some((group.epoch, self.brokers.iter().position(|it| it.name == *name)?))
        });
        if self.gateway(index).master != master {
            self.gateway(index).master = master;
            self.drop_uplink(index);
            self.connect_gateway(index);
        }
    }

    fn drop_uplink(&mut self, index: Host) {
        match self.gateway(index).uplink.take() {
            Some(link @ Link::Local(_)) => self.drop_downlink(index, link),
            Some(Link::Remote(connection)) => self.hang_up(connection, index, false),
            None => {}
        }
    }

    fn connect_gateway(&mut self, index: Host) {
        let Gateway { master: Some((epoch, master)), uplink: None, .. } = *self.gateway(index)
        else {
            return;
        };
        if self.running(master).is_none_or(|it| it.downlinks.epoch != Some(epoch)) {
            return;
        }
        let link = if master == index {
            Link::Local(epoch)
        } else if let Some(connection) = self.connect([index, master], Self::on_uplink_closed) {
            Link::Remote(connection)
        } else {
            return;
        };
        let downlinks = self.downlinks(master);
        downlinks.links.insert(link);
        downlinks.next_pulse_ms = 0;
        let local_ms = self.clock_of(index).steady_ms;
        let gateway = self.gateway(index);
        (gateway.uplink, gateway.has_pulsed, gateway.heard_ms) = (Some(link), false, local_ms);
        for definition in self.definitions() {
            self.ask_master(index, link, NOBODY, LogDeadline::NEVER, definition);
        }
        self.pulse(master);
    }

    fn on_uplink_closed(&mut self, host: Host, connection: ConnectionId) {
        let link = Link::Remote(connection);
        self.gateway(host).uplink.take_if(|current| *current == link);
        self.drop_downlink(host, link);
    }

    fn drop_downlink(&mut self, master: Host, link: Link) {
        self.downlinks(master).links.remove(&link);
        self.cancel_callers(master, |(from, _)| from == link);
    }

    fn cancel_callers(&mut self, master: Host, is_meant: impl Fn((Link, CallId)) -> bool) {
        let meant = self.downlinks(master).callers.extract_if(.., |_, origin| is_meant(*origin));
        for (caller, _) in meant.collect::<Vec<_>>() {
            self.tell(master, Event::Cancel(caller));
        }
    }

    /// Hangs up on every gateway once the epoch is over, which makes each repeat its calls.
    pub(super) fn keep_epoch(&mut self, master: Host, epoch: Option<Epoch>) {
        let downlinks = self.downlinks(master);
        if downlinks.epoch == epoch {
            return;
        }
        for link in std::mem::replace(downlinks, Downlinks { epoch, ..Downlinks::default() }).links
        {
            match link {
                Link::Local(_) => self.gateway(master).uplink = None,
                Link::Remote(connection) => self.hang_up(connection, master, false),
            }
        }
    }

    fn pulse(&mut self, master: Host) {
        let now = self.clock_of(master);
        let Some(time) = self.running(master).and_then(|it| it.replica.log_time(now)) else {
            return;
        };
        let downlinks = self.downlinks(master);
        if now.steady_ms < downlinks.next_pulse_ms {
            return;
        }
        downlinks.next_pulse_ms = now.steady_ms + PULSE_MS;
        for link in downlinks.links.clone() {
            self.pass_along(link, master, move |world, index| {
                let local_ms = world.clock_of(index).steady_ms;
                let gateway = world.gateway(index);
                gateway.heard_ms = local_ms;
                gateway.pulses_ms.push(local_ms);
                gateway.clock.on_pulse(local_ms, time);
                if !std::mem::replace(&mut gateway.has_pulsed, true) {
                    for id in gateway.jobs.keys().copied().collect::<Vec<_>>() {
                        world.forward(index, id);
                    }
                }
            });
        }
    }
}
