use std::time::Duration;

use anyhow::Result;
use gimbal_client::Client;

use crate::output;
use crate::values::{self, Addresses};

#[derive(clap::Args)]
pub struct ClientArgs {
    /// Any broker's --listen address; several are tried in turn
    #[arg(long, env = "GIMBAL_SERVER", value_name = "ADDR[,ADDR]", value_parser = values::addresses)]
    #[arg(default_value = "127.0.0.1:8081")]
    server: Addresses,

    /// How long one call may take, failovers included
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = values::positive_duration)]
    timeout: Duration,

    /// Print JSON, for scripts
    #[arg(long)]
    pub json: bool,
}

impl ClientArgs {
    pub async fn connect(&self) -> Result<Client> {
        Ok(Client::builder(&self.server.0).with_timeout(self.timeout).connect().await?)
    }

    /// Prints the form that was asked for.
    pub fn print(&self, json: &serde_json::Value, text: &str) -> Result<()> {
        if self.json { output::json(json) } else { output::line(text) }
    }
}
