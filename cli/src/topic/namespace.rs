//! `gimbal topic namespace`.

use anyhow::Result;
use clap::ArgGroup;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use crate::confirm::Confirmation;
use crate::connect::ClientArgs;
use crate::output;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("which").args(["topics", "all"]).required(true))]
#[command(group = ArgGroup::new("choice").args(["move_to", "leave"]).required(true))]
pub struct Args {
    /// The topics, without any namespace
    topics: Vec<String>,
    /// Every topic from version 1 that has been neither moved nor left
    #[arg(long)]
    all: bool,
    /// Rename them, and the groups that read them, to NAMESPACE%name
    #[arg(long, value_name = "NAMESPACE", value_parser = NonEmptyStringValueParser::new())]
    move_to: Option<String>,
    /// Leave them to the clients without a namespace; those with one get topics of their own
    #[arg(long)]
    leave: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn run(Args { topics, move_to, confirmation, client: args, .. }: Args) -> Result<()> {
    let (client, namespace) = (args.connect().await?, move_to.as_deref());
    let mut settled = client.preview_namespace(&topics, namespace).await?;
    let named = |noun, names: &[String]| match names {
        [] => format!("no {noun}"),
        _ => format!("{} ({})", output::count(names.len() as u64, noun), output::some_of(names)),
    };
    let (topics, groups) = (named("topic", &settled.topics), named("group", &settled.groups));
    let (consequence, done) = match namespace {
        Some(namespace) => (
            format!(
                "This moves {topics} and {groups} into the namespace {namespace} for good. Clients \
                 without that namespace no longer find them, and access keys need rights to the \
                 names that begin with {namespace}%."
            ),
            format!("Moved {topics} and {groups} into the namespace {namespace}."),
        ),
        None => (
            format!(
                "This leaves {topics} to the clients without a namespace, for good. Clients with \
                 one never get what is in them."
            ),
            format!("Left {topics} without a namespace."),
        ),
    };
    if !settled.topics.is_empty() {
        confirmation.ask(&consequence).await?;
        settled = client.settle_namespace(&settled.topics, namespace).await?;
    }
    let json =
        json!({ "namespace": namespace, "topics": settled.topics, "groups": settled.groups });
    args.print(&json, &done)
}
