//! The question before anything that cannot be undone.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, bail};

#[derive(clap::Args, Clone, Copy)]
pub struct Confirmation {
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

impl Confirmation {
    /// Succeeds if the operator agrees, on a terminal or with `--yes`. `consequence` is whole
    /// sentences that say what will be lost, with users' text escaped.
    pub async fn ask(self, consequence: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            bail!(
                "nothing was changed, as there is no terminal to ask on; add --yes to go ahead.\n\
                 {consequence}"
            );
        }
        let question = format!("{consequence}\nGo ahead? [y/N] ");
        // On another thread, so that the connection stays alive meanwhile.
        let answer = tokio::task::spawn_blocking(move || {
            write!(io::stderr(), "{question}")?;
            io::stdin().lines().next().unwrap_or_else(|| Ok(String::new()))
        });
        match answer.await?.context("cannot read the answer")?.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => bail!("not confirmed; nothing was changed"),
        }
    }
}
