//! The `gimbal` binary: the servers, and the commands that talk to them.

mod allocator;
mod backup;
mod bench;
mod clients;
mod config;
mod confirm;
mod connect;
mod consume;
mod dead_letter;
mod descriptors;
mod find;
mod group;
mod health;
mod inspect;
mod lag;
mod local_cluster;
mod logging;
mod mastership;
mod membership;
mod outbox;
mod output;
mod private;
mod progress;
mod recall;
mod records;
mod recover;
mod refused;
mod send;
mod server;
mod settings;
mod signals;
mod status;
mod topic;
mod transaction;
mod values;

use std::ffi::OsString;
use std::process::{self, ExitCode};

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::Builder;

const BAD_SETTING: u8 = 2;

/// A replicated message broker that Apache RocketMQ applications use unchanged
#[derive(Parser)]
#[command(name = "gimbal", version, long_version = long_version(), after_help = "To begin, run `gimbal standalone`.")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run one broker and one controller in this process
    Standalone(server::StandaloneArgs),
    /// Run a controller of a cluster
    Controller(server::ControllerArgs),
    /// Run a broker of a cluster
    Broker(server::BrokerArgs),
    /// Run three controllers and three brokers on this machine, to try a failover
    LocalCluster(local_cluster::Args),
    /// Show the controllers' leader, and each replica group's master and brokers
    Status(status::Args),
    /// Ask one node whether it serves, and fail with its reason if not
    Health(health::Args),
    /// Find a message by id, key or time, and see where it stands in every group
    Find(find::Args),
    /// Show how far each consumer group is behind, and why
    Lag(lag::Args),
    /// List the clients that are connected
    Clients(clients::Args),
    /// Create, describe, update and delete topics, and show their hot keys
    #[command(subcommand)]
    Topic(topic::Command),
    /// Create, describe, update, reset and delete consumer groups, and free their parked keys
    #[command(subcommand)]
    Group(group::Command),
    /// Inspect, export, purge and redrive the messages that a consumer group gave up on
    #[command(subcommand)]
    DeadLetter(dead_letter::Command),
    /// List and decide undecided transactions
    #[command(subcommand)]
    Transaction(transaction::Command),
    /// Send each line of standard input as a message
    Send(send::Args),
    /// Cancel a delayed message that is not due yet
    Recall(recall::Args),
    /// Print each message's body on a line, then acknowledge it
    Consume(consume::Args),
    /// Publish the messages that applications save in their own database
    #[command(subcommand)]
    Outbox(outbox::Command),
    /// Measure rate, latency and server CPU
    Bench(bench::Args),
    /// Have a master finish its work and make way for another broker
    Handover(mastership::HandoverArgs),
    /// Elect a broker that may lack data, when no safe one will come back
    ForceElection(mastership::ForceArgs),
    /// Show the last elections of masters, and why each was held
    Elections(mastership::ElectionsArgs),
    /// Forget a broker that has stopped for good
    RemoveBroker(membership::RemoveBrokerArgs),
    /// Have a new controller join the others
    AddController(membership::AddControllerArgs),
    /// Take a controller out of the cluster
    RemoveController(membership::RemoveControllerArgs),
    /// Copy a replica group's committed data from a broker on this machine
    Backup(backup::BackupArgs),
    /// Turn a backup into a broker's data directory
    Restore(backup::RestoreArgs),
    /// Have the cluster go on from its brokers' logs, after the loss of its controllers or a restore
    Recover(recover::Args),
    /// Verify or dump the log of a stopped broker
    Inspect(inspect::Args),
    /// Check a server's settings without starting it
    #[command(subcommand)]
    Config(config::Command),
    /// Print a new random secret, for an access key or for the cluster
    Secret,
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

struct Parsed {
    command: Option<Command>,
    settings: Vec<settings::Setting>,
}

fn main() -> ExitCode {
    abort_on_panic();
    let Parsed { command, settings } = match parse(std::env::args_os()) {
        Ok(parsed) => parsed,
        Err(error) => return report(&error, ExitCode::from(BAD_SETTING)),
    };
    let failure = if matches!(command, Some(Command::Config(_))) { BAD_SETTING } else { 1 };
    match command.map_or_else(|| Ok(Cli::command().print_help()?), |it| run(it, &settings)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report(&error, ExitCode::from(failure)),
    }
}

fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Parsed> {
    let (matches, settings) = settings::parse(Cli::command(), &Vec::from_iter(words))?;
    Ok(Parsed { command: Cli::from_arg_matches(&matches)?.command, settings })
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // Straight to standard output, a closed pipe would be a panic.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gimbal", &mut script);
    output::line(String::from_utf8(script)?.trim_end())
}

fn run(command: Command, settings: &[settings::Setting]) -> Result<()> {
    let mut builder = match command {
        Command::Standalone(_) | Command::Broker(_) | Command::Controller(_) => {
            allocator::purge_in_the_background().context("cannot start a thread")?;
            Builder::new_multi_thread()
        }
        // On one thread, all calls that are ready go out in one frame, at the least cost in CPU.
        _ => Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build().context("cannot start the runtime")?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Standalone(args) => server::standalone(args, settings).await,
            Command::Controller(args) => server::controller(args).await,
            Command::Broker(args) => server::broker(args, settings).await,
            Command::LocalCluster(args) => local_cluster::run(args).await,
            Command::Status(args) => status::run(args).await,
            Command::Health(args) => health::run(args).await,
            Command::Find(args) => find::run(args).await,
            Command::Lag(args) => lag::run(args).await,
            Command::Clients(args) => clients::run(args).await,
            Command::Config(command) => config::run(command),
            Command::Secret => {
                private::standard_output();
                output::line(&gimbal_security::Secret::generate())
            }
            Command::Completions { shell } => print_completions(shell),
            Command::Topic(command) => topic::run(command).await,
            Command::Group(command) => group::run(command).await,
            Command::DeadLetter(command) => dead_letter::run(command).await,
            Command::Transaction(command) => transaction::run(command).await,
            Command::Recall(args) => recall::run(args).await,
            Command::Send(args) => send::run(args).await,
            Command::Consume(args) => consume::run(args).await,
            Command::Outbox(command) => outbox::run(command).await,
            Command::Bench(args) => bench::run(args).await,
            Command::Handover(args) => mastership::hand_over(args).await,
            Command::ForceElection(args) => mastership::force(args).await,
            Command::Elections(args) => mastership::elections(args).await,
            Command::RemoveBroker(args) => membership::remove_broker(args).await,
            Command::AddController(args) => membership::add_controller(args).await,
            Command::RemoveController(args) => membership::remove_controller(args).await,
            Command::Backup(args) => backup::back_up(args).await,
            Command::Restore(args) => backup::restore(args),
            Command::Recover(args) => recover::run(args).await,
            Command::Inspect(args) => inspect::run(args),
        }
    });
    // A write to a pipe that nobody reads must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

fn report(error: &anyhow::Error, code: ExitCode) -> ExitCode {
    logging::last_words(&format!("{error:#}"));
    code
}

/// A broken invariant stops the node in every build; it must not limp on with one task gone.
fn abort_on_panic() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        print(info);
        process::abort();
    }));
}

fn long_version() -> &'static str {
    static TEXT: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        format!("{} (format version {})", env!("CARGO_PKG_VERSION"), gimbal_store::FORMAT_VERSION)
    });
    &TEXT
}
