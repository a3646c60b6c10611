use std::collections::BTreeMap;
use std::fmt::Debug;

use gimbal_proto::limits::{MAX_CONSUMER_GROUPS, MAX_FRAME_BYTES, MAX_TOPICS};
use gimbal_proto::v1::{Code, ConsumerGroup, Failure, Mode, Naming, Topic, start};
use prost::Message;

use super::{Group, refusal};

/// Keeps a view, and a snapshot, within one frame.
const MAX_CATALOG_BYTES: usize = MAX_FRAME_BYTES / 2;

/// Topics and consumer groups. They are stored and compared whole, whatever fields they have.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Catalog {
    topics: BTreeMap<String, Topic>,
    consumer_groups: BTreeMap<String, ConsumerGroup>,
    encoded_bytes: usize,
}

impl Catalog {
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.values()
    }

    pub fn consumer_groups(&self) -> impl Iterator<Item = &ConsumerGroup> {
        self.consumer_groups.values()
    }

    pub fn topics_in(&self, group: &str) -> impl Iterator<Item = &Topic> {
        self.topics().filter(move |topic| topic.replica_groups.iter().any(|it| it == group))
    }

    pub fn topic_relying_on_memory(&self, group: &str) -> Option<&str> {
        self.topics_in(group)
            .find(|it| (it.acks(), it.flush()) == (Mode::Sync, Mode::Async))
            .map(|topic| topic.name.as_str())
    }

    pub fn restore(&mut self, topics: &[Topic], groups: &[ConsumerGroup]) {
        self.topics = topics.iter().map(|it| (it.name.clone(), it.clone())).collect();
        self.consumer_groups = groups.iter().map(|it| (it.name.clone(), it.clone())).collect();
        let sizes = self.topics().map(Message::encoded_len);
        self.encoded_bytes = sizes.chain(self.consumer_groups().map(Message::encoded_len)).sum();
    }

    /// Each takes the place of any that has its name.
    pub fn add(&mut self, topics: &[Topic], groups: &[ConsumerGroup]) {
        let topics = Vec::from_iter(self.topics().chain(topics).cloned());
        let groups = Vec::from_iter(self.consumer_groups().chain(groups).cloned());
        self.restore(&topics, &groups);
    }

    pub fn consumer_group(&self, name: &str) -> Option<&ConsumerGroup> {
        self.consumer_groups.get(name)
    }

    /// Returns whether the topic is new.
    pub fn create_topic(
        &mut self,
        wanted: &Topic,
        groups: &BTreeMap<String, Group>,
        revision: u64,
    ) -> Result<bool, Failure> {
        let named = Some(&wanted.replica_groups).filter(|names| !names.is_empty());
        if let Some(existing) = self.topics.get(&wanted.name) {
            let wanted = Topic {
                replica_groups: named.unwrap_or(&existing.replica_groups).clone(),
                revision: existing.revision,
                created: existing.created,
                naming: existing.naming,
                ..wanted.clone()
            };
            let what = format!("topic {:?}", wanted.name);
            return require_same(&what, existing, &wanted, topic_settings).map(|()| false);
        }
        if self.topics.len() >= MAX_TOPICS {
            return Err(full(&format!("{MAX_TOPICS} topics")));
        }
        let replica_groups = match named {
            Some(names) => check_placement(names, groups).map(|()| names.clone())?,
            None => vec![self.emptiest(groups)?.clone()],
        };
        self.put_topic(Topic { replica_groups, revision, created: revision, ..wanted.clone() })
    }

    /// Returns whether the topic has changed.
    pub fn update_topic(&mut self, wanted: &Topic, revision: u64) -> Result<bool, Failure> {
        let Some(existing) = self.topic(&wanted.name, wanted.created) else {
            let message = format!("there is no topic {:?}; see `gimbal topic list`", wanted.name);
            return Err(Failure::new(Code::TopicNotFound, message));
        };
        let Topic { acks, flush, .. } = *wanted;
        if (existing.acks, existing.flush) == (acks, flush) {
            return Ok(false);
        }
        self.put_topic(Topic { acks, flush, revision, ..existing.clone() })
    }

    /// `wanted` has the new name, if it moves. Returns whether the topic has changed.
    pub fn settle_naming(&mut self, wanted: &Topic, revision: u64) -> Result<bool, Failure> {
        if self.topic(&wanted.name, wanted.created).is_some_and(|it| it.naming == wanted.naming) {
            return Ok(false);
        }
        let name = wanted.first_name();
        let unsettled =
            self.topic(name, wanted.created).filter(|it| it.naming() == Naming::Unsettled);
        let is_free = name == wanted.name || !self.topics.contains_key(&wanted.name);
        let Some(existing) = unsettled.filter(|_| is_free).cloned() else {
            let message =
                format!("topic {name:?} has changed meanwhile; look at it, and ask again");
            return Err(Failure::new(Code::Changed, message));
        };
        let (naming, created) = (wanted.naming, existing.created);
        self.put_topic(Topic { name: wanted.name.clone(), naming, revision, ..existing })?;
        Ok(name == wanted.name || self.delete_topic(name, created))
    }

    /// Returns whether the topic was there.
    pub fn delete_topic(&mut self, name: &str, created: u64) -> bool {
        let Some(bytes) = self.topic(name, created).map(Message::encoded_len) else { return false };
        self.encoded_bytes -= bytes;
        self.topics.remove(name).is_some()
    }

    /// Returns whether the group is new.
    pub fn create_consumer_group(
        &mut self,
        wanted: &ConsumerGroup,
        revision: u64,
        created: u64,
    ) -> Result<bool, Failure> {
        if let Some(existing) = self.consumer_groups.get(&wanted.name) {
            let what = format!("consumer group {:?}", wanted.name);
            let ConsumerGroup { revision, created, .. } = *existing;
            let wanted = ConsumerGroup { revision, created, ..wanted.clone() };
            return require_same(&what, existing, &wanted, group_settings).map(|()| false);
        }
        self.update_consumer_group(wanted, revision, created)
    }

    /// Returns whether the group is new or has changed. `created` is for a new one.
    pub fn update_consumer_group(
        &mut self,
        wanted: &ConsumerGroup,
        revision: u64,
        created: u64,
    ) -> Result<bool, Failure> {
        let existing = self.consumer_groups.get(&wanted.name);
        let created = existing.map_or(created, |it| it.created);
        let revised = |revision| ConsumerGroup { revision, created, ..wanted.clone() };
        let freed = match existing {
            Some(it) if *it == revised(it.revision) => return Ok(false),
            Some(it) => it.encoded_len(),
            None if self.consumer_groups.len() >= MAX_CONSUMER_GROUPS => {
                return Err(full(&format!("{MAX_CONSUMER_GROUPS} consumer groups")));
            }
            None => 0,
        };
        let group = revised(revision);
        self.reserve(group.encoded_len(), freed)?;
        self.consumer_groups.insert(group.name.clone(), group);
        Ok(true)
    }

    /// Returns whether the group was there.
    pub fn delete_consumer_group(&mut self, name: &str) -> bool {
        let removed = self.consumer_groups.remove(name);
        self.encoded_bytes -= removed.as_ref().map_or(0, Message::encoded_len);
        removed.is_some()
    }

    /// With `created` 0, whichever has the name.
    pub fn topic(&self, name: &str, created: u64) -> Option<&Topic> {
        self.topics.get(name).filter(|it| [0, it.created].contains(&created))
    }

    fn put_topic(&mut self, topic: Topic) -> Result<bool, Failure> {
        let freed = self.topic(&topic.name, 0).map_or(0, Message::encoded_len);
        self.reserve(topic.encoded_len(), freed)?;
        self.topics.insert(topic.name.clone(), topic);
        Ok(true)
    }

    /// A group that has never started comes last, as its name may be a typing mistake, and one that
    /// is being taken apart just before.
    fn emptiest<'a>(&self, groups: &'a BTreeMap<String, Group>) -> Result<&'a String, Failure> {
        let mut queues = BTreeMap::<&String, u64>::new();
        if groups.len() > 1 {
            for topic in self.topics() {
                for name in &topic.replica_groups {
                    *queues.entry(name).or_default() += u64::from(topic.queues);
                }
            }
        }
        let emptiest = groups.iter().min_by_key(|(name, group)| {
            let lacks_brokers = group.participants().count() < group.min_in_sync as usize;
            (group.epoch == 0, lacks_brokers, queues.get(name).copied())
        });
        emptiest.map(|(name, _)| name).ok_or_else(|| {
            let message = "no replica group exists yet to hold the topic; start a broker first";
            Failure::new(Code::Unavailable, message)
        })
    }

    fn reserve(&mut self, bytes: usize, freed: usize) -> Result<(), Failure> {
        let total = self.encoded_bytes - freed + bytes;
        if total > MAX_CATALOG_BYTES {
            let mebibytes = MAX_CATALOG_BYTES >> 20;
            return Err(full(&format!("{mebibytes} MiB of topic and consumer group settings")));
        }
        self.encoded_bytes = total;
        Ok(())
    }
}

