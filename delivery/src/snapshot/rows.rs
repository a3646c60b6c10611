//! Turns the state into a snapshot's rows, and back.

use std::sync::Arc;

use gimbal_store::record::{CrewMember, FilterText, GroupId, SubscriptionId, TopicId};

use super::schema;
use crate::catalog::{Group, Ranges, Topic};
use crate::clock::Clock;
use crate::crew::{Crew, CrewFilter};
use crate::losses::{Loss, Losses};
use crate::producers::Session;
use crate::subscription::{Cause, Key, Lease, Offsets, Open, Phase, Subscription};
use crate::timers::Timer;
use crate::transactions::{Stage, Transaction};
use crate::window::Window;
use crate::{Counts, State};

pub(super) fn head(state: &State) -> schema::Head {
    let Clock { log_ms, wall_ms, is_version_1, openings, leaps, restored_ms } = state.clock.clone();
    schema::Head {
        last_ticket: state.last_ticket,
        retained_from: state.retained_from,
        expired_unread: state.expired_unread,
        log_ms,
        wall_ms,
        is_version_1,
        openings: openings.into(),
        leaps: leaps.into(),
        restored_ms,
        next_topic: state.topics.next_id,
        next_group: state.groups.next_id,
        deleted_topics: state.topics.deleted.clone().into(),
        deleted_groups: state.groups.deleted.clone().into(),
        sessions_complete_from_ms: state.producers.complete_from_ms,
        settings: state.settings,
    }
}

pub(super) fn losses(state: &State) -> Option<schema::Losses> {
    let Losses { count, positions, recent } = state.losses.clone();
    let recent = recent.into_iter().map(|it| (it.position, it.topic, it.place, it.at_ms));
    let (positions, recent) = (positions.into_iter().collect(), recent.collect());
    (count > 0).then_some(schema::Losses { count, positions, recent })
}

pub(super) fn topic((&id, topic): (&TopicId, &Arc<Topic>)) -> schema::Topic {
    let Topic { definition, starts, ends, bytes, expired, first_stored_ms, removed, purged: _ } =
        Topic::clone(topic);
    let removed = removed.runs.into_iter().collect();
    schema::Topic { id, definition, starts, ends, bytes, expired, first_stored_ms, removed }
}

pub(super) fn group((&id, group): (&GroupId, &Arc<Group>)) -> schema::Group {
    let Group { definition, created_at, created_ms, has_locked } = Group::clone(group);
    schema::Group { id, definition, created_at, created_ms, has_locked }
}

pub(super) fn subscription(
    id: SubscriptionId,
    subscription: &Subscription,
) -> schema::Subscription {
    let Subscription { keys, members, leases, .. } = subscription;
    let open = subscription.open.iter().map(|(&slot, open)| {
        let Open { at, marks, attempt, ticket, filter, phase } = *open;
        let phase = match phase {
            Phase::Leased { until_ms, last } => schema::Phase::Leased { until_ms, last },
            Phase::Waiting { until_ms } => schema::Phase::Waiting { until_ms },
            Phase::Parked { reason, since_ms } => schema::Phase::Parked { reason, since_ms },
        };
        schema::Open { slot, at, marks, attempt, ticket, filter, phase }
    });
    let waiting = keys.by_id.iter().map(|(&(key, queue), waiting)| {
        let Key { open, backlog, next, turn, is_parked: _ } = waiting.clone();
        schema::Key { key, queue, open: open.into(), backlog, next, turn }
    });
    let clients = members.clients.iter().map(|(key, (client_id, filter))| {
        (*key, client_id.clone(), FilterText::clone(&members.filters[filter].text))
    });
    let granted = leases.by_ticket.iter().map(|(&ticket, lease)| {
        let Lease { request, holder, slots, held: _ } = lease.clone();
        schema::Lease { ticket, request, holder, slots: slots.to_vec() }
    });
    let superseded = leases.superseded.iter().map(|(&(ticket, slot), cause)| match cause {
        Cause::Failed => (ticket, slot, schema::Superseded::Failed),
        Cause::Taken => (ticket, slot, schema::Superseded::Taken),
    });
    let Counts { delivered, delivered_bytes, acknowledged, dead_lettered, expired } =
        subscription.counts;
    schema::Subscription {
        id,
        cursors: subscription.cursors.clone(),
        open: open.collect(),
        keys: waiting.collect(),
        last_turn: keys.last_turn,
        skipped: subscription.skipped.clone().into_iter().collect(),
        receives: subscription.receives,
        members: clients.collect(),
        counts: schema::Counts { delivered, delivered_bytes, acknowledged, dead_lettered, expired },
        offsets: subscription.offsets.as_ref().map(offsets),
        generation: subscription.generation,
        leases: granted.collect(),
        lease_of_request: leases.by_request.clone().into_iter().collect(),
        superseded: superseded.collect(),
        reset_after: subscription.reset_after,
    }
}

