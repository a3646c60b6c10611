//! The load generator. It shares the machine with what it measures, so it does little per message.

use std::io::{IsTerminal, Write};
use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use gimbal_client::{ErrorKind, Message, Producer};
use tokio::time::{Instant, interval, sleep_until};

use super::Args;
use super::report::Latencies;
use crate::signals::StopSignals;

/// The run's id, then the microseconds from its start to the send.
pub const STAMP_BYTES: usize = 16;
const NOISE_BYTES: usize = 1 << 20;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Sends {
    /// Those that were answered with success.
    pub messages: u64,
    pub elapsed: Duration,
    pub latencies: Latencies,
    pub longest_pause: Duration,
    /// Messages whose send failed.
    pub errors: u64,
    pub first_error: Option<String>,
}

pub async fn generate(
    args: &Args,
    producers: &[Producer],
    mut bodies: Bodies,
    signals: &mut StopSignals,
) -> Result<Sends> {
    let started = Instant::now();
    let ends_at = args.messages.is_none().then(|| started + args.duration);
    let mut total = args.messages.unwrap_or(u64::MAX);
    let due = |issued: u64| {
        args.rate.map(|rate| started + Duration::from_secs_f64(issued as f64 / rate as f64))
    };
    let (mut sends, mut issued, mut last_success) = (Sends::default(), 0, started);
    let mut in_flight = FuturesUnordered::new();
    let mut next_due = pin!(sleep_until(started));
    let progress = Progress::on_terminal();
    let mut progress_tick = interval(PROGRESS_INTERVAL);
    loop {
        let mut early = false;
        while issued < total && (in_flight.len() as u64) < args.in_flight {
            let now = Instant::now();
            let scheduled = due(issued).unwrap_or(now);
            if ends_at.is_some_and(|end| now.max(scheduled) >= end) {
                total = issued;
            } else if scheduled > now {
                next_due.as_mut().reset(scheduled);
                early = true;
                break;
            } else {
                let count = args.batch.min(total - issued);
                let body = bodies.next((args.consumers > 0).then_some(scheduled));
                let producer = &producers[(issued / args.batch) as usize % producers.len()];
                let receipts = producer.send_batch(batch(args, body, issued..issued + count));
                in_flight.push(receipts.map(move |outcome| (scheduled, count, outcome)));
                issued += count;
            }
        }
        if in_flight.is_empty() && issued == total {
            break;
        }
        let mut answered = tokio::select! {
            Some(answered) = in_flight.next() => Some(answered),
            () = &mut next_due, if early => None,
            () = signals.received() => {
                total = issued;
                None
            }
            _ = progress_tick.tick(), if progress.is_some() => {
                Progress::show(&sends, started.elapsed());
                None
            }
        };
        while let Some((scheduled, count, outcome)) = answered {
            let now = Instant::now();
            match outcome {
                Ok(_) => {
                    sends.messages += count;
                    sends.latencies.record(now - scheduled, count);
                    sends.longest_pause = sends.longest_pause.max(now - last_success);
                    last_success = now;
                }
                // It would only fail again.
                Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(error.into()),
                Err(error) => {
                    sends.errors += count;
                    sends.first_error.get_or_insert_with(|| error.to_string());
                }
            }
            answered = in_flight.next().now_or_never().flatten();
        }
    }
    sends.longest_pause = sends.longest_pause.max(last_success.elapsed());
    // At a set rate, the last send owns the time up to where the next would have been.
    let scheduled = due(issued).map_or(Duration::ZERO, |next| next - started);
    sends.elapsed = started.elapsed().max(scheduled);
    Ok(sends)
}

fn batch(args: &Args, body: Bytes, numbers: Range<u64>) -> Vec<Message> {
    let message = args.delay.into_iter().fold(Message::new(body), Message::with_delay);
    let keyed = |number: u64| {
        let group = args.message_groups.map(|keys| format!("key-{}", number % keys));
        let key = args.key_prefix.as_ref().map(|prefix| format!("{prefix}{number}"));
        let message = group.into_iter().fold(message.clone(), Message::with_message_group);
        key.into_iter().fold(message, Message::with_key)
    };
    numbers.map(keyed).collect()
}

/// A line on the terminal, erased when this is dropped.
struct Progress;

impl Progress {
    fn on_terminal() -> Option<Self> {
        if std::io::stderr().is_terminal() { Some(Self) } else { None }
    }

    fn show(sends: &Sends, elapsed: Duration) {
        let (Sends { messages, errors, .. }, seconds) = (sends, elapsed.as_secs_f64());
        let rate = *messages as f64 / seconds;
        let line = format!("{seconds:.0} s: {messages} sent, {rate:.0} msg/s, {errors} failed");
        let _ = write!(std::io::stderr(), "\r{line}\x1b[K");
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        let _ = write!(std::io::stderr(), "\r\x1b[K");
    }
}

/// Random bodies, as slices of one buffer.
pub struct Bodies {
    noise: Bytes,
    size: usize,
    random: fastrand::Rng,
    clock: Clock,
}

impl Bodies {
    pub fn new(size: usize) -> Self {
        let mut random = fastrand::Rng::new();
        let mut noise = vec![0; size + NOISE_BYTES];
        random.fill(&mut noise);
        let clock = Clock { run: random.u64(..), origin: Instant::now() };
        Self { noise: noise.into(), size, random, clock }
    }

    pub fn clock(&self) -> Clock {
        self.clock
    }

    fn next(&mut self, sent_at: Option<Instant>) -> Bytes {
        let start = self.random.usize(..NOISE_BYTES);
        let body = self.noise.slice(start..start + self.size);
        let Some(sent_at) = sent_at else { return body };
        let micros = (sent_at - self.clock.origin).as_micros() as u64;
        [&self.clock.run.to_be_bytes(), &micros.to_be_bytes(), &body[STAMP_BYTES..]].concat().into()
    }
}

#[derive(Clone, Copy)]
pub struct Clock {
    pub run: u64,
    origin: Instant,
}

impl Clock {
    /// When this run sent `body`, if it did.
    pub fn sent_at(&self, body: &[u8]) -> Option<Instant> {
        let micros = body.strip_prefix(&self.run.to_be_bytes())?.first_chunk()?;
        self.origin.checked_add(Duration::from_micros(u64::from_be_bytes(*micros)))
    }
}
