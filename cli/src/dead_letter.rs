//! `gimbal dead-letter`.

mod selection;
mod view;

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;

use anyhow::{Context, Result, bail};
use clap::{Subcommand, value_parser};
use gimbal_client::DeadLetter;
use serde_json::{Value, json};

use self::selection::Selection;
use crate::confirm::Confirmation;
use crate::connect::ClientArgs;
use crate::progress::Progress;
use crate::{output, private};

/// The most that a broker takes in one call.
const REMOVED_PER_CALL: usize = 1000;

#[derive(Subcommand)]
pub enum Command {
    /// List dead letters, the oldest first
    List {
        #[command(flatten)]
        letters: Letters,
        /// Show at most this many
        #[arg(long, value_name = "N", default_value = "1000", value_parser = value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Show dead letters in full
    Show {
        #[command(flatten)]
        letters: Letters,
        /// Show at most this many
        #[arg(long, value_name = "N", default_value = "10", value_parser = value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Write each dead letter, with its origin, as a line of JSON
    Export(Letters),
    /// Discard dead letters for good
    Purge {
        #[command(flatten)]
        removal: Removal,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Deliver dead letters again, to this group alone and with fresh attempts
    Redrive(Removal),
}

#[derive(clap::Args)]
pub struct Letters {
    /// The consumer group
    group: String,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Args)]
pub struct Removal {
    #[command(flatten)]
    letters: Letters,

    /// Every dead letter of the group
    #[arg(long)]
    all: bool,

    /// Only count what would be affected
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy)]
enum Action {
    Purge(Confirmation),
    Redrive,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::List { letters, limit } => list(&letters, limit).await,
        Command::Show { letters, limit } => show(&letters, limit).await,
        Command::Export(letters) => export(&letters).await,
        Command::Purge { removal, confirmation } => {
            remove(removal, Action::Purge(confirmation)).await
        }
        Command::Redrive(removal) => remove(removal, Action::Redrive).await,
    }
}

impl Letters {
    /// Prints the first `limit`, as JSON or as the text that `join` makes of their `parts`.
    async fn print<T>(
        &self,
        limit: u32,
        record: fn(&DeadLetter) -> Value,
        part: fn(&DeadLetter) -> T,
        join: fn(Vec<T>) -> String,
    ) -> Result<()> {
        let (mut records, mut parts, mut more) = (Vec::new(), Vec::new(), false);
        let client = self.client.connect().await?;
        let take = |letter: &DeadLetter| {
            more = records.len() + parts.len() == limit as usize;
            match (more, self.client.json) {
                (true, _) => return Ok(ControlFlow::Break(())),
                (false, true) => records.push(record(letter)),
                (false, false) => parts.push(part(letter)),
            }
            Ok(ControlFlow::Continue(()))
        };
        let missing = self.selection.visit(&client, &self.group, take).await?;
        let mut text = match parts.is_empty() {
            true => output::none_or_unknown(
                format!("Group {} has no such dead letter.", self.group),
                &missing,
            ),
            false => join(parts),
        };
        if more {
            text += "\nThere are more; raise --limit, or narrow the selection.";
        }
        self.client
            .print(&json!({ "dead_letters": records, "more": more, "missing": missing }), &text)?;
        output::refuse_partial("replica group", &missing)
    }
}

async fn list(letters: &Letters, limit: u32) -> Result<()> {
    letters.print(limit, view::brief_json, view::row, view::table).await
}

async fn show(letters: &Letters, limit: u32) -> Result<()> {
    let record = |letter: &DeadLetter| json!(view::Record::new(letter));
    letters.print(limit, record, view::full_text, |texts| texts.join("\n\n")).await
}

async fn export(letters: &Letters) -> Result<()> {
    // A closed pipe is an error here: a purge may follow an export that seemed whole.
    const INCOMPLETE: &str = "cannot write to standard output, so the export is incomplete";
    let client = letters.client.connect().await?;
    private::standard_output();
    let (mut stdout, mut count) = (BufWriter::new(io::stdout()), 0);
    let write = |letter: &DeadLetter| {
        let line = serde_json::to_string(&view::Record::new(letter))?;
        writeln!(stdout, "{line}").context(INCOMPLETE)?;
        count += 1;
        Ok(ControlFlow::Continue(()))
    };
    let missing = letters.selection.visit(&client, &letters.group, write).await?;
    stdout.flush().context(INCOMPLETE)?;
    output::note(&format!("Exported {}.", output::count(count, "dead letter")));
    output::refuse_partial("replica group", &missing)
}

async fn remove(Removal { letters, all, dry_run }: Removal, action: Action) -> Result<()> {
    let Letters { group, selection, client: args } = letters;
    match (all, selection.is_everything()) {
        (false, true) => bail!(
            "say which dead letters, with --offset, --id, --topic, --key, --message-group, \
             --tag, --since or --until, or give --all"
        ),
        (true, false) => bail!("--all contradicts a selection; give one or the other"),
        _ => {}
    }

    // All are chosen before any is touched, so one that is redriven and fails again stays.
    let client = args.connect().await?;
    let (mut chosen, mut key_matches) = (Vec::new(), BTreeSet::new());
    let choose = |letter: &DeadLetter| {
        chosen.push((letter.offset, letter.version));
        key_matches.extend(selection.key_matches(letter));
        Ok(ControlFlow::Continue(()))
    };
    let missing = selection.visit(&client, &group, choose).await?;
    if key_matches.len() > 1 {
        bail!(
            "nothing was changed: --key selects other letters as a business key than as a message \
             group; give --business-key or --message-group in its place"
        );
    }
    let selected = output::count(chosen.len() as u64, "dead letter");
    if let Action::Purge(confirmation) = action
        && !dry_run
        && !chosen.is_empty()
    {
        confirmation.ask(&format!("This purges {selected} of group {group} for good.")).await?;
    }

    let (verb, done) = match action {
        Action::Purge(_) => ("purge", "Purged"),
        Action::Redrive => ("redrive", "Redrove"),
    };
    let (mut removed, mut gone, mut without_topic) = (0, 0, 0);
    let mut progress = Progress::items(done);
    for page in chosen.chunks(REMOVED_PER_CALL).filter(|_| !dry_run) {
        let outcome = match action {
            Action::Purge(_) => client.purge_seen_dead_letters(&group, page).await,
            Action::Redrive => client.redrive_seen_dead_letters(&group, page).await,
        };
        let outcome = outcome.with_context(|| {
            format!("the {verb} stopped after {removed} of {selected}; run it again for the rest")
        })?;
        removed += u64::from(outcome.count);
        gone += u64::from(outcome.gone);
        without_topic += u64::from(outcome.without_topic);
        progress.update(removed, Some(chosen.len() as u64));
    }
    drop(progress);
    let mut text = match dry_run {
        true => format!("Would {verb} {selected}."),
        false if removed == chosen.len() as u64 => format!("{done} {selected}."),
        false => format!("{done} {removed} of {selected}."),
    };
    if chosen.is_empty() && missing.is_empty() {
        text += &format!(" Group {group} has no such dead letter.");
    }
    if gone > 0 {
        text += &format!("\nRedriven, purged or expired before: {gone}.");
    }
    if without_topic > 0 {
        text += &format!(
            "\nKept, since their topic has been deleted: {without_topic}. Export or purge them."
        );
    }
    let json = json!({
        "selected": chosen.len(),
        "removed": removed,
        "gone": gone,
        "without_topic": without_topic,
        "dry_run": dry_run,
        "missing": missing,
    });
    args.print(&json, &text)?;
    output::refuse_partial("replica group", &missing)
}
