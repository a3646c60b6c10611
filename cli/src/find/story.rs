//! Where a message is, why, and what to do about it, in words.

use std::collections::HashSet;

use gimbal_client::{FoundMessage, Message, Place, Queued, Reason, Stage, Standing};
use gimbal_proto::v1::DEAD_LETTER_PREFIX;

use crate::output::{self, ago, count, escape, shell_word};
use crate::records::Body;

const BODY_CHARACTERS: usize = 200;

/// The pairs of topic and group that have no live consumer.
pub type Deserted = HashSet<(String, String)>;

/// What is so, and then the commands or steps that would change it.
struct Verdict(String, Vec<String>);

pub fn tell(found: &FoundMessage, deserted: &Deserted) -> String {
    let FoundMessage { topic, message, place, .. } = found;
    let mut lines =
        vec![format!("Message {} in {topic}", escape(message.id().unwrap_or_default()))];
    let fields = fields(found).into_iter();
    lines.extend(fields.map(|(name, value)| format!("  {name:15}{}", escape(&value))));
    let verdicts = match place {
        Place::Queued(queued) => in_groups(found, queued, deserted),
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

fn in_groups(found: &FoundMessage, queued: &Queued, deserted: &Deserted) -> Vec<Verdict> {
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
        let Verdict(state, mut steps) = in_group(found, standing);
        let needs_consumer =
            !matches!(standing.stage, Stage::Done | Stage::FilteredOut | Stage::DeadLettered);
        if needs_consumer && deserted.contains(&(found.topic.clone(), standing.group.clone())) {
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

fn in_group(FoundMessage { topic, message, .. }: &FoundMessage, standing: &Standing) -> Verdict {
    let (group, attempts) = (shell_word(&standing.group), standing.attempts);
    let key = shell_word(message.message_group().unwrap_or_default());
    let target = format!("{group} --topic {} --key {key}", shell_word(topic));
    let unpark = || {
        vec![
            format!("To try the failing message again:  gimbal group release {target}"),
            format!("To go on without it:               gimbal group skip {target}"),
        ]
    };
    let until = standing.until.map(ago);
    let (state, steps) = match standing.stage {
        Stage::Done => {
            ("done (acknowledged, purged, or before where the group started)".to_owned(), vec![])
        }
        Stage::Unread => match standing.ahead {
            Some(ahead @ 1..) => (
                format!("not read yet, behind {} of its queue", count(ahead, "message")),
                vec![format!("To see why:  gimbal group describe {group}")],
            ),
            _ => ("not read yet, and next in its queue".to_owned(), vec![]),
        },
        Stage::Blocked => (
            "waits for an earlier message of its message group".to_owned(),
            vec![format!("To see which:  gimbal group keys {group} --topic {}", shell_word(topic))],
        ),
        Stage::BehindParked => (
            "stuck behind an earlier message of its message group, which is parked".to_owned(),
            unpark(),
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
            (format!("parked {since}: {}", ending(standing.reason, attempts)), unpark())
        }
        Stage::DeadLettered => (
            format!("a dead letter: {}", ending(standing.reason, attempts)),
            standing.dead_letter_offset.iter().map(|it| redrive(&standing.group, *it)).collect(),
        ),
        Stage::FilteredOut => (
            "passed over, and no consumer's filter wants it".to_owned(),
            vec![format!("To see the filters:  gimbal group describe {group}")],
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
