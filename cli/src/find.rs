//! `gimbal find`.

mod story;

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use clap::{ArgGroup, value_parser};
use gimbal_client::{Client, Found, FoundMessage, Place, Search, Standing};
use serde_json::{Value, json};

use self::story::Surroundings;
use crate::connect::ClientArgs;
use crate::records::{MessageRecord, OriginRecord};
use crate::{output, values};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("what").args(["term", "since", "until", "newest", "cursor"]).required(true).multiple(true))]
pub struct Args {
    /// A whole message id, business key or message group
    #[arg(value_name = "ID|KEY", value_parser = NonEmpty::new(), conflicts_with_all = ["since", "until", "newest", "cursor"])]
    term: Option<String>,

    /// Look only in this topic; a search by time needs it
    #[arg(long, value_parser = NonEmpty::new())]
    topic: Option<String>,

    /// List what was stored at or after this time in UTC, or this long ago
    #[arg(long, value_name = "TIME", requires = "topic", value_parser = values::time_or_age)]
    since: Option<SystemTime>,

    /// List what was stored before this time in UTC, or this long ago
    #[arg(long, value_name = "TIME", requires = "topic", value_parser = values::time_or_age)]
    until: Option<SystemTime>,

    /// List the last messages of that time, and not the first
    #[arg(long, requires = "topic")]
    newest: bool,

    /// List the page that an earlier list of the same time named
    #[arg(long, requires = "topic", value_parser = NonEmpty::new())]
    cursor: Option<String>,

    /// Show at most this many
    #[arg(long, value_name = "N", default_value = "20", value_parser = value_parser!(u32).range(1..=100))]
    limit: u32,

    #[command(flatten)]
    client: ClientArgs,
}

pub async fn run(
    Args { term, topic, since, until, newest, cursor, limit, client: args }: Args,
) -> Result<()> {
    if since.zip(until).is_some_and(|(since, until)| since >= until) {
        bail!("--since is not before --until, so nothing could match; swap them");
    }
    let search = match &term {
        Some(term) => topic.into_iter().fold(Search::term(term), Search::with_topic),
        None => Search::stored(topic.unwrap_or_default(), since.unwrap_or(UNIX_EPOCH), until)
            .with_newest(newest)
            .with_cursor(cursor.unwrap_or_default()),
    };
    let client = args.connect().await?;
    let mut found = client.find(search.with_limit(limit)).await?;
    // A space comes along easily when an id is copied, though a key may really have one.
    if let Some(term) = term.as_deref().filter(|it| found.messages.is_empty() && it.trim() != *it) {
        output::note(&format!("note: {term:?} begins or ends with white space"));
    }
    found.messages.truncate(limit as usize);
    let Found { messages, missing, cut, older, newer, .. } = found;

    if args.json {
        let list: Value = messages.iter().map(record).collect();
        output::json(
            &json!({ "messages": list, "missing": missing, "cut": cut, "older": older, "newer": newer }),
        )?;
    } else {
        let mut text = match &term {
            _ if messages.is_empty() && !missing.is_empty() => {
                output::none_or_unknown("", &missing)
            }
            Some(term) => stories(&client, term, &messages).await?,
            None => list(&messages),
        };
        if cut {
            text += "\n\nThis is cut short: a search gives at most 3 MiB, and 1,000 groups for a \
                     message. Narrow the search to see the rest.";
        } else if term.is_some() && messages.len() == limit as usize {
            text += "\n\nThere may be more; raise --limit, or narrow the search.";
        }
        for (which, cursor) in [("older", older), ("newer", newer)] {
            text.extend(
                cursor.map(|cursor| format!("\nFor {which} messages, add --cursor {cursor}")),
            );
        }
        output::line(&text)?;
    }
    output::refuse_partial("replica group", &missing)
}

async fn stories(client: &Client, term: &str, messages: &[FoundMessage]) -> Result<String> {
    if messages.is_empty() {
        return Ok(format!(
            "No retained message has the id, key or message group {term:?}.\n\
             It was never stored or has expired, or it is spelt otherwise: the whole text must \
             match, in letter case too."
        ));
    }
    let surroundings = Surroundings::of(messages, client).await?;
    let stories: Vec<_> = messages.iter().map(|found| story::tell(found, &surroundings)).collect();
    Ok(stories.join("\n\n"))
}

fn list(messages: &[FoundMessage]) -> String {
    if messages.is_empty() {
        return "No retained message was stored in that time.".to_owned();
    }
    let rows = messages.iter().filter_map(|FoundMessage { message, place, .. }| {
        let Place::Queued(queued) = place else { return None };
        let cell = |text: Option<&str>| text.filter(|it| !it.is_empty()).unwrap_or("-").to_owned();
        Some([
            output::time(queued.stored_at),
            cell(message.id()),
            cell(Some(&message.keys().collect::<Vec<_>>().join(", "))),
            cell(message.message_group()),
            cell(message.tag()),
            output::size(message.body().len() as u64),
        ])
    });
    let table = output::table(["STORED", "MESSAGE", "KEYS", "MESSAGE GROUP", "TAG", "SIZE"], rows);
    format!("{table}\n\n`gimbal find MESSAGE` says where one stands in each group.")
}

fn record(found: &FoundMessage) -> Value {
    let mut record = match &found.place {
        Place::Queued(queued) => json!({
            "state": "queued",
            "queue": queued.queue,
            "offset": queued.offset,
            "stored_at_ms": output::unix_ms(queued.stored_at),
            "origin": queued.origin.as_ref().map(OriginRecord::new),
            "groups": queued.standings.iter().map(standing_record).collect::<Value>(),
        }),
        Place::Delayed { until } => {
            json!({ "state": "delayed", "due_at_ms": output::unix_ms(*until) })
        }
        Place::Undecided { transaction_id, checks, exhausted } => json!({
            "state": if *exhausted { "exhausted" } else { "undecided" },
            "transaction_id": transaction_id,
            "checks": checks,
        }),
        Place::Recalled => json!({ "state": "recalled" }),
        Place::RolledBack => json!({ "state": "rolled-back" }),
        _ => json!({ "state": "unknown" }),
    };
    record["topic"] = json!(found.topic);
    record["replica_group"] = json!(found.replica_group);
    record["message"] = json!(MessageRecord::new(&found.message));
    record
}

fn standing_record(standing: &Standing) -> Value {
    json!({
        "group": standing.group,
        "stage": standing.stage.to_string(),
        "attempts": standing.attempts,
        "ahead": standing.ahead,
        "until_ms": standing.until.map(output::unix_ms),
        "client_id": standing.client_id,
        "cause": standing.reason.map(|reason| reason.to_string()),
        "since_ms": standing.since.map(output::unix_ms),
        "dead_letter_offset": standing.dead_letter_offset,
    })
}