fn offsets(offsets: &Offsets) -> schema::Offsets {
    let Offsets { unplaced, moved, doubts, by_filter } = offsets.clone();
    let by_filter =
        by_filter.into_values().map(|(filter, own)| (filter.text.clone(), own.to_vec()));
    schema::Offsets {
        unplaced: unplaced.into_iter().collect(),
        moved: moved.into_iter().collect(),
        doubts: doubts.into_iter().collect(),
        by_filter: by_filter.collect(),
    }
}

fn restore_offsets(row: schema::Offsets) -> Offsets {
    let by_filter = row.by_filter.into_iter().map(|(text, own)| {
        let filter = CrewFilter::new(&text);
        (filter.key, (filter, Arc::new(own)))
    });
    Offsets {
        unplaced: row.unplaced.into_iter().collect(),
        moved: row.moved.into_iter().collect(),
        doubts: row.doubts.into_iter().collect(),
        by_filter: by_filter.collect(),
    }
}

pub(super) fn crew(group: GroupId, crew: &Crew) -> schema::Crew {
    let Crew { members, departed, .. } = crew;
    schema::Crew {
        group,
        members: members.iter().map(|(key, member)| (*key, CrewMember::clone(member))).collect(),
        departed: departed.as_deref().cloned(),
        locks: crew.locks().collect(),
    }
}

pub(super) fn timer(&Timer { due_ms, ticket, at }: &Timer) -> schema::Timer {
    schema::Timer { due_ms, ticket, at }
}

pub(super) fn transaction(transaction: &Transaction) -> schema::Transaction {
    let Transaction { message, at, stored_ms, producer, by_group, checks, stage } = *transaction;
    let stage = match stage {
        Stage::CheckAt(time_ms) => schema::Stage::CheckAt(time_ms),
        Stage::EndsAt(time_ms) => schema::Stage::EndsAt(time_ms),
        Stage::Exhausted => schema::Stage::Exhausted,
    };
    schema::Transaction { message, at, stored_ms, producer, by_group, checks, stage }
}

pub(super) fn session(id: u64, session: &Session) -> schema::Session {
    let Session { lowest_awaited, used_ms, complete_from_ms, outcomes } = session.clone();
    schema::Session {
        id,
        lowest_awaited,
        used_ms,
        complete_from_ms,
        outcomes: outcomes.iter().copied().collect(),
    }
}

pub(super) fn empty_window<const WINDOW_MS: u64, const CAPACITY: u64>(
    times: schema::WindowTimes,
) -> Window<WINDOW_MS, CAPACITY> {
    Window::with_marks(times.marks, times.outcomes as usize)
}

impl State {
    pub(super) fn restore_head(&mut self, row: schema::Head) {
        let schema::Head { log_ms, wall_ms, is_version_1, restored_ms, .. } = row;
        let (openings, leaps) = (row.openings.into(), row.leaps.into());
        self.clock = Clock { log_ms, wall_ms, is_version_1, openings, leaps, restored_ms };
        self.last_ticket = row.last_ticket;
        self.retained_from = row.retained_from;
        self.expired_unread = row.expired_unread;
        self.topics.next_id = row.next_topic;
        self.groups.next_id = row.next_group;
        self.topics.deleted = row.deleted_topics.into();
        self.groups.deleted = row.deleted_groups.into();
        self.producers.complete_from_ms = row.sessions_complete_from_ms;
        self.settings = row.settings;
    }

    pub(super) fn restore_losses(&mut self, row: schema::Losses) {
        let loss = |(position, topic, place, at_ms)| Loss { position, topic, place, at_ms };
        self.losses = Losses {
            count: row.count,
            positions: row.positions.into_iter().collect(),
            recent: row.recent.into_iter().map(loss).collect(),
        };
    }

