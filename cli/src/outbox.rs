//! `gimbal outbox`.

mod relay;

use anyhow::{Result, bail};
use gimbal_outbox::{Backlog, Database, Dialect, Problem};
use serde_json::{Value, json};

use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create the tables, unless they exist
    Init {
        #[command(flatten)]
        database: DatabaseArgs,

        /// Print the SQL instead; the URL may then be just postgres, mysql or sqlite
        #[arg(long)]
        print: bool,
    },
    /// Publish the rows of gimbal_outbox, until it is stopped
    Relay(Box<relay::Args>),
    /// Show how many rows are not sent yet, and why some fail
    Status {
        #[command(flatten)]
        database: DatabaseArgs,

        /// Print JSON, for scripts
        #[arg(long)]
        json: bool,
    },
    /// Try again now the rows that are set aside or failing
    Retry {
        /// Only these rows
        #[arg(value_name = "ID")]
        ids: Vec<i64>,

        #[command(flatten)]
        database: DatabaseArgs,

        /// Print JSON, for scripts
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub struct DatabaseArgs {
    /// postgres://USER:PASSWORD@HOST/NAME, mysql://USER:PASSWORD@HOST/NAME or sqlite:FILE
    #[arg(long = "database", env = "GIMBAL_DATABASE", value_name = "URL", hide_env_values = true)]
    url: String,
}

impl DatabaseArgs {
    fn open(&self) -> Result<Database> {
        Ok(Database::open(&self.url)?)
    }
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Init { database, print: true } => print_tables(&database),
        Command::Init { database, .. } => init(database.url.trim()).await,
        Command::Relay(args) => relay::run(*args).await,
        Command::Status { database, json } => status(database.open()?.backlog().await?, json),
        Command::Retry { ids, database, json } => retry(&database.open()?, &ids, json).await,
    }
}

fn print_tables(database: &DatabaseArgs) -> Result<()> {
    if database.url.contains('?') && database.open()?.search_path().is_some() {
        bail!(
            "the printed SQL names no schema, though the URL does; give --database postgres, and \
             have the migration tool run the SQL in that schema"
        );
    }
    output::line(Dialect::of_url(&database.url)?.schema().trim_end())
}

async fn init(url: &str) -> Result<()> {
    // Only here does SQLite make a missing file. Elsewhere that is a mistyped name.
    let mode = match Dialect::of_url(url)? {
        Dialect::Sqlite if url.contains("?mode=") || url.contains("&mode=") => "",
        Dialect::Sqlite if url.contains('?') => "&mode=rwc",
        Dialect::Sqlite if !url.ends_with([':', '/']) && url.contains(':') => "?mode=rwc",
        _ => "",
    };
    let database = Database::open(&format!("{url}{mode}"))?;
    database.create_tables().await?;
    // Here a refusal is an error, which it is not for an application.
    database.add_inbox_topics().await?;
    output::line("The tables gimbal_outbox, gimbal_inbox and gimbal_decisions are ready.")
}

fn status(backlog: Backlog, as_json: bool) -> Result<()> {
    let Backlog { unsent, failing, set_aside, oldest, problems, .. } = backlog;
    if as_json {
        let record = |it: &Problem| {
            json!({
                "id": it.id,
                "topic": it.topic,
                "message_group": it.message_group,
                "attempts": it.attempts,
                "set_aside": it.is_set_aside,
                "reason": it.reason,
            })
        };
        return output::json(&json!({
            "unsent": unsent,
            "failing": failing,
            "set_aside": set_aside,
            "oldest_ms": oldest.as_millis() as u64,
            "problems": problems.iter().map(record).collect::<Value>(),
        }));
    }
    if unsent == 0 {
        return output::line("Every row is sent.");
    }
    let (rows, age) = (output::count(unsent, "row"), output::span(oldest));
    output::line(&format!(
        "Unsent: {rows}, the oldest for {age}\nFailing: {failing}\nSet aside: {set_aside}"
    ))?;
    if problems.is_empty() {
        return Ok(());
    }
    let rows = problems.into_iter().map(|it| {
        let state = if it.is_set_aside { "set aside" } else { "failing" };
        let key = it.message_group.unwrap_or_default();
        [it.id.to_string(), state.into(), it.topic, key, it.attempts.to_string(), it.reason]
    });
    let table = output::table(["ID", "STATE", "TOPIC", "KEY", "ATTEMPTS", "REASON"], rows);
    output::line(&format!(
        "\n{table}\n\nEach holds back the later rows of its key. Mend it and run `gimbal outbox \
         retry`, or delete it."
    ))
}

async fn retry(database: &Database, ids: &[i64], as_json: bool) -> Result<()> {
    let mut retried = if ids.is_empty() { database.retry(None).await? } else { 0 };
    let mut unknown = Vec::new();
    for &id in ids {
        match database.retry(Some(id)).await? {
            0 => unknown.push(id.to_string()),
            count => retried += count,
        }
    }
    if as_json {
        output::json(&json!({ "retried": retried }))?;
    } else {
        output::line(&format!("{} will be tried again.", output::count(retried, "row")))?;
    }
    if !unknown.is_empty() {
        let ids = output::some_of(&unknown);
        bail!("row {ids} is not set aside or failing; `gimbal outbox status` shows those that are");
    }
    Ok(())
}
