//! Connections behave as TCP does: in order, held up by a partition, and losing their tail when
//! they are reset.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::World;

/// A broker by its index, or one of these.
pub(super) type Host = usize;
pub(super) const CONTROLLER: Host = 8;
pub(super) const APPLICATION: Host = 9;

pub(super) type ConnectionId = u64;
type Delivery = Box<dyn FnOnce(&mut World)>;
/// Tells one end that the connection is over.
type OnClosed = fn(&mut World, Host, ConnectionId);

#[derive(Default)]
pub(super) struct Network {
    connections: BTreeMap<ConnectionId, Connection>,
    /// From the first to the second, nothing gets through.
    blocked: BTreeSet<(Host, Host)>,
    /// All that this host sends or is sent takes this much longer.
    pub slow: Option<(Host, u64)>,
}

struct Connection {
    hosts: [Host; 2],
    /// For each end: what is on its way there, and whether it still listens.
    arriving: [VecDeque<Delivery>; 2],
    open: [bool; 2],
    on_closed: OnClosed,
}

impl World {
    pub(super) fn connect(
        &mut self,
        hosts: [Host; 2],
        on_closed: OnClosed,
    ) -> Option<ConnectionId> {
        let [one, other] = hosts;
        if self.network.blocked.contains(&(one, other))
            || self.network.blocked.contains(&(other, one))
        {
            return None;
        }
        let id = self.next_id();
        self.network.connections.insert(
            id,
            Connection { hosts, arriving: Default::default(), open: [true; 2], on_closed },
        );
        Some(id)
    }

    pub(super) fn transmit(
        &mut self,
        id: ConnectionId,
        from: Host,
        deliver: impl FnOnce(&mut Self, Host) + 'static,
    ) {
        let Some(connection) = self.network.connections.get_mut(&id) else { return };
        let end = usize::from(connection.hosts[0] == from);
        if connection.open == [true; 2] {
            let to = connection.hosts[end];
            connection.arriving[end].push_back(Box::new(move |world| deliver(world, to)));
            let slow = self.network.slow.filter(|(host, _)| [from, to].contains(host));
            let latency_ms = self.latency_ms() + slow.map_or(0, |(_, delay_ms)| delay_ms);
            self.after(latency_ms, move |world| world.arrive(id, end));
        }
    }

    fn arrive(&mut self, id: ConnectionId, end: usize) {
        let Some(connection) = self.network.connections.get_mut(&id) else { return };
        if !self.network.blocked.contains(&(connection.hosts[1 - end], connection.hosts[end]))
            && let Some(deliver) = connection.arriving[end].pop_front()
        {
            deliver(self);
        }
    }

    /// The other end hears of it after all that was sent before, unless the host has `vanished`.
    pub(super) fn hang_up(&mut self, id: ConnectionId, host: Host, vanished: bool) {
        let Some(on_closed) = self.network.connections.get(&id).map(|it| it.on_closed) else {
            return;
        };
        if !vanished {
            self.transmit(id, host, move |world, other| {
                world.network.connections.remove(&id);
                on_closed(world, other, id);
            });
        }
        let connection = self.network.connections.get_mut(&id).expect("it was found just now");
        let end = usize::from(connection.hosts[1] == host);
        connection.open[end] = false;
        connection.arriving[end].clear();
        if vanished {
            connection.arriving[1 - end].clear();
        }
        if connection.open == [false; 2] {
            self.network.connections.remove(&id);
        }
    }

    pub(super) fn hang_up_all(&mut self, host: Host, vanished: bool) {
        let own = self.network.connections.iter().filter(|(_, it)| it.hosts.contains(&host));
        for id in own.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.hang_up(id, host, vanished);
        }
    }

    /// Loses whatever is on its way, in both directions.
    pub(super) fn reset_a_connection(&mut self) {
        let Some(id) = self.random.choice(self.network.connections.keys().copied()) else { return };
        let connection = self.network.connections.remove(&id).expect("it was chosen just now");
        for (host, open) in connection.hosts.into_iter().zip(connection.open) {
            if open {
                (connection.on_closed)(self, host, id);
            }
        }
    }

    pub(super) fn block(&mut self, from: Host, to: Host) {
        self.network.blocked.insert((from, to));
    }

    pub(super) fn heal_network(&mut self) {
        self.network.blocked.clear();
        self.network.slow = None;
        let held = self.network.connections.iter().flat_map(|(id, connection)| {
            (0..2).flat_map(move |end| {
                std::iter::repeat_n((*id, end), connection.arriving[end].len())
            })
        });
        for (id, end) in held.collect::<Vec<_>>() {
            let latency_ms = self.latency_ms();
            self.after(latency_ms, move |world| world.arrive(id, end));
        }
    }
}
