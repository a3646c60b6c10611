//! Topics, groups, and where a group starts.

use gimbal_store::record::{
    GroupDefinition, GroupId, QueueId, Record, Start, SubscriptionId, TopicDefinition, TopicId,
};
use gimbal_store::{Cold, Position, Seek};

use crate::{Refusal, Reply, State, Turn};

const MAX_GROUPS: usize = 20_000;
const MAX_SUBSCRIPTIONS: usize = 100_000;
/// A new group reads a topic from its start while the first message is no older than this.
const YOUNG_MS: u64 = 60 * 60 * 1000;

pub(super) fn define_topic(definition: TopicDefinition, turn: &mut Turn<'_>) {
    let topic = match turn.state.topics.find(&definition.name) {
        Some((_, known)) if known.definition.revision >= definition.revision => return,
        Some((id, _)) => id,
        None => turn.state.topics.next_id(),
    };
    turn.log(Record::TopicDefined { topic, definition }, &[]);
}

pub(super) fn define_group(
    definition: GroupDefinition,
    turn: &mut Turn<'_>,
) -> Result<GroupId, Refusal> {
    let groups = &turn.state.groups;
    let group = match groups.find(&definition.name) {
        Some((id, known)) if known.definition.revision >= definition.revision => return Ok(id),
        Some((id, _)) => id,
        None if groups.ids.len() >= MAX_GROUPS => {
            return Err(Refusal::Limit { what: "consumer groups".into(), limit: MAX_GROUPS });
        }
        None => groups.next_id(),
    };
    turn.log(Record::GroupDefined { group, definition }, &[]);
    Ok(group)
}

pub(super) fn list_groups(state: &State) -> Reply {
    Reply::Groups(state.groups.items.iter().map(|group| group.definition.clone()).collect())
}

pub(super) fn topic_id(name: &str, state: &State) -> Result<TopicId, Refusal> {
    state.topics.ids.get(name).copied().ok_or_else(|| Refusal::UnknownTopic(name.to_owned()))
}

/// Names a subscription, whose group is created on first use.
pub(super) fn admit(
    topic: &str,
    group: &str,
    turn: &mut Turn<'_>,
) -> Result<SubscriptionId, Refusal> {
    let topic = topic_id(topic, turn.state)?;
    let group =
        define_group(GroupDefinition { name: group.into(), revision: 0, start: None }, turn)?;
    let (id, subscriptions) = (SubscriptionId { group, topic }, &turn.state.subscriptions);
    if subscriptions.len() >= MAX_SUBSCRIPTIONS && !subscriptions.contains_key(&id) {
        return Err(Refusal::Limit { what: "subscriptions".into(), limit: MAX_SUBSCRIPTIONS });
    }
    Ok(id)
}

/// Fixes where the group starts, unless it has read the topic before.
pub(super) fn subscribe(
    id: SubscriptionId,
    asked: Option<Start>,
    turn: &mut Turn<'_>,
) -> Result<(), Cold> {
    if turn.state.subscriptions.contains_key(&id) {
        return Ok(());
    }
    let topic = &turn.state.topics.items[id.topic as usize];
    let group = &turn.state.groups.items[id.group as usize];
    let is_young = |since_ms: u64| turn.now_ms.saturating_sub(since_ms) < YOUNG_MS;
    let target = match (asked, asked.or(group.definition.start)) {
        (_, Some(Start::Earliest)) => Seek::Position(0),
        (_, Some(Start::Time(time_ms))) => Seek::Time(time_ms),
        (Some(Start::Latest), _) => Seek::Position(Position::MAX),
        (_, Some(Start::Latest)) => Seek::Position(group.created_at),
        (_, None) if topic.first_stored_ms.is_none_or(is_young) => Seek::Position(0),
        // Whoever has just created a group expects what is sent from then on.
        (_, None) if is_young(group.created_ms) => Seek::Position(group.created_at),
        (_, None) => Seek::Position(Position::MAX),
    };
    let cursor = |queue| match target {
        Seek::Position(0) => Ok(0),
        _ => turn.journal.seek(QueueId { topic: id.topic, queue }, target),
    };
    let cursors = (0..topic.definition.queues).map(cursor).collect::<Result<_, _>>()?;
    turn.log(Record::Subscribed { subscription: id, cursors }, &[]);
    Ok(())
}
