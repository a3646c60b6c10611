//! Topics, groups, and where a group starts.

use gimbal_store::record::{
    GroupDefinition, GroupId, Naming, Record, Start, SubscriptionId, TopicDefinition, TopicId,
};
use gimbal_store::{Cold, Position, Seek};

use super::{Settings, Stop};
use crate::{DEAD_LETTER_PREFIX, RETRY_PREFIX, Refusal, Reply, State, Turn};

const MAX_GROUPS: usize = 20_000;
/// Those of the controllers, and each group's dead letters and retries.
const MAX_TOPICS: usize = 10_000 + 2 * MAX_GROUPS;
const MAX_SUBSCRIPTIONS: usize = 100_000;
/// A new group reads a topic from its start while the first message is no older than this.
const YOUNG_MS: u64 = 60 * 60 * 1000;

pub(super) fn define_topic(definition: &TopicDefinition, turn: &mut Turn<'_>) {
    let topics = &turn.state.topics;
    let topic = match topics.find(&definition.name) {
        Some((_, known)) if known.definition.revision >= definition.revision => return,
        Some((id, known)) if known.definition.created == definition.created => id,
        // The controllers have deleted it, and made another of its name.
        Some((topic, _)) => {
            turn.log(Record::TopicDeleted { topic }, &[]);
            turn.state.topics.next_id
        }
        None if topics.was_deleted(&definition.name, definition.created) => return,
        None => before_its_move(definition, turn.state).unwrap_or(topics.next_id),
    };
    turn.log(Record::TopicDefined { topic, definition: definition.clone() }, &[]);
}

/// The same topic under its bare name, if it has been moved into a namespace.
fn before_its_move(definition: &TopicDefinition, state: &State) -> Option<TopicId> {
    let (_, bare) =
        definition.name.split_once('%').filter(|_| definition.naming == Naming::Moved)?;
    let (id, topic) = state.topics.find(bare)?;
    (topic.definition.created == definition.created).then_some(id)
}

/// With its dead letters and retries. A repeat finds nothing to do.
pub(super) fn rename_group(name: &str, to: &str, turn: &mut Turn<'_>) -> Result<Reply, Stop> {
    let Some(group) = turn.state.group_id(name) else { return Ok(Reply::Done) };
    refuse_if_in_use(group, turn.state)?;
    if turn.state.group_id(to).is_some() {
        return Err(Refusal::GroupExists(to.to_owned()).into());
    }
    for prefix in [DEAD_LETTER_PREFIX, RETRY_PREFIX] {
        let Some(topic) = turn.state.topic_id(&format!("{prefix}{name}")) else { continue };
        let name = format!("{prefix}{to}");
        // It has no group, and so no message.
        if let Some(topic) = turn.state.topic_id(&name) {
            turn.log(Record::TopicDeleted { topic }, &[]);
            turn.await_chores(group)?;
        }
        let definition = TopicDefinition { name, ..turn.state.topics[topic].definition.clone() };
        turn.log(Record::TopicDefined { topic, definition }, &[]);
    }
    let definition =
        GroupDefinition { name: to.into(), ..turn.state.groups[group].definition.clone() };
    turn.log(Record::GroupDefined { group, definition }, &[]);
    Ok(Reply::Done)
}

fn refuse_if_in_use(group: GroupId, state: &State) -> Result<(), Refusal> {
    let classic = state.crews.get(&group).and_then(|crew| crew.members.get_min());
    let member = state.subscriptions.any_member(group).or(classic.map(|(_, it)| &it.client_id));
    member.map_or(Ok(()), |client_id| Err(Refusal::GroupInUse(client_id.clone())))
}

/// Whether defining it would delete an earlier topic of its name.
pub(super) fn replaces(definition: &TopicDefinition, state: &State) -> bool {
    let known = state.topics.find(&definition.name);
    known.is_some_and(|(_, known)| known.definition.created != definition.created)
}

pub(super) fn delete_topic(topic: TopicId, created: u64, turn: &mut Turn<'_>) -> Reply {
    if turn.state.topics[topic].definition.created <= created {
        turn.log(Record::TopicDeleted { topic }, &[]);
    }
    Reply::Done
}

pub(super) fn delete_group(name: &str, group: GroupId, turn: &mut Turn<'_>) -> Result<Reply, Stop> {
    if turn.state.groups.ids.get(name) != Some(&group) {
        return Ok(Reply::Done);
    }
    refuse_if_in_use(group, turn.state)?;
    for prefix in [DEAD_LETTER_PREFIX, RETRY_PREFIX] {
        if let Some(topic) = turn.state.topic_id(&format!("{prefix}{name}")) {
            turn.log(Record::TopicDeleted { topic }, &[]);
            turn.await_chores(group)?;
        }
    }
    turn.log(Record::GroupDeleted { group }, &[]);
    Ok(Reply::Done)
}

