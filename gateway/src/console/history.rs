//! The last hour's rates and lag, so that a chart is full when an operator first opens it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use gimbal_broker::Broker;
use gimbal_proto::v1::{DEAD_LETTER_PREFIX, Measure, Measurements, Reply, Request};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::metrics::{lag_of, unix_ms};

const INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// Where there is much to measure, the pause grows to this many times what measuring took.
const PAUSE_FACTOR: u32 = 50;
const TIMEOUT: Duration = Duration::from_secs(2);
const SPAN_MS: u64 = 60 * 60 * 1000;
const MAX_SAMPLES: usize = 720;
/// A sample keeps the whole cluster, and the busiest topics and groups.
const MAX_SUBJECTS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(tag = "of", content = "name", rename_all = "snake_case")]
pub enum Subject {
    Cluster,
    Topic(String),
    Group(String),
}

/// The first two are per second.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
struct Figures {
    sent: f32,
    delivered: f32,
    lag: u64,
}

struct Sample {
    /// Like all times here, on the monotonic clock since the history began.
    at_ms: u64,
    figures: Vec<(Subject, Figures)>,
    /// Then a subject that it lacks was idle.
    is_complete: bool,
}

#[derive(Default)]
pub struct History {
    samples: VecDeque<Sample>,
    /// Of every subject that is not idle; absent while they cannot be measured.
    latest: Option<BTreeMap<Subject, Figures>>,
    /// With their time.
    counts: Option<(u64, Counts)>,
    /// The wall time at which it began, by the clock as it was at the last sample.
    origin_unix_ms: u64,
}

/// Messages so far, by topic and by the group that they were delivered to, if any.
type Counts = BTreeMap<(String, String), u64>;

pub async fn keep(history: &Mutex<History>, broker: &Broker) {
    let origin = Instant::now();
    loop {
        let started = Instant::now();
        let measured = broker
            .call(Request::Measure(Measure::default()), gimbal_broker::Deadline::after(TIMEOUT))
            .await;
        let mut pause = INTERVAL;
        // A part of the cluster would pass for a drop in traffic.
        if let Ok(Reply::Measurements(measured)) = measured
            && measured.missing.is_empty()
        {
            let at_ms = origin.elapsed().as_millis() as u64;
            let mut history = history.lock().expect("nothing panics under it");
            history.origin_unix_ms = unix_ms().saturating_sub(at_ms);
            history.add(at_ms, measured);
            pause = (started.elapsed() * PAUSE_FACTOR).clamp(INTERVAL, LONGEST_INTERVAL);
        } else {
            history.lock().expect("nothing panics under it").latest = None;
        }
        sleep(pause).await;
    }
}

impl History {
    fn add(&mut self, at_ms: u64, measured: Measurements) {
        let (before, mut counts) = (self.counts.take(), BTreeMap::new());
        let mut rate = |topic: &str, group: &str, count: u64| {
            let key = (topic.to_owned(), group.to_owned());
            let rate = before.as_ref().map_or(0.0, |(then_ms, counts)| {
                let added = count.saturating_sub(counts.get(&key).copied().unwrap_or(0));
                added as f32 * 1000.0 / at_ms.saturating_sub(*then_ms).max(1) as f32
            });
            counts.insert(key, count);
            rate
        };
        let mut figures = BTreeMap::<Subject, Figures>::new();
        for it in measured.topics.iter().filter(|it| !it.topic.starts_with(DEAD_LETTER_PREFIX)) {
            let sent = rate(&it.topic, "", it.messages);
            for subject in [Subject::Cluster, Subject::Topic(it.topic.clone())] {
                figures.entry(subject).or_default().sent += sent;
            }
        }
        for it in &measured.subscriptions {
            let delivered = rate(&it.topic, &it.group, it.delivered);
            let (topic, group) =
                (Subject::Topic(it.topic.clone()), Subject::Group(it.group.clone()));
            let sent = figures.get(&topic).map_or(0.0, |it| it.sent);
            figures.entry(group.clone()).or_default().sent += sent;
            for subject in [Subject::Cluster, topic, group] {
                let sum = figures.entry(subject).or_default();
                sum.delivered += delivered;
                sum.lag += lag_of(it);
            }
        }
        self.counts = Some((at_ms, counts));
        if before.is_some() {
            figures.retain(|_, it| *it != Figures::default());
            self.push(at_ms, figures);
        }
    }