    pub(super) fn restore_topic(&mut self, row: schema::Topic) {
        let schema::Topic {
            id,
            definition,
            starts,
            ends,
            bytes,
            expired,
            first_stored_ms,
            removed,
        } = row;
        let removed = Ranges::new(removed.into_iter().collect());
        self.topics.ids.insert(definition.name.clone(), id);
        let purged = Ranges::default();
        let topic =
            Topic { definition, starts, ends, bytes, expired, first_stored_ms, removed, purged };
        self.topics.items.insert(id, topic.into());
    }

    pub(super) fn restore_group(&mut self, row: schema::Group) {
        let schema::Group { id, definition, created_at, created_ms, has_locked } = row;
        self.groups.ids.insert(definition.name.clone(), id);
        self.groups
            .items
            .insert(id, Group { definition, created_at, created_ms, has_locked }.into());
    }

    pub(super) fn restore_subscription(&mut self, row: schema::Subscription) {
        let mut subscription = Subscription::new(row.cursors);
        for schema::Open { slot, at, marks, attempt, ticket, filter, phase } in row.open {
            let phase = match phase {
                schema::Phase::Leased { until_ms, last } => Phase::Leased { until_ms, last },
                schema::Phase::Waiting { until_ms } => Phase::Waiting { until_ms },
                schema::Phase::Parked { reason, since_ms } => Phase::Parked { reason, since_ms },
            };
            subscription.open.insert(slot, Open { at, marks, attempt, ticket, filter, phase });
        }
        for schema::Key { key, queue, open, backlog, next, turn } in row.keys {
            subscription.keys.by_id.insert(
                (key, queue),
                Key { open: open.into(), backlog, next, turn, is_parked: false },
            );
        }
        for (key, client_id, filter) in row.members {
            subscription.members.join(key, client_id, filter);
        }
        let leases = &mut subscription.leases;
        for schema::Lease { ticket, request, holder, slots } in row.leases {
            leases
                .by_ticket
                .insert(ticket, Lease { request, holder, slots: slots.into(), held: 0 });
        }
        for (ticket, slot, cause) in row.superseded {
            let cause = match cause {
                schema::Superseded::Failed => Cause::Failed,
                schema::Superseded::Taken => Cause::Taken,
            };
            leases.superseded.insert((ticket, slot), cause);
        }
        leases.by_request = row.lease_of_request.into_iter().collect();
        let schema::Counts { delivered, delivered_bytes, acknowledged, dead_lettered, expired } =
            row.counts;
        subscription.counts =
            Counts { delivered, delivered_bytes, acknowledged, dead_lettered, expired };
        subscription.offsets = row.offsets.map(restore_offsets);
        subscription.keys.last_turn = row.last_turn;
        subscription.skipped = row.skipped.into_iter().collect();
        subscription.receives = row.receives;
        subscription.generation = row.generation;
        subscription.reset_after = row.reset_after;
        subscription.rebuild_indexes();
        self.subscriptions.insert(row.id, subscription);
    }

    pub(super) fn restore_crew(&mut self, row: schema::Crew) {
        self.change_crew(row.group, |crew| {
            row.members.into_iter().for_each(|(key, member)| crew.join(key, member));
            row.locks
                .into_iter()
                .for_each(|(queue, owner, until_ms)| crew.lock(queue, owner, until_ms));
            crew.departed = row.departed.map(Arc::new);
        });
    }

    pub(super) fn restore_timer(&mut self, schema::Timer { due_ms, ticket, at }: schema::Timer) {
        self.timers.insert(Timer { due_ms, ticket, at });
    }

    pub(super) fn restore_transaction(&mut self, row: schema::Transaction) {
        let schema::Transaction { message, at, stored_ms, producer, by_group, checks, stage } = row;
        let stage = match stage {
            schema::Stage::CheckAt(time_ms) => Stage::CheckAt(time_ms),
            schema::Stage::EndsAt(time_ms) => Stage::EndsAt(time_ms),
            schema::Stage::Exhausted => Stage::Exhausted,
        };
        let transaction = Transaction { message, at, stored_ms, producer, by_group, checks, stage };
        self.transactions.insert(transaction);
    }

    pub(super) fn restore_session(&mut self, row: schema::Session) {
        let schema::Session { id, lowest_awaited, used_ms, complete_from_ms, outcomes } = row;
        let outcomes = outcomes.into_iter().collect();
        self.producers.add(id, Session { lowest_awaited, used_ms, complete_from_ms, outcomes });
    }
}
