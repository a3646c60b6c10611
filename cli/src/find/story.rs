//! Where a message is, why, and what to do about it, in words.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use gimbal_client::{Client, FoundMessage, Message, Place, Queued, Reason, Stage, Standing};
use gimbal_proto::v1::DEAD_LETTER_PREFIX;

use crate::output::{self, ago, count, escape, shell_word};
use crate::records::Body;

const BODY_CHARACTERS: usize = 200;

/// What the stories need to know beside the messages themselves.
#[derive(Default)]
pub struct Surroundings {
    /// The pairs of topic and group that have no live consumer.
    deserted: HashSet<(String, String)>,
    /// The id of the message at which a key is parked, by topic, group and key.
    parked_at: HashMap<[String; 3], Option<String>>,
}

impl Surroundings {
    pub async fn of(messages: &[FoundMessage], client: &Client) -> Result<Self> {
        let (mut surroundings, mut needs_consumers) = (Self::default(), false);
        for found in messages {
            let Place::Queued(queued) = &found.place else { continue };
            for standing in &queued.standings {
                needs_consumers |= needs_consumer(standing);
                let name = key_name(found, standing);
                if standing.stage == Stage::BehindParked
                    && !surroundings.parked_at.contains_key(&name)
                {
                    let [topic, group, key] = &name;
                    let head = client.parked_key(topic, group, key).await?.keys.pop();
                    let id = head.and_then(|head| head.message.id().map(str::to_owned));
                    surroundings.parked_at.insert(name, id);
                }
            }
        }
        if needs_consumers {
            let deserted =
                client.lag().await?.subscriptions.into_iter().filter(|it| it.member_count == 0);
            surroundings.deserted.extend(deserted.map(|it| (it.topic, it.group)));
        }
        Ok(surroundings)
    }
}

fn key_name(found: &FoundMessage, standing: &Standing) -> [String; 3] {
    [&found.topic, &standing.group, found.message.message_group().unwrap_or_default()]
        .map(str::to_owned)
}

fn needs_consumer(standing: &Standing) -> bool {
    use Stage::{BehindParked, Blocked, InFlight, Parked, Ready, Retrying, Unread};
    matches!(standing.stage, Unread | Blocked | BehindParked | Ready | InFlight | Retrying | Parked)
}

/// What is so, and then the commands or steps that would change it.
struct Verdict(String, Vec<String>);

pub fn tell(found: &FoundMessage, surroundings: &Surroundings) -> String {
    let FoundMessage { topic, message, place, .. } = found;
    let mut lines =
        vec![format!("Message {} in {topic}", escape(message.id().unwrap_or_default()))];
    let fields = fields(found).into_iter();
    lines.extend(fields.map(|(name, value)| format!("  {name:15}{}", escape(&value))));
    let verdicts = match place {
        Place::Queued(queued) => in_groups(found, queued, surroundings),
        withheld => vec![out_of_sight(topic, withheld)],
    };
    lines.push(String::new());
    for Verdict(state, steps) in verdicts {
        lines.push(format!("  {state}"));
        lines.extend(steps.iter().map(|step| format!("      {step}")));
    }
    lines.join("\n")
}

fn fields(
    FoundMessage { replica_group, message, place, .. }: &FoundMessage,
) -> Vec<(&str, String)> {
    let mut fields = Vec::new();
    if let Place::Queued(Queued { queue, offset, stored_at, .. }) = place {
        fields.push(("Stored", format!("{} ({})", output::time(*stored_at), ago(*stored_at))));
        fields.push(("Place", format!("{replica_group}, queue {queue}, offset {offset}")));
    }
    fields.extend(message.keys().map(|key| ("Business key", key.to_owned())));
    fields.extend(message.message_group().map(|key| ("Message group", key.to_owned())));
    fields.extend(message.tag().map(|tag| ("Tag", tag.to_owned())));
    fields.push(("Body", excerpt(message)));
    fields
}

fn excerpt(message: &Message) -> String {
    let size = output::size(message.body().len() as u64);
    match Body::new(message) {
        Body::Binary(_) => format!("({size}, not text; --json has it)"),
        Body::Text(text) => match text.char_indices().nth(BODY_CHARACTERS) {
            Some((cut, _)) => format!("{}... ({size}; --json has all)", &text[..cut]),
            None => text.to_owned(),
        },
    }
}

fn out_of_sight(topic: &str, place: &Place) -> Verdict {
    let state = match place {
        Place::Delayed { until } => format!(
            "It is delayed: no group sees it until {} ({}).",
            output::time(*until),
            ago(*until)
        ),
        Place::Undecided { transaction_id, checks, exhausted } => {
            let checks = count((*checks).into(), "check");
            let state = match exhausted {
                true => format!(
                    "Its transaction is undecided after {checks}, and is asked about no more."
                ),
                false => {
                    format!("Its transaction is undecided, with {checks} so far. No group sees it.")
                }
            };
            let target = format!("{} {}", shell_word(topic), shell_word(transaction_id));
            let steps = [
                format!("To ask a producer now:  gimbal transaction check {target}"),
                format!("To publish it:          gimbal transaction commit {target}"),
                format!("To discard it:          gimbal transaction rollback {target}"),
            ];
            return Verdict(state, steps.into());
        }
        Place::Recalled => "It was recalled before it was due, so no group gets it.".to_owned(),
        Place::RolledBack => "Its transaction was rolled back, so no group gets it.".to_owned(),
        other => format!("{other:?}"),
    };
    Verdict(state, Vec::new())
}