fn check_placement(names: &[String], groups: &BTreeMap<String, Group>) -> Result<(), Failure> {
    for (index, name) in names.iter().enumerate() {
        let problem = match groups.get(name) {
            None => "does not exist; `gimbal status` lists those that do",
            Some(group) if group.epoch == 0 => "has not started; start enough of its brokers first",
            Some(_) if names[..index].contains(name) => "is named twice; name each once",
            Some(_) => continue,
        };
        return Err(refusal(format!("replica group {name:?} {problem}")));
    }
    Ok(())
}

fn full(limit: &str) -> Failure {
    refusal(format!("the cluster has reached its limit of {limit}; delete some first"))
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
    let (acks, flush, homes) = (word(topic.acks()), word(topic.flush()), &topic.replica_groups);
    format!("queues {}, acks {acks}, flush {flush}, on {}", topic.queues, homes.join(", "))
}

fn group_settings(group: &ConsumerGroup) -> String {
    match group.start.as_ref().and_then(|start| start.at.as_ref()) {
        None => "the default start".to_owned(),
        Some(start::At::Earliest(_)) => "from earliest".to_owned(),
        Some(start::At::Latest(_)) => "from latest".to_owned(),
        Some(start::At::TimeMs(time)) => format!("from Unix time {time} ms"),
    }
}
