use std::collections::BTreeMap;
use std::fmt::Debug;

use gimbal_proto::limits::{MAX_CONSUMER_GROUPS, MAX_FRAME_BYTES, MAX_TOPICS};
use gimbal_proto::v1::{ClusterView, Code, ConsumerGroup, Failure, Mode, Topic, start};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::{Group, refusal};
use crate::encoding::Protobuf;

/// Keeps a view, and a snapshot, within one frame.
const MAX_CATALOG_BYTES: usize = MAX_FRAME_BYTES / 2;

/// Topics and consumer groups. They are stored and compared whole, whatever fields they have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Catalog {
    topics: BTreeMap<String, Protobuf<Topic>>,
    consumer_groups: BTreeMap<String, Protobuf<ConsumerGroup>>,
    encoded_bytes: usize,
}

impl Catalog {
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.values().map(|stored| &stored.0)
    }

    pub fn consumer_groups(&self) -> impl Iterator<Item = &ConsumerGroup> {
        self.consumer_groups.values().map(|stored| &stored.0)
    }

    pub fn topic_relying_on_memory(&self, group: &str) -> Option<&str> {
        self.topics()
            .find(|it| {
                (it.acks(), it.flush()) == (Mode::Sync, Mode::Async)
                    && it.replica_groups.iter().any(|it| it == group)
            })
            .map(|topic| topic.name.as_str())
    }

    pub fn restore(&mut self, ClusterView { topics, consumer_groups: groups, .. }: &ClusterView) {
        self.topics = topics.iter().map(|it| (it.name.clone(), Protobuf(it.clone()))).collect();
        self.consumer_groups =
            groups.iter().map(|it| (it.name.clone(), Protobuf(it.clone()))).collect();
        let sizes = topics.iter().map(Message::encoded_len);
        self.encoded_bytes = sizes.chain(groups.iter().map(Message::encoded_len)).sum();
    }

    /// Returns whether the topic is new.
    pub fn create_topic(
        &mut self,
        wanted: &Topic,
        groups: &BTreeMap<String, Group>,
        revision: u64,
    ) -> Result<bool, Failure> {
        let placed = |replica_groups, revision| Topic {
            replica_groups,
            revision,
            created: revision,
            ..wanted.clone()
        };
        if let Some(Protobuf(existing)) = self.topics.get(&wanted.name) {
            let wanted = placed(existing.replica_groups.clone(), existing.revision);
            let what = format!("topic {:?}", wanted.name);
            return require_same(&what, existing, &wanted, topic_settings).map(|()| false);
        }
        if self.topics.len() >= MAX_TOPICS {
            return Err(full(&format!("{MAX_TOPICS} topics")));
        }
        let Some(replica_group) = self.emptiest(groups) else {
            let message = "no replica group exists yet to hold the topic; start a broker first";
            return Err(Failure::new(Code::Unavailable, message));
        };
        let topic = placed(vec![replica_group.clone()], revision);
        self.reserve(topic.encoded_len())?;
        self.topics.insert(topic.name.clone(), Protobuf(topic));
        Ok(true)
    }

    /// Returns whether the group is new.
    pub fn create_consumer_group(
        &mut self,
        wanted: &ConsumerGroup,
        revision: u64,
    ) -> Result<bool, Failure> {
        let revised = |revision| ConsumerGroup { revision, ..wanted.clone() };
        if let Some(Protobuf(existing)) = self.consumer_groups.get(&wanted.name) {
            let what = format!("consumer group {:?}", wanted.name);
            let wanted = revised(existing.revision);
            return require_same(&what, existing, &wanted, group_settings).map(|()| false);
        }
        if self.consumer_groups.len() >= MAX_CONSUMER_GROUPS {
            return Err(full(&format!("{MAX_CONSUMER_GROUPS} consumer groups")));
        }
        let group = revised(revision);
        self.reserve(group.encoded_len())?;
        self.consumer_groups.insert(group.name.clone(), Protobuf(group));
        Ok(true)
    }

    /// A group that has never started comes last: its name may be a typing mistake.
    fn emptiest<'a>(&self, groups: &'a BTreeMap<String, Group>) -> Option<&'a String> {
        if groups.len() <= 1 {
            return groups.keys().next();
        }
        let mut queues = BTreeMap::<&String, u64>::new();
        for topic in self.topics() {
            *queues.entry(&topic.replica_groups[0]).or_default() += u64::from(topic.queues);
        }
        groups
            .iter()
            .min_by_key(|(name, group)| (group.epoch == 0, queues.get(name).copied()))
            .map(|(name, _)| name)
    }

    fn reserve(&mut self, bytes: usize) -> Result<(), Failure> {
        if self.encoded_bytes + bytes > MAX_CATALOG_BYTES {
            let mebibytes = MAX_CATALOG_BYTES >> 20;
            return Err(full(&format!("{mebibytes} MiB of topic and consumer group settings")));
        }
        self.encoded_bytes += bytes;
        Ok(())
    }
}

fn full(limit: &str) -> Failure {
    refusal(format!("the cluster has reached its limit of {limit}; use one that exists"))
}

fn require_same<T: PartialEq + Debug>(
    what: &str,
    existing: &T,
    wanted: &T,
    describe: fn(&T) -> String,
) -> Result<(), Failure> {
    if existing == wanted {
        return Ok(());
    }
    let mut settings = describe(existing);
    if settings == describe(wanted) {
        // They differ in a field that the short description leaves out.
        settings = format!("{existing:?}");
    }
    let message = format!(
        "{what} already exists with other settings ({settings}); use those, or another name"
    );
    Err(Failure::new(Code::AlreadyExists, message))
}

fn topic_settings(topic: &Topic) -> String {
    let word = |mode| if mode == Mode::Sync { "sync" } else { "async" };
    format!("queues {}, acks {}, flush {}", topic.queues, word(topic.acks()), word(topic.flush()))
}

fn group_settings(group: &ConsumerGroup) -> String {
    match group.start.as_ref().and_then(|start| start.at.as_ref()) {
        None => "the default start".to_owned(),
        Some(start::At::Earliest(_)) => "from earliest".to_owned(),
        Some(start::At::Latest(_)) => "from latest".to_owned(),
        Some(start::At::TimeMs(time)) => format!("from Unix time {time} ms"),
    }
}
