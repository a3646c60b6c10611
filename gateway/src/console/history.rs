//! The last hour's rates and lag, so that a chart is full when an operator first opens it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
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
    latest: BTreeMap<Subject, Figures>,
    /// Then a subject that `latest` lacks is idle. Otherwise it is unknown.
    is_latest_complete: bool,
    counts: Counts,
    /// The wall time at which it began, by the clock as it was at the last sample.
    origin_unix_ms: u64,
}

#[derive(Default)]
struct Counts {
    at_ms: u64,
    /// Messages so far, by topic and by the group that they were delivered to, if any.
    messages: BTreeMap<(String, String), u64>,
    /// Every replica group answered, so a count that it lacks was 0.
    is_complete: bool,
}

pub async fn keep(history: &Mutex<History>, broker: &Broker) {
    let origin = Instant::now();
    loop {
        let started = Instant::now();
        let measured = broker
            .call(Request::Measure(Measure::default()), gimbal_broker::Deadline::after(TIMEOUT))
            .await;
        let mut pause = INTERVAL;
        if let Ok(Reply::Measurements(measured)) = measured {
            let at_ms = origin.elapsed().as_millis() as u64;
            let mut history = history.lock().expect("nothing panics under it");
            history.origin_unix_ms = unix_ms().saturating_sub(at_ms);
            history.add(at_ms, measured);
            pause = (started.elapsed() * PAUSE_FACTOR).clamp(INTERVAL, LONGEST_INTERVAL);
        } else {
            let mut history = history.lock().expect("nothing panics under it");
            (history.latest, history.is_latest_complete) = (BTreeMap::new(), false);
        }
        sleep(pause).await;
    }
}

impl History {
    /// Leaves out the subjects that lack a part, which would pass for a drop in traffic.
    fn add(&mut self, at_ms: u64, measured: Measurements) {
        let is_whole = measured.missing.is_empty();
        let fresh = Counts { at_ms, messages: BTreeMap::new(), is_complete: is_whole };
        let before = mem::replace(&mut self.counts, fresh);
        let mut rate = |topic: &str, group: &str, count: u64| {
            let key = (topic.to_owned(), group.to_owned());
            let earlier = before.messages.get(&key).copied().or(before.is_complete.then_some(0));
            self.counts.messages.insert(key, count);
            let added = count.saturating_sub(earlier?);
            Some(added as f32 * 1000.0 / at_ms.saturating_sub(before.at_ms).max(1) as f32)
        };
        let (mut figures, mut unknown) = (BTreeMap::<Subject, Figures>::new(), BTreeSet::new());
        for it in measured.topics.iter().filter(|it| !it.topic.starts_with(DEAD_LETTER_PREFIX)) {
            let topic = Subject::Topic(it.topic.clone());
            let sent = if it.partial { None } else { rate(&it.topic, "", it.messages) };
            let Some(sent) = sent else {
                unknown.insert(topic);
                continue;
            };
            for subject in [Subject::Cluster, topic] {
                figures.entry(subject).or_default().sent += sent;
            }
        }
        for it in &measured.subscriptions {
            let (topic, group) =
                (Subject::Topic(it.topic.clone()), Subject::Group(it.group.clone()));
            let delivered =
                if it.partial { None } else { rate(&it.topic, &it.group, it.delivered) };
            let Some(delivered) = delivered else {
                unknown.insert(topic);
                continue;
            };
            let sent = figures.get(&topic).map_or(0.0, |it| it.sent);
            figures.entry(group.clone()).or_default().sent += sent;
            for subject in [Subject::Cluster, topic, group] {
                let sum = figures.entry(subject).or_default();
                sum.delivered += delivered;
                sum.lag += lag_of(it);
            }
        }
        let is_complete = is_whole && before.is_complete;
        if is_complete {
            figures.retain(|_, it| *it != Figures::default());
        } else {
            // A group may also read topics of which nothing was heard.
            figures.retain(|subject, _| {
                matches!(subject, Subject::Topic(_)) && !unknown.contains(subject)
            });
        }
        self.push(at_ms, figures, is_complete);
    }

    fn push(&mut self, at_ms: u64, figures: BTreeMap<Subject, Figures>, is_complete: bool) {
        self.is_latest_complete = is_complete;
        let mut ranked = Vec::from_iter(&figures);
        ranked.sort_by_key(|(subject, it)| {
            Reverse((**subject == Subject::Cluster, it.lag + (it.sent + it.delivered) as u64))
        });
        let kept = ranked.iter().take(MAX_SUBJECTS).map(|&(subject, it)| (subject.clone(), *it));
        let is_complete = is_complete && ranked.len() <= MAX_SUBJECTS;
        self.samples.push_back(Sample { at_ms, figures: kept.collect(), is_complete });
        while self.samples.len() > MAX_SAMPLES || self.samples[0].at_ms + SPAN_MS < at_ms {
            self.samples.pop_front();
        }
        self.latest = figures;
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
        let latest = Vec::from_iter(&self.latest);
        json!({ "points": points, "latest": latest, "is_complete": self.is_latest_complete })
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
    fn an_outage_leaves_only_the_rates_of_topics_that_are_whole() {
        let mut history = History::default();
        history.add(1000, measured([("t0".into(), 100), ("spread".into(), 900)], 0));
        let mut partial = measured([("t0".into(), 110), ("spread".into(), 400)], 0);
        (partial.topics[1].partial, partial.missing) = (true, vec!["g2".into()]);
        history.add(2000, partial);
        for (at_ms, count) in [(3000, 905), (4000, 907)] {
            history.add(at_ms, measured([("t0".into(), 110), ("spread".into(), count)], 0));
        }
        let rates = |subject| {
            let points = history.report(&subject)["points"].take();
            Vec::from_iter(points.as_array().unwrap().iter().map(|it| it["sent"].as_f64().unwrap()))
        };
        assert_eq!(rates(Subject::Topic("t0".into())), [10.0, 0.0, 0.0]);
        assert_eq!(rates(Subject::Topic("spread".into())), [2.0]);
        assert_eq!(rates(Subject::Cluster), [2.0]);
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
