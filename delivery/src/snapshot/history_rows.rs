//! Turns what is remembered of settled messages into a snapshot's rows, and back.

use std::sync::Arc;

use gimbal_store::record::{SubscriptionId, TopicId};

use super::schema::{self, Stretch};
use crate::State;
use crate::catalog::{Ranges, Topic};
use crate::crew::CrewFilter;
use crate::history::{FilterSet, History, Outcome, PresentFilters, QueueHistory};
use crate::subscription::Subscription;

pub(super) fn history(
    (&id, subscription): (&SubscriptionId, &Arc<Subscription>),
) -> Option<schema::History> {
    let history = Some(&subscription.history).filter(|history| !history.is_blank())?;
    let texts = |set: &FilterSet| set.iter().map(|filter| filter.text.clone()).collect();
    Some(schema::History {
        id,
        filter_sets: history.filter_sets.iter().map(texts).collect(),
        present: match history.present {
            PresentFilters::Unknown => schema::PresentFilters::Unknown,
            PresentFilters::NoneYet => schema::PresentFilters::NoneYet,
            PresentFilters::Set(index) => schema::PresentFilters::Set(index),
        },
        queues: history.queues.iter().map(|(queue, past)| queue_row(*queue, past)).collect(),
    })
}

fn queue_row(queue: u16, past: &QueueHistory) -> schema::QueueHistory {
    let stretches = past.stretches.iter().map(|&(end, outcome)| match outcome {
        Outcome::Present => (end, Stretch::Present),
        Outcome::Read(bits) => (end, Stretch::Read(bits)),
        Outcome::BeforeStart => (end, Stretch::BeforeStart),
        Outcome::Dropped => (end, Stretch::Dropped),
        Outcome::Unknown => (end, Stretch::Unknown),
    });
    let dropped_keys = past.dropped_keys.iter().map(|(key, range)| (*key, range.start, range.end));
    schema::QueueHistory {
        queue,
        stretches: stretches.collect(),
        dropped_keys: dropped_keys.collect(),
        replays: past.replays.clone(),
    }
}

fn queue_history(row: schema::QueueHistory) -> (u16, QueueHistory) {
    let stretches = row.stretches.into_iter().map(|(end, stretch)| match stretch {
        Stretch::Present => (end, Outcome::Present),
        Stretch::Read(bits) => (end, Outcome::Read(bits)),
        Stretch::BeforeStart => (end, Outcome::BeforeStart),
        Stretch::Dropped => (end, Outcome::Dropped),
        Stretch::Unknown => (end, Outcome::Unknown),
    });
    let dropped_keys = row.dropped_keys.into_iter().map(|(key, start, end)| (key, start..end));
    let (stretches, dropped_keys) = (stretches.collect(), dropped_keys.collect());
    (row.queue, QueueHistory { stretches, dropped_keys, replays: row.replays })
}

pub(super) fn purged((&topic, letters): (&TopicId, &Arc<Topic>)) -> Option<schema::Purged> {
    let runs = Vec::from_iter(letters.purged.runs.clone());
    (!runs.is_empty()).then_some(schema::Purged { topic, runs })
}

impl State {
    pub(super) fn restore_history(&mut self, row: schema::History) {
        let sets = row
            .filter_sets
            .iter()
            .map(|texts| FilterSet::from_iter(texts.iter().map(CrewFilter::new)));
        let history = History {
            filter_sets: sets.collect(),
            present: match row.present {
                schema::PresentFilters::Unknown => PresentFilters::Unknown,
                schema::PresentFilters::NoneYet => PresentFilters::NoneYet,
                schema::PresentFilters::Set(index) => PresentFilters::Set(index),
            },
            queues: row.queues.into_iter().map(queue_history).collect(),
        };
        self.subscriptions.change(row.id, |subscription| subscription.history = history.into());
    }

    pub(super) fn restore_purged(&mut self, row: schema::Purged) {
        if let Some(letters) = self.topics.get_mut(row.topic) {
            letters.purged = Ranges::new(row.runs.into_iter().collect());
        }
    }
}
