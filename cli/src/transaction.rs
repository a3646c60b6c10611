//! `gimbal transaction`.

use std::collections::BTreeSet;

use anyhow::Result;
use clap::Subcommand;
use gimbal_client::{PendingTransaction, TransactionPage};
use serde_json::{Value, json};

use crate::confirm::Confirmation;
use crate::connect::ClientArgs;
use crate::{output, topic};

#[derive(Subcommand)]
pub enum Command {
    /// List a topic's undecided and exhausted transactions, the oldest first
    List {
        /// The topic
        topic: String,
        /// Only those that ran out of checks
        #[arg(long)]
        exhausted: bool,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Ask a producer about a transaction now, with a fresh count of checks
    Check(Target),
    /// Publish a transaction's message, even if it ran out of checks
    Commit(Decision),
    /// Discard a transaction's message
    Rollback(Decision),
}

#[derive(clap::Args)]
pub struct Target {
    /// The topic
    topic: String,
    /// The transaction's id, as `gimbal transaction list` shows it
    id: String,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Args)]
pub struct Decision {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    confirmation: Confirmation,
}

pub async fn run(command: Command) -> Result<()> {
    let Target { topic, id, client: args } = match &command {
        Command::List { topic, exhausted, client } => return list(topic, *exhausted, client).await,
        Command::Check(target) => target,
        Command::Commit(decision) | Command::Rollback(decision) => &decision.target,
    };
    let (client, id) = (args.connect().await?, id.trim());
    let (outcome, state, text) = match &command {
        Command::Commit(Decision { confirmation, .. }) => {
            confirmation
                .ask(&format!("This publishes the message of {id:?}, whatever its producer did."))
                .await?;
            (client.commit_transaction(topic, id).await, "committed", "is committed")
        }
        Command::Rollback(Decision { confirmation, .. }) => {
            confirmation.ask(&format!("This discards the message of {id:?} for good.")).await?;
            (client.rollback_transaction(topic, id).await, "rolled-back", "is rolled back")
        }
        _ => (
            client.check_transaction(topic, id).await,
            "undecided",
            "goes to the next producer that takes checks",
        ),
    };
    outcome?;
    args.print(&json!({ "id": id, "state": state }), &format!("Transaction {id} {text}."))
}

async fn list(name: &str, only_exhausted: bool, args: &ClientArgs) -> Result<()> {
    let client = args.connect().await?;
    topic::find(&client, name).await?;
    let (mut records, mut rows, mut after) = (Vec::new(), Vec::new(), None::<String>);
    let mut missing = BTreeSet::new();
    loop {
        let TransactionPage { transactions: page, missing: passed, .. } =
            client.transaction_page(name, after.as_deref()).await?;
        missing.extend(passed);
        let Some(last) = page.last() else { break };
        after = Some(last.id.clone());
        let wanted = page.iter().filter(|it| it.exhausted || !only_exhausted);
        if args.json { records.extend(wanted.map(record)) } else { rows.extend(wanted.map(row)) }
    }
    let header = ["TRANSACTION", "STATE", "STORED", "CHECKS", "MESSAGE", "KEYS"];
    let missing = Vec::from_iter(missing);
    args.print(
        &json!({ "transactions": records, "missing": missing }),
        &output::table(header, rows),
    )?;
    output::refuse_partial("replica group", &missing)
}

fn state(transaction: &PendingTransaction) -> &'static str {
    if transaction.exhausted { "exhausted" } else { "undecided" }
}

fn record(transaction: &PendingTransaction) -> Value {
    let message = &transaction.message;
    json!({
        "id": transaction.id,
        "state": state(transaction),
        "stored_at_ms": output::unix_ms(transaction.stored_at),
        "checks": transaction.checks,
        "message_id": message.id(),
        "tag": message.tag(),
        "keys": message.keys().collect::<Value>(),
        "properties": message.properties().collect::<Value>(),
        "message_group": message.message_group(),
    })
}

fn row(transaction: &PendingTransaction) -> [String; 6] {
    [
        transaction.id.clone(),
        state(transaction).to_owned(),
        output::time(transaction.stored_at),
        transaction.checks.to_string(),
        transaction.message.id().unwrap_or_default().to_owned(),
        transaction.message.keys().collect::<Vec<_>>().join(", "),
    ]
}
