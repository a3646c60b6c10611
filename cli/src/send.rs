//! `gimbal send`.

mod lines;

use std::collections::VecDeque;
use std::io::IsTerminal;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use bytes::Bytes;
use gimbal_client::{ErrorKind, Message};
use serde_json::json;
use tokio::sync::mpsc;

use self::lines::Line;
use crate::connect::ClientArgs;
use crate::progress::Progress;
use crate::{output, topic, values};

const BATCHES_IN_FLIGHT: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// The topic to send to
    topic: String,

    /// A tag for every message
    #[arg(long)]
    tag: Option<String>,

    /// A business key for every message, which `gimbal find` finds it by; may be repeated
    #[arg(long)]
    key: Vec<String>,

    /// A property for every message; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::property)]
    property: Vec<(String, String)>,

    /// Deliver the messages in order, with all others of this message group
    #[arg(long, value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    message_group: Option<String>,

    /// Hide each message for this long
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    delay: Option<Duration>,

    /// Hide the messages until this time in UTC, such as 2026-03-01T09:30:00Z
    #[arg(long, value_name = "TIME", conflicts_with = "delay", value_parser = values::time)]
    deliver_at: Option<SystemTime>,

    #[command(flatten)]
    client: ClientArgs,
}

impl Args {
    fn message(&self, body: Bytes) -> Message {
        let mut message = Message::new(body);
        message = self.tag.iter().fold(message, Message::with_tag);
        message = self.key.iter().fold(message, Message::with_key);
        message = self.message_group.iter().fold(message, Message::with_message_group);
        message = self.delay.into_iter().fold(message, Message::with_delay);
        message = self.deliver_at.into_iter().fold(message, Message::with_deliver_at);
        self.property
            .iter()
            .fold(message, |message, (name, value)| message.with_property(name, value))
    }
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.client.connect().await?;
    let producer = client.producer(&args.topic);
    let mut input = read_stdin();
    let mut in_flight = VecDeque::new();
    let (mut reading, mut sent, mut last_tried) = (true, 0, 0);
    let mut failures: Vec<Failure> = Vec::new();
    let mut input_error = None;
    let is_delayed = args.delay.is_some() || args.deliver_at.is_some();
    let mut recall_handles = (is_delayed && args.client.json).then(Vec::new);
    // It would overwrite what is being typed.
    let mut progress = (!std::io::stdin().is_terminal()).then(|| Progress::items("Sent"));
    loop {
        tokio::select! {
            batch = input.recv(), if reading && in_flight.len() < BATCHES_IN_FLIGHT => match batch {
                Some(Ok(lines)) => {
                    let (first, last) = (lines[0].number, lines[lines.len() - 1].number);
                    last_tried = last;
                    let messages = lines.into_iter().map(|line| args.message(line.body)).collect();
                    let receipts = producer.send_batch(messages);
                    in_flight.push_back(Box::pin(async move { (first, last, receipts.await) }));
                }
                Some(Err(error)) => input_error = Some(error),
                None => reading = false,
            },
            Some((first, last, outcome)) = oldest(&mut in_flight) => match outcome {
                Ok(receipts) => {
                    sent += receipts.len() as u64;
                    if let Some(progress) = &mut progress {
                        progress.update(sent, None);
                    }
                    if let Some(handles) = &mut recall_handles {
                        handles.extend(receipts.into_iter().map(|it| it.recall_handle));
                    }
                    if let Some(run) = failures.last_mut() {
                        run.is_last = false;
                    }
                }
                Err(error) => {
                    reading = false;
                    record(&mut failures, Failure { first, last, error, is_last: true });
                }
            },
            else => break,
        }
    }
    drop(progress);

    if args.client.json {
        output::json(&match recall_handles {
            Some(handles) => json!({ "sent": sent, "recall_handles": handles }),
            None => json!({ "sent": sent }),
        })?;
    }
    let sent = output::count(sent, "message");
    let mut problems: Vec<_> = failures.iter().map(Failure::describe).collect();
    problems.extend(input_error.map(|error| format!("{error:#}")));
    if !problems.is_empty() {
        let rest = match last_tried {
            0 => String::new(),
            line => format!("; nothing after line {line} was sent"),
        };
        bail!("{}\nStopped after sending {sent}{rest}.", problems.join("\n"));
    }
    // With no input, no broker has judged the topic. A key that may only send cannot look it up.
    if last_tried == 0
        && let Err(error) = topic::find(&client, &args.topic).await
        && error.downcast_ref().map(gimbal_client::Error::kind) != Some(ErrorKind::Forbidden)
    {
        return Err(error);
    }
    if !args.client.json {
        output::note(&format!("Sent {sent} to {}.", args.topic));
    }
    Ok(())
}

/// Polls no later one. The SDK holds a message group's sends back only until their failure is taken.
async fn oldest<F: Future + Unpin>(in_flight: &mut VecDeque<F>) -> Option<F::Output> {
    let outcome = in_flight.front_mut()?.await;
    in_flight.pop_front();
    Some(outcome)
}

/// A run of lines that failed for one reason.
struct Failure {
    first: u64,
    last: u64,
    error: gimbal_client::Error,
    /// No later batch has been answered yet.
    is_last: bool,
}

impl Failure {
    fn describe(&self) -> String {
        let Self { first, last, error, .. } = self;
        let lines = if first == last {
            format!("line {first}")
        } else {
            format!("lines {first} to {last}")
        };
        match error.kind() {
            ErrorKind::OutcomeUnknown | ErrorKind::Internal => {
                format!("{lines} may or may not have been stored: {error}")
            }
            _ => format!("{lines} not sent: {error}"),
        }
    }
}

fn record(failures: &mut Vec<Failure>, failure: Failure) {
    match failures.last_mut() {
        Some(run) if run.is_last && run.error == failure.error => {
            run.last = failure.last;
        }
        _ => failures.push(failure),
    }
}

/// Reads on a thread of its own, which may still be blocked when the process exits.
fn read_stdin() -> mpsc::Receiver<Result<Vec<Line>>> {
    let (batches, input) = mpsc::channel(2);
    std::thread::spawn(move || {
        let emit = |lines| batches.blocking_send(Ok(lines)).is_ok();
        if let Err(error) = lines::read(std::io::stdin().lock(), emit) {
            let _ = batches.blocking_send(Err(error));
        }
    });
    input
}