    fn push(&mut self, at_ms: u64, figures: BTreeMap<Subject, Figures>) {
        let mut ranked = Vec::from_iter(&figures);
        ranked.sort_by_key(|(subject, it)| {
            Reverse((**subject == Subject::Cluster, it.lag + (it.sent + it.delivered) as u64))
        });
        let kept = ranked.iter().take(MAX_SUBJECTS).map(|&(subject, it)| (subject.clone(), *it));
        let is_complete = ranked.len() <= MAX_SUBJECTS;
        self.samples.push_back(Sample { at_ms, figures: kept.collect(), is_complete });
        while self.samples.len() > MAX_SAMPLES || self.samples[0].at_ms + SPAN_MS < at_ms {
            self.samples.pop_front();
        }
        self.latest = Some(figures);
    }

    /// The subject's points, the oldest first, and everything's newest figures.
    pub fn report(&self, subject: &Subject) -> Value {
        let point = |sample: &Sample| {
            let kept = sample.figures.iter().find(|(it, _)| it == subject).map(|(_, it)| *it);
            let Figures { sent, delivered, lag } =
                kept.or(sample.is_complete.then(Figures::default))?;
            let at_ms = self.origin_unix_ms + sample.at_ms;
            Some(json!({ "at_ms": at_ms, "sent": sent, "delivered": delivered, "lag": lag }))
        };
        let points = Vec::from_iter(self.samples.iter().filter_map(point));
        json!({ "points": points, "latest": self.latest.as_ref().map(Vec::from_iter) })
    }
}

#[cfg(test)]
mod tests {
    use gimbal_proto::v1::{Subscription, TopicTraffic};

    use super::*;

    fn measured(topics: impl IntoIterator<Item = (String, u64)>, delivered: u64) -> Measurements {
        let traffic = |(topic, messages)| TopicTraffic { topic, messages, ..Default::default() };
        let (topic, group) = ("t0".to_owned(), "g".to_owned());
        let subscription = Subscription {
            topic,
            group,
            delivered,
            backlog: 3,
            parked_keys: 1,
            ..Default::default()
        };
        Measurements {
            topics: topics.into_iter().map(traffic).collect(),
            subscriptions: vec![subscription],
            ..Default::default()
        }
    }

    #[test]
    fn a_deleted_topic_and_dead_letters_do_not_bend_the_rates() {
        let mut history = History::default();
        history.add(1000, measured([("t0".into(), 100), ("gone".into(), 900)], 50));
        history.add(3000, measured([("t0".into(), 120), ("%DLQ%g".into(), 8)], 54));
        let expected = json!([{ "at_ms": 3000, "sent": 10.0, "delivered": 2.0, "lag": 4 }]);
        for subject in [Subject::Cluster, Subject::Topic("t0".into()), Subject::Group("g".into())] {
            assert_eq!(history.report(&subject)["points"], expected, "{subject:?}");
        }
        assert_eq!(history.report(&Subject::Topic("idle".into()))["points"][0]["sent"], 0.0);
    }

    #[test]
    fn it_keeps_an_hour_of_the_busiest_and_invents_nothing_for_the_rest() {
        let mut history = History::default();
        for minute in 0..100 {
            let topics = (0..150).map(|it| (format!("t{it}"), 60 * minute * it));
            history.add(minute * 60_000, measured(topics, 0));
        }
        let points = |subject| history.report(&subject)["points"].as_array().unwrap().len();
        assert_eq!(points(Subject::Cluster), 61);
        assert_eq!(points(Subject::Topic("t149".into())), 61);
        assert_eq!(points(Subject::Topic("t1".into())), 0);
    }
}
