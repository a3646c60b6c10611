//! A client's call: it goes to any broker, and is given up when its time is over.

use std::collections::BTreeMap;

use gimbal_delivery::{Refusal, Reply, Request};
use gimbal_store::Epoch;

use super::World;
use super::audit::Deed;
use super::network::{APPLICATION, ConnectionId, Host};

/// For which clients avoid a broker that has failed them.
const SHUN_MS: u64 = 1000;
const REPEAT_AFTER_MS: u64 = 50;

pub(super) type CallId = u64;
type Then = Box<dyn FnOnce(&mut World, Heard)>;

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly every one is a reply")]
pub(super) enum Heard {
    /// With the epoch of the master that gave it, and when it did.
    Reply(Reply, (Epoch, u64)),
    Refused(Refusal),
    NotDone,
    Unknown,
}

#[derive(Clone)]
pub(super) struct Call {
    pub request: Request,
    /// What it may cause, which must not happen once it has been given up.
    pub deeds: Vec<Deed>,
    /// Calls with the same number take the same broker while that works.
    pub route: Option<u64>,
}

#[derive(Default)]
pub(super) struct Calls {
    open: BTreeMap<CallId, Open>,
    sockets: BTreeMap<Host, ConnectionId>,
    shunned_until_ms: BTreeMap<Host, u64>,
    /// Calls other than polls, and what waits to make one.
    pub unfinished: usize,
}

struct Open {
    broker: Host,
    deadline_ms: u64,
    is_poll: bool,
    then: Then,
}

impl Call {
    pub fn new(request: Request, deed: Option<Deed>) -> Self {
        Self { request, deeds: Vec::from_iter(deed), route: None }
    }
}

impl World {
    pub(super) fn call(&mut self, call: Call, then: impl FnOnce(&mut Self, Heard) + 'static) {
        let Call { mut request, deeds, route } = call;
        let (id, broker) = (self.next_id(), self.choose_broker(route));
        let wait_ms = request.wait_ms().copied();
        let timeout_ms = self.workload.timeout_ms + wait_ms.unwrap_or(0);
        let (deadline_ms, is_poll) = (self.now_ms + timeout_ms, wait_ms.is_some());
        self.calls.unfinished += usize::from(!is_poll);
        self.calls.open.insert(id, Open { broker, deadline_ms, is_poll, then: Box::new(then) });
        let Some(socket) = self.socket_to(broker) else {
            return self.after(1, move |world| world.end_call(id, Heard::NotDone));
        };
        self.transmit(socket, APPLICATION, move |world, broker| {
            world.admit(broker, socket, id, request, timeout_ms)
        });
        let arrived_ms = self.network.clear_ms(socket).unwrap_or(self.now_ms);
        self.await_deeds(id, deeds, arrived_ms, timeout_ms);
    }

    /// Repeats the call until a master has decided it.
    pub(super) fn insist(
        &mut self,
        call: Call,
        then: impl FnOnce(&mut Self, Result<Reply, Refusal>) + 'static,
    ) {
        self.call(call.clone(), move |world, heard| match heard {
            Heard::Reply(reply, _) => then(world, Ok(reply)),
            Heard::Refused(refusal) => then(world, Err(refusal)),
            Heard::NotDone | Heard::Unknown => {
                world.later(REPEAT_AFTER_MS, |world| world.insist(call, then))
            }
        });
    }

    /// The clients are not idle until it has happened.
    pub(super) fn later(&mut self, delay_ms: u64, action: impl FnOnce(&mut Self) + 'static) {
        self.calls.unfinished += 1;
        self.after(delay_ms, move |world| {
            world.calls.unfinished -= 1;
            action(world);
        });
    }

    /// Whether only polls are unanswered.
    pub(super) fn is_idle(&self) -> bool {
        self.calls.unfinished == 0
    }

    pub(super) fn end_call(&mut self, id: CallId, heard: Heard) {
        let Some(Open { broker, is_poll, then, .. }) = self.calls.open.remove(&id) else { return };
        self.calls.unfinished -= usize::from(!is_poll);
        if matches!(heard, Heard::NotDone | Heard::Unknown) {
            self.calls.shunned_until_ms.insert(broker, self.now_ms + SHUN_MS);
        }
        then(self, heard);
    }

    /// Some clients close the connection then. What they wrote is still there to be read.
    pub(super) fn give_up_overdue_calls(&mut self) {
        let overdue = self.calls.open.iter().filter(|(_, call)| call.deadline_ms <= self.now_ms);
        for (id, broker) in overdue.map(|(id, call)| (*id, call.broker)).collect::<Vec<_>>() {
            self.end_call(id, Heard::Unknown);
            if self.random.u8(..8) == 0
                && let Some(&socket) = self.calls.sockets.get(&broker)
            {
                self.hang_up(socket, APPLICATION, false);
                self.on_socket_closed(APPLICATION, socket);
            }
        }
    }

    fn choose_broker(&mut self, route: Option<u64>) -> Host {
        let count = self.brokers.len();
        let first = route.map_or_else(|| self.random.usize(..count), |it| it as usize % count);
        let is_trusted = |broker: &Host| {
            self.calls.shunned_until_ms.get(broker).is_none_or(|until_ms| *until_ms <= self.now_ms)
        };
        (first..first + count).map(|it| it % count).find(is_trusted).unwrap_or(first)
    }

    /// The kernel accepts connections for a frozen process too.
    fn socket_to(&mut self, broker: Host) -> Option<ConnectionId> {
        if let Some(socket) = self.calls.sockets.get(&broker) {
            return Some(*socket);
        }
        self.brokers[broker].process.as_ref()?;
        let socket = self.connect([APPLICATION, broker], Self::on_socket_closed)?;
        self.calls.sockets.insert(broker, socket);
        Some(socket)
    }

    /// A gateway goes on with the calls of a client that has gone.
    fn on_socket_closed(&mut self, host: Host, socket: ConnectionId) {
        if host != APPLICATION {
            return;
        }
        let sockets = &mut self.calls.sockets;
        let Some((broker, _)) = sockets.extract_if(.., |_, it| *it == socket).next() else {
            return;
        };
        let broken = self.calls.open.iter().filter(|(_, call)| call.broker == broker);
        for id in broken.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.end_call(id, Heard::Unknown);
        }
    }

    /// A machine that has lost its power answers its old connections with a reset.
    pub(super) fn reset_socket_to(&mut self, broker: Host) {
        if let Some(&socket) = self.calls.sockets.get(&broker) {
            self.hang_up(socket, APPLICATION, true);
            self.on_socket_closed(APPLICATION, socket);
        }
    }
}
