//! `gimbal group reset`.

use std::time::SystemTime;

use anyhow::{Result, bail};
use gimbal_client::{CountedBy, QueueMove, Reset, ResetTo, Start};
use serde_json::{Value, json};

use crate::confirm::Confirmation;
use crate::connect::ClientArgs;
use crate::output::{self, count};
use crate::values;

const MAX_ROWS: usize = 32;

#[derive(clap::Args)]
pub struct Args {
    /// The consumer group
    name: String,

    /// The topic
    #[arg(long)]
    topic: String,

    /// Where to go in every queue; a time is in UTC, or how long ago
    #[arg(long, value_name = "earliest|latest|TIME", value_parser = values::start)]
    #[arg(required_unless_present = "queue", conflicts_with_all = ["queue", "offset"])]
    to: Option<Start>,

    /// Move in this queue alone
    #[arg(long, value_name = "N", requires = "offset")]
    queue: Option<u32>,

    /// The next offset to read in --queue
    #[arg(long, value_name = "N", requires = "queue")]
    offset: Option<u64>,

    /// Only show what would change
    #[arg(long, visible_alias = "preview")]
    dry_run: bool,

    #[command(flatten)]
    confirmation: Confirmation,

    #[command(flatten)]
    client: ClientArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let Args { name, topic, dry_run, .. } = &args;
    let to = match (args.to, args.queue.zip(args.offset)) {
        // Local time taken for UTC would otherwise skip the whole backlog.
        (Some(Start::Time(time)), _) if time > SystemTime::now() => {
            bail!("{} is in the future; give the time in UTC, or --to latest", output::time(time))
        }
        (Some(start), _) => ResetTo::Start(start),
        (None, Some((queue, offset))) => ResetTo::Offset { queue, offset },
        (None, None) => unreachable!("the parser requires one of them"),
    };
    let client = args.client.connect().await?;
    let preview = client.preview_reset(topic, name, to).await?;
    let plan = format!("Group {name} would move in {topic}.\n{}", describe(&preview, to));
    if *dry_run {
        return args.client.print(&to_json(&preview, true), &plan);
    }
    args.confirmation.ask(&plan).await?;
    let reset = client.reset_as_previewed(topic, name, to, &preview).await?;
    let text = format!("Group {name} has moved in {topic}.\n{}", describe(&reset, to));
    args.client.print(&to_json(&reset, false), &text)
}

fn describe(reset: &Reset, to: ResetTo) -> String {
    let Reset { lag_before, parked_keys, moves, .. } = reset;
    let moved: Vec<_> = moves.iter().filter(|it| it.from != it.to).collect();
    let mut lines = Vec::new();
    if !moved.is_empty() {
        let rows = moved.iter().take(MAX_ROWS).map(|it| {
            let [queue, from, to, end] =
                [it.queue.into(), it.from, it.to, it.end].map(|n| n.to_string());
            [it.replica_group.clone(), queue, from, to, end]
        });
        lines.push(output::table(["REPLICA GROUP", "QUEUE", "FROM", "TO", "END"], rows));
    }
    if moved.len() > MAX_ROWS {
        lines.push(format!("These are {MAX_ROWS} of {} queues; --json has all.", moved.len()));
    }
    let messages = |number| match reset.exact || number == 0 {
        true => count(number, "message"),
        false => format!("up to {}", count(number, "message")),
    };
    lines.push(format!("Replayed: {}.", messages(reset.replayed)));
    lines.push(format!("Dropped for good: {}.", messages(reset.dropped)));
    lines.push(format!("Left to read: {}.", messages(reset.to_read)));
    let note = match reset.counted_by {
        CountedBy::NoFilters => {
            Some("The group's filter is not known, so every message is counted.")
        }
        _ if !reset.exact => Some("There are too many messages to try the group's filter on all."),
        CountedBy::LastFilters => {
            Some("No consumer runs, so this goes by the filter that the group last had.")
        }
        _ => None,
    };
    lines.extend(note.map(str::to_owned));
    if *lag_before > 0 {
        lines.push("Deliveries in flight and retries are forgotten.".to_owned());
    }
    if *parked_keys > 0 {
        lines.push(match to {
            ResetTo::Start(_) => format!("It frees {}.", count(*parked_keys, "parked key")),
            _ => "It frees the parked keys of that queue.".to_owned(),
        });
    }
    lines.join("\n")
}

fn to_json(reset: &Reset, dry_run: bool) -> Value {
    let queue = |QueueMove { replica_group, queue, from, to, end, .. }: &QueueMove| json!({ "replica_group": replica_group, "queue": queue, "from": from, "to": to, "end": end });
    json!({
        "dry_run": dry_run,
        "replayed": reset.replayed,
        "dropped": reset.dropped,
        "to_read": reset.to_read,
        "exact": reset.exact,
        "lag_before": reset.lag_before,
        "lag_after": reset.lag_after,
        "parked_keys": reset.parked_keys,
        "queues": reset.moves.iter().map(queue).collect::<Value>(),
    })
}
