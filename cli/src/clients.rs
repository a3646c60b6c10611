//! `gimbal clients`.

use anyhow::Result;
use gimbal_client::{ConnectedClient, ConnectedClients};
use serde_json::{Value, json};

use crate::connect::ClientArgs;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Only those that have consumed for this group
    #[arg(long)]
    group: Option<String>,

    /// Only those that have sent to this topic
    #[arg(long)]
    topic: Option<String>,

    #[command(flatten)]
    client: ClientArgs,
}

pub async fn run(Args { group, topic, client: args }: Args) -> Result<()> {
    let ConnectedClients { mut clients, missing, .. } = args.connect().await?.clients().await?;
    clients.retain(|client| {
        group.iter().all(|it| client.groups.contains(it))
            && topic.iter().all(|it| client.topics.contains(it))
    });
    clients.sort_by(|a, b| (&a.id, &a.broker).cmp(&(&b.id, &b.broker)));
    let header =
        ["CLIENT", "BROKER", "FROM", "LIBRARY", "KEY", "TLS", "FOR", "SENDS TO", "CONSUMES FOR"];
    let text = match clients.is_empty() {
        true => "No such client is connected.".to_owned(),
        false => output::table(header, clients.iter().map(row)),
    };
    let list: Value = clients.iter().map(record).collect();
    args.print(&json!({ "clients": list, "missing": missing }), &text)?;
    output::refuse_partial("broker", &missing)
}

fn row(client: &ConnectedClient) -> [String; 9] {
    let library: Vec<_> = client.language.iter().chain(&client.version).cloned().collect();
    [
        client.id.clone().unwrap_or_default(),
        client.broker.clone(),
        client.address.clone(),
        library.join(" "),
        client.access_key.clone().unwrap_or_default(),
        if client.tls { "yes" } else { "no" }.to_owned(),
        output::span(client.connected_at.elapsed().unwrap_or_default()),
        output::some_of(&client.topics),
        output::some_of(&client.groups),
    ]
    .map(|cell| if cell.is_empty() { "-".to_owned() } else { cell })
}

fn record(client: &ConnectedClient) -> Value {
    json!({
        "id": client.id,
        "broker": client.broker,
        "address": client.address,
        "language": client.language,
        "version": client.version,
        "access_key": client.access_key,
        "tls": client.tls,
        "connected_at_ms": output::unix_ms(client.connected_at),
        "topics": client.topics,
        "groups": client.groups,
    })
}