fn in_groups(found: &FoundMessage, queued: &Queued, surroundings: &Surroundings) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    if let Some((origin, group)) =
        queued.origin.as_ref().zip(found.topic.strip_prefix(DEAD_LETTER_PREFIX))
    {
        let state = format!(
            "It is a dead letter of {group}, from {}: {}.",
            origin.topic,
            ending(Some(origin.exhaustion.reason), origin.attempts)
        );
        verdicts.push(Verdict(state, vec![redrive(group, queued.offset)]));
    }
    verdicts.extend(queued.standings.iter().map(|standing| {
        let Verdict(state, mut steps) = in_group(found, standing, surroundings);
        if needs_consumer(standing) && surroundings.is_deserted(found, standing) {
            steps.push("No consumer of this group is running; start one.".to_owned());
        }
        Verdict(format!("{}: {state}.", standing.group), steps)
    }));
    if verdicts.is_empty() {
        let state = "No consumer group has read this topic yet.".to_owned();
        let step = "If one should, check the topic and group that its consumers name.".to_owned();
        verdicts.push(Verdict(state, vec![step]));
    }
    verdicts
}

impl Surroundings {
    fn is_deserted(&self, found: &FoundMessage, standing: &Standing) -> bool {
        self.deserted.contains(&(found.topic.clone(), standing.group.clone()))
    }
}

fn in_group(found: &FoundMessage, standing: &Standing, surroundings: &Surroundings) -> Verdict {
    let FoundMessage { topic, message, .. } = found;
    let (group, attempts) = (shell_word(&standing.group), standing.attempts);
    let key = shell_word(message.message_group().unwrap_or_default());
    // With the id, a command that is run late or twice touches no other message.
    let unpark = |id: Option<&str>| {
        let Some(id) = id else {
            return vec![format!("To see the failing message:  gimbal group parked {group}")];
        };
        let target = format!(
            "{group} --topic {} --message-group {key} --id {}",
            shell_word(topic),
            shell_word(id)
        );
        vec![
            format!("To try the failing message again:  gimbal group release {target}"),
            format!("To go on without it:               gimbal group skip {target}"),
        ]
    };
    let until = standing.until.map(ago);
    let (state, steps) = match standing.stage {
        Stage::Done => ("done; a consumer acknowledged it".to_owned(), vec![]),
        Stage::Dropped => {
            ("dropped; a reset moved the group past it before it was settled".to_owned(), vec![])
        }
        Stage::BeforeStart => ("never read; the group started after it".to_owned(), vec![]),
        Stage::Purged => ("given up; it became a dead letter, which was purged".to_owned(), vec![]),
        Stage::Passed => (
            "the group is past it, and whether a consumer handled it is not known".to_owned(),
            vec![],
        ),
        Stage::Unread => match standing.ahead {
            Some(ahead @ 1..) => (
                format!("not read yet, behind {} of its queue", count(ahead, "message")),
                vec![format!("To see why:  gimbal group describe {group}")],
            ),
            _ if surroundings.is_deserted(found, standing) => {
                ("not read yet, and next in its queue".to_owned(), vec![])
            }
            _ => (
                "next in its queue, and not read yet or still with a classic consumer".to_owned(),
                vec![format!("If that lasts:  gimbal group describe {group}")],
            ),
        },
        Stage::Blocked => (
            "waits for an earlier message of its message group".to_owned(),
            vec![format!("To see which:  gimbal group keys {group} --topic {}", shell_word(topic))],
        ),
        Stage::BehindParked => (
            "stuck behind an earlier message of its message group, which is parked".to_owned(),
            unpark(
                surroundings.parked_at.get(&key_name(found, standing)).and_then(Option::as_deref),
            ),
        ),
        Stage::Ready => ("ready for the next consumer that asks for it".to_owned(), vec![]),
        Stage::InFlight => {
            let holder = standing.client_id.as_ref();
            let holder = holder.map_or("a consumer".to_owned(), |id| format!("consumer {id:?}"));
            let step = match until {
                Some(until) => format!("Unless it is acknowledged, it returns {until}."),
                None => "It stays there while that consumer lives; if that hangs, restart it."
                    .to_owned(),
            };
            (format!("with {holder}, in attempt {attempts}"), vec![step])
        }
        Stage::Retrying => (
            format!("attempt {attempts} failed, and the next is {}", until.unwrap_or_default()),
            vec!["The consumers' logs should say why it fails.".to_owned()],
        ),
        Stage::Parked => {
            let since = standing.since.map(ago).unwrap_or_default();
            (format!("parked {since}: {}", ending(standing.reason, attempts)), unpark(message.id()))
        }
        Stage::DeadLettered => (
            format!("a dead letter: {}", ending(standing.reason, attempts)),
            standing.dead_letter_offset.iter().map(|it| redrive(&standing.group, *it)).collect(),
        ),
        Stage::FilteredOut => (
            "filtered out; no consumer's filter wanted it when the group came to it".to_owned(),
            vec![format!("To see today's filters:  gimbal group describe {group}")],
        ),
        other => (other.to_string(), vec![]),
    };
    Verdict(state, steps)
}

fn ending(reason: Option<Reason>, attempts: u32) -> String {
    match reason {
        Some(Reason::NotAcknowledged) => {
            format!("attempt {attempts}, its last, was never answered")
        }
        Some(Reason::Skipped) => "an operator skipped it".to_owned(),
        Some(Reason::Expired) => "retention ended while its key or its retry waited".to_owned(),
        _ => format!("attempt {attempts}, its last, failed"),
    }
}

fn redrive(group: &str, offset: u64) -> String {
    let group = shell_word(group);
    format!("To deliver it again:  gimbal dead-letter redrive {group} --offset {offset}")
}
