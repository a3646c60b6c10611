use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::BoolishValueParser;
use gimbal_client::{Client, ClientBuilder, Tls};
use gimbal_proto::address::Address;
use gimbal_security::Secret;

use crate::output;
use crate::values::{self, Addresses};

#[derive(clap::Args)]
pub struct ClientArgs {
    /// Any broker's --listen address; several are tried in turn, and https:// means TLS
    #[arg(long, env = "GIMBAL_SERVER", value_name = "ADDR[,ADDR]", value_parser = values::servers)]
    #[arg(default_value = "127.0.0.1:8081")]
    server: Option<Addresses>,

    /// How long one call may take, failovers included
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = values::positive_duration)]
    timeout: Duration,

    /// The access key to sign with
    #[arg(long, env = "GIMBAL_ACCESS_KEY", value_name = "NAME", hide_env_values = true)]
    access_key: Option<String>,

    /// A file with the access key's secret; or put the secret in GIMBAL_SECRET_KEY
    #[arg(long, env = "GIMBAL_SECRET_FILE", value_name = "FILE", hide_env_values = true)]
    secret_file: Option<PathBuf>,

    // Hidden, since other users of a machine can read a command line.
    #[arg(long, env = "GIMBAL_SECRET_KEY", hide = true, hide_env_values = true)]
    secret_key: Option<String>,

    /// Use TLS, and trust the system's authorities
    #[arg(long, env = "GIMBAL_TLS", value_parser = BoolishValueParser::new())]
    tls: bool,

    /// Use TLS, and trust only the certificates in this PEM file
    #[arg(long, env = "GIMBAL_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// Print JSON, for scripts
    #[arg(long)]
    pub json: bool,
}

impl ClientArgs {
    pub async fn connect(&self) -> Result<Client> {
        Ok(self.settings()?.connect().await?)
    }

    pub fn settings(&self) -> Result<ClientBuilder> {
        self.builder(self.servers())
    }

    /// None, for a command that has no default.
    pub fn servers(&self) -> &[String] {
        self.server.as_ref().map_or(&[], |addresses| &addresses.0)
    }

    /// These settings, for other addresses.
    pub fn builder(
        &self,
        addresses: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<ClientBuilder> {
        let mut builder =
            Client::builder(addresses).with_timeout(self.timeout).with_partial_lists(true);
        match (&self.access_key, &self.secret_file, &self.secret_key) {
            (None, None, None) => {}
            (Some(key), Some(path), None) => {
                let secret = Secret::read(path).context("--secret-file")?;
                builder = builder.with_credentials(key, secret);
            }
            (Some(key), None, Some(secret)) => builder = builder.with_credentials(key, secret),
            (Some(_), None, None) => {
                bail!("--access-key needs its secret; give --secret-file, or set GIMBAL_SECRET_KEY")
            }
            (Some(_), Some(_), Some(_)) => {
                bail!("both --secret-file and GIMBAL_SECRET_KEY are set; keep one")
            }
            (None, ..) => bail!("a secret needs its key; give --access-key"),
        }
        Ok(match &self.tls_ca {
            Some(path) => {
                let read = || Ok::<_, anyhow::Error>(Tls::with_authority(fs::read(path)?)?);
                builder.with_tls(read().with_context(|| format!("--tls-ca {}", path.display()))?)
            }
            None if self.tls || self.servers().iter().any(|it| is_https(it)) => {
                builder.with_tls(Tls::system_roots())
            }
            None => builder,
        })
    }

    /// Prints the form that was asked for.
    pub fn print(&self, json: &serde_json::Value, text: &str) -> Result<()> {
        if self.json { output::json(json) } else { output::line(text) }
    }
}

fn is_https(server: &str) -> bool {
    server.parse::<Address>().is_ok_and(|address| address.uses_tls == Some(true))
}
