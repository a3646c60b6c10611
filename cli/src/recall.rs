//! `gimbal recall`.

use anyhow::Result;
use serde_json::json;

use crate::confirm::Confirmation;
use crate::connect::ClientArgs;

#[derive(clap::Args)]
pub struct Args {
    /// The topic that the message was sent to
    topic: String,

    /// Its recall handle, as `gimbal send --json` prints it
    handle: String,

    #[command(flatten)]
    confirmation: Confirmation,

    #[command(flatten)]
    client: ClientArgs,
}

pub async fn run(Args { topic, handle, confirmation, client }: Args) -> Result<()> {
    confirmation.ask("This cancels the delayed message for good.").await?;
    let id = client.connect().await?.producer(topic).recall(handle.trim()).await?;
    client.print(&json!({ "id": id }), &format!("Recalled message {id:?}."))
}