pub(super) fn define_dead_letters(group: &str, turn: &mut Turn<'_>) -> TopicId {
    define_own_topic(format!("{DEAD_LETTER_PREFIX}{group}"), turn)
}

/// The log makes these by itself; the controllers do not know them.
pub(super) fn define_own_topic(name: String, turn: &mut Turn<'_>) -> TopicId {
    let own = TopicDefinition {
        name,
        queues: 1,
        sync_acks: true,
        sync_flush: true,
        ..Default::default()
    };
    define_topic(&own, turn);
    turn.state.topics.ids[&own.name]
}

pub(super) fn group_on_first_use(
    name: &str,
    settings: &Settings,
    turn: &mut Turn<'_>,
) -> Result<GroupId, Refusal> {
    if let Some((group, _)) = turn.state.groups.find(name) {
        return Ok(group);
    }
    let policy = settings.default_policy.clone();
    define_group(&GroupDefinition { name: name.into(), revision: 0, start: None, policy }, turn)
}

pub(super) fn define_group(
    definition: &GroupDefinition,
    turn: &mut Turn<'_>,
) -> Result<GroupId, Refusal> {
    let groups = &turn.state.groups;
    let group = match groups.find(&definition.name) {
        Some((id, known)) if known.definition.revision >= definition.revision => return Ok(id),
        Some((id, _)) => id,
        None if groups.was_deleted(&definition.name, definition.revision) => {
            return Err(Refusal::UnknownGroup(definition.name.clone()));
        }
        None if groups.ids.len() >= MAX_GROUPS => {
            return Err(Refusal::limit(MAX_GROUPS, "consumer groups"));
        }
        None => groups.next_id,
    };
    turn.log(Record::GroupDefined { group, definition: definition.clone() }, &[]);
    Ok(group)
}

/// A group's dead letters can be waited for before there are any.
pub(super) fn await_dead_letters(topic: &str, turn: &mut Turn<'_>) -> Result<(), Refusal> {
    let topics = &turn.state.topics.ids;
    match topic.strip_prefix(DEAD_LETTER_PREFIX).filter(|_| !topics.contains_key(topic)) {
        Some(owner) if turn.state.group_id(owner).is_none() => {
            return Err(Refusal::UnknownOwner(owner.into()));
        }
        Some(_) if topics.len() >= MAX_TOPICS => return Err(Refusal::limit(MAX_TOPICS, "topics")),
        Some(group) => _ = define_dead_letters(group, turn),
        None => {}
    }
    Ok(())
}

pub(super) fn topic_id(name: &str, state: &State) -> Result<TopicId, Refusal> {
    state.topic_id(name).ok_or_else(|| Refusal::UnknownTopic(name.to_owned()))
}

pub(super) fn subscription(topic: TopicId, group: &str, state: &State) -> Option<SubscriptionId> {
    let id = SubscriptionId { group: *state.groups.ids.get(group)?, topic };
    state.subscriptions.contains_key(&id).then_some(id)
}

pub(super) fn check_room_to_subscribe(state: &State) -> Result<(), Refusal> {
    if state.subscriptions.len() >= MAX_SUBSCRIPTIONS {
        return Err(Refusal::limit(MAX_SUBSCRIPTIONS, "pairs of group and topic"));
    }
    Ok(())
}

/// Fixes where a group starts in a topic that it has never read. The group is created on first use.
pub(super) fn subscribe(
    topic: TopicId,
    group: &str,
    start: Option<Start>,
    settings: &Settings,
    turn: &mut Turn<'_>,
) -> Result<SubscriptionId, Stop> {
    check_room_to_subscribe(turn.state)?;
    let group = group_on_first_use(group, settings, turn)?;
    let id = SubscriptionId { group, topic };
    let cursors = first_cursors(id, start, turn)?;
    turn.log(Record::Subscribed { subscription: id, cursors }, &[]);
    Ok(id)
}

/// Where the group would start in a topic that it has never read.
pub(super) fn first_cursors(
    id: SubscriptionId,
    start: Option<Start>,
    turn: &Turn<'_>,
) -> Result<Vec<u64>, Cold> {
    let (topic, group) = (&turn.state.topics[id.topic], &turn.state.groups[id.group]);
    let is_young = |since_ms: u64| turn.wall_ms.saturating_sub(since_ms) < YOUNG_MS;
    let target = match (start, start.or(group.definition.start)) {
        (_, Some(Start::Earliest)) => Seek::Position(0),
        (_, Some(Start::Time(time_ms))) => Seek::Time(time_ms),
        (Some(Start::Latest), _) => Seek::Position(Position::MAX),
        (_, Some(Start::Latest)) => Seek::Position(group.created_at),
        (_, None) if topic.first_stored_ms.is_none_or(is_young) => Seek::Position(0),
        // Whoever has just created a group expects what is sent from then on.
        (_, None) if is_young(group.created_ms) => Seek::Position(group.created_at),
        (_, None) => Seek::Position(Position::MAX),
    };
    turn.seek(id.topic, target)
}
