//! `gimbal topic describe`.

use anyhow::Result;
use gimbal_client::{ErrorKind, Queue, TopicDescription};
use serde_json::{Value, json};

use super::{find, topic_json, topic_table};
use crate::connect::ClientArgs;
use crate::output::{self, count};

pub async fn run(name: &str, args: &ClientArgs) -> Result<()> {
    let client = args.connect().await?;
    let described = client.describe_topic(name).await;
    if described.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        // For its suggestion.
        find(&client, name).await?;
    }
    let description = described?;
    args.print(&to_json(&description), &to_text(&description))?;
    output::refuse_partial("replica group", &description.missing)
}

fn to_json(description: &TopicDescription) -> Value {
    let queue = |Queue { replica_group, queue, start, end, .. }: &Queue| json!({ "replica_group": replica_group, "queue": queue, "start": start, "end": end });
    let mut json = topic_json(&description.topic);
    json["published"] = description.published.into();
    json["published_bytes"] = description.published_bytes.into();
    json["retained"] = description.retained.into();
    json["oldest_stored_at_ms"] = description.oldest_stored_at.map(output::unix_ms).into();
    json["expired_unread"] = description.expired_unread.into();
    json["transactions"] = description.transactions.into();
    json["groups"] = json!(description.groups);
    json["offsets"] = description.queues.iter().map(queue).collect();
    json["missing"] = json!(description.missing);
    json
}

fn to_text(description: &TopicDescription) -> String {
    let TopicDescription { topic, groups, queues, .. } = description;
    let oldest = description
        .oldest_stored_at
        .map(|time| format!(", the oldest from {} ({})", output::time(time), output::ago(time)));
    let is_partial = !description.missing.is_empty();
    let messages = |number| match is_partial {
        true => output::lower_bound(number, true),
        false => count(number, "message"),
    };
    let mut facts = vec![
        format!("Retained: {}{}", messages(description.retained), oldest.unwrap_or_default()),
        format!(
            "Ever published: {}{}",
            messages(description.published),
            if is_partial {
                String::new()
            } else {
                format!(", {}", output::size(description.published_bytes))
            }
        ),
        match groups.is_empty() {
            true if is_partial => "Read by: unknown".to_owned(),
            true => "No consumer group has read it yet.".to_owned(),
            false => format!("Read by: {}", groups.join(", ")),
        },
    ];
    if description.transactions > 0 {
        facts.push(format!("Undecided transactions: {}", description.transactions));
    }
    if description.expired_unread > 0 {
        facts.push(format!("Expired while no group read it: {}", description.expired_unread));
    }
    let rows = queues.iter().map(|it| {
        let [queue, start, end] = [it.queue.into(), it.start, it.end].map(|n| n.to_string());
        [it.replica_group.clone(), queue, start, end]
    });
    let queues = output::table(["REPLICA GROUP", "QUEUE", "FIRST OFFSET", "NEXT OFFSET"], rows);
    [topic_table(std::slice::from_ref(topic)), facts.join("\n"), queues].join("\n\n")
}
