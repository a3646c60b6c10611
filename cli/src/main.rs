//! The `gimbal` binary: the servers, and the commands that talk to them.

mod bench;
mod connect;
mod consume;
mod dead_letter;
mod group;
mod health;
mod inspect;
mod local_cluster;
mod mastership;
mod output;
mod recall;
mod records;
mod recover;
mod send;
mod server;
mod settings;
mod signals;
mod status;
mod topic;
mod transaction;
mod values;

use std::io::Write;
use std::process::{self, ExitCode};

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::Builder;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A replicated message broker that Apache RocketMQ applications use unchanged
#[derive(Parser)]
#[command(name = "gimbal", version, after_help = "To begin, run `gimbal standalone`.")]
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
    Status(connect::ClientArgs),
    /// Ask one node whether it serves, and fail with its reason if not
    Health(health::Args),
    /// Create, list and describe topics, and show their hot keys
    #[command(subcommand)]
    Topic(topic::Command),
    /// Create and inspect consumer groups, and free their parked keys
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
    /// Measure rate, latency and server CPU
    Bench(bench::Args),
    /// Have a master finish its work and make way for another broker
    Handover(mastership::HandoverArgs),
    /// Elect a broker that may lack data, when no safe one will come back
    ForceElection(mastership::ForceArgs),
    /// Rebuild the metadata from the brokers, when every controller is lost
    Recover(recover::Args),
    /// Verify or dump the log of a stopped broker
    Inspect(inspect::Args),
}

fn main() -> ExitCode {
    abort_on_panic();
    let command = match parse() {
        Ok(command) => command,
        Err(error) => return report(&error, ExitCode::from(2)),
    };
    match command.map_or_else(|| Ok(Cli::command().print_help()?), run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report(&error, ExitCode::FAILURE),
    }
}

fn parse() -> Result<Option<Command>> {
    let matches = settings::layer(Cli::command())?.get_matches();
    Ok(Cli::from_arg_matches(&matches)?.command)
}

fn run(command: Command) -> Result<()> {
    let mut builder = match command {
        Command::Standalone(_) | Command::Broker(_) | Command::Controller(_) => {
            Builder::new_multi_thread()
        }
        // On one thread, all calls that are ready go out in one frame, at the least cost in CPU.
        _ => Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build().context("cannot start the runtime")?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Standalone(args) => server::standalone(args).await,
            Command::Controller(args) => server::controller(args).await,
            Command::Broker(args) => server::broker(args).await,
            Command::LocalCluster(args) => local_cluster::run(args).await,
            Command::Status(args) => status::run(args).await,
            Command::Health(args) => health::run(args).await,
            Command::Topic(command) => topic::run(command).await,
            Command::Group(command) => group::run(command).await,
            Command::DeadLetter(command) => dead_letter::run(command).await,
            Command::Transaction(command) => transaction::run(command).await,
            Command::Recall(args) => recall::run(args).await,
            Command::Send(args) => send::run(args).await,
            Command::Consume(args) => consume::run(args).await,
            Command::Bench(args) => bench::run(args).await,
            Command::Handover(args) => mastership::hand_over(args).await,
            Command::ForceElection(args) => mastership::force(args).await,
            Command::Recover(args) => recover::run(args).await,
            Command::Inspect(args) => inspect::run(args),
        }
    });
    // A write to a pipe that nobody reads must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

fn report(error: &anyhow::Error, code: ExitCode) -> ExitCode {
    let _ = writeln!(std::io::stderr(), "error: {error:#}");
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
