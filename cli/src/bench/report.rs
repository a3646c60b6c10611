//! What a benchmark found, for people and as JSON.

use std::time::Duration;

use anyhow::{Result, bail};
use gimbal_client::Topic;
use hdrhistogram::Histogram;
use serde::Serialize;

use super::Args;
use super::consumers::Received;
use super::cpu::BrokerCost;
use super::load::Sends;
use crate::output::count;

#[derive(Serialize)]
pub struct Report {
    topic: String,
    topics: Option<u64>,
    acks: String,
    flush: String,
    size: usize,
    batch: u64,
    in_flight: u64,
    target_rate: Option<u64>,
    delay_ms: Option<u64>,
    message_groups: Option<u64>,
    messages: u64,
    seconds: f64,
    messages_per_second: f64,
    latency_ms: Option<Percentiles>,
    longest_pause_ms: f64,
    errors: u64,
    first_error: Option<String>,
    /// Summed over the brokers that could be measured.
    server_cpu_us_per_message: Option<f64>,
    brokers: Vec<BrokerReport>,
    end_to_end: Option<EndToEnd>,
}

#[derive(Serialize)]
struct BrokerReport {
    id: String,
    cpu_seconds: Option<f64>,
    own_memory_bytes: Option<u64>,
}

#[derive(Serialize)]
struct EndToEnd {
    consumers: u64,
    messages: u64,
    messages_per_second: f64,
    latency_ms: Option<Percentiles>,
    lateness_ms: Option<Percentiles>,
    early: Option<u64>,
    redeliveries: u64,
    errors: u64,
    first_error: Option<String>,
}

impl Report {
    pub fn new(
        args: &Args,
        topic: &Topic,
        sends: Sends,
        received: Option<Received>,
        costs: Vec<BrokerCost>,
    ) -> Self {
        let cpu = costs.iter().filter_map(|cost| cost.cpu).reduce(|sum, cpu| sum + cpu);
        let cpu = cpu.filter(|_| sends.messages > 0);
        let brokers =
            costs.into_iter().map(|BrokerCost { id, cpu, own_memory_bytes }| BrokerReport {
                id,
                cpu_seconds: cpu.map(|cpu| round(cpu.as_secs_f64())),
                own_memory_bytes,
            });
        Self {
            topic: args.topic.clone(),
            topics: args.topics,
            acks: topic.acks.to_string(),
            flush: topic.flush.to_string(),
            size: args.size,
            batch: args.batch,
            in_flight: args.in_flight,
            target_rate: args.rate,
            delay_ms: args.delay.map(|delay| delay.as_millis() as u64),
            message_groups: args.message_groups,
            messages: sends.messages,
            seconds: round(sends.elapsed.as_secs_f64()),
            messages_per_second: rate(sends.messages, sends.elapsed),
            latency_ms: sends.latencies.percentiles(),
            longest_pause_ms: round(sends.longest_pause.as_secs_f64() * 1e3),
            errors: sends.errors,
            first_error: sends.first_error,
            server_cpu_us_per_message: cpu
                .map(|cpu| round(cpu.as_micros() as f64 / sends.messages as f64)),
            brokers: brokers.collect(),
            end_to_end: received.map(|received| EndToEnd {
                consumers: args.consumers,
                messages: received.messages,
                messages_per_second: rate(received.messages, received.elapsed),
                latency_ms: received.latencies.percentiles(),
                lateness_ms: received.lateness.percentiles(),
                early: args.delay.map(|_| received.early),
                redeliveries: received.redeliveries,
                errors: received.errors,
                first_error: received.first_error,
            }),
        }
    }

    pub fn to_text(&self) -> String {
        let Self { topic, acks, flush, size, batch, in_flight, seconds, .. } = self;
        let topic =
            self.topics.map_or(topic.clone(), |n| format!("{topic}-0 to {topic}-{}", n - 1));
        let rate = self.messages_per_second;
        let mib = rate * *size as f64 / f64::from(1 << 20);
        let mut rows = vec![
            ("Topic", format!("{topic} (acks {acks}, flush {flush})")),
            ("Load", format!("{size} bytes a message, {batch} a send, {in_flight} in flight")),
            ("Sent", format!("{} in {seconds:.1} s", count(self.messages, "message"))),
            ("Rate", format!("{rate:.0} msg/s ({mib:.1} MiB/s)")),
            ("Latency", latency_text(&self.latency_ms)),
            ("Longest pause", format!("{:.1} ms", self.longest_pause_ms)),
            ("Errors", self.errors.to_string()),
            ("Server CPU", self.cpu_text()),
        ];
        if let Some(EndToEnd {
            messages,
            messages_per_second,
            redeliveries,
            errors,
            latency_ms,
            ..
        }) = &self.end_to_end
        {
            let received = format!(
                "{} at {messages_per_second:.0} msg/s, {redeliveries} again, {}",
                count(*messages, "message"),
                count(*errors, "error"),
            );
            rows.extend([("Received", received), ("End to end", latency_text(latency_ms))]);
        }
        if let Some(EndToEnd { lateness_ms, early: Some(early), .. }) = &self.end_to_end {
            rows.push(("Lateness", format!("{}; {early} early", latency_text(lateness_ms))));
        }
        let lines: Vec<_> = rows.iter().map(|(name, value)| format!("{name:15}{value}")).collect();
        lines.join("\n")
    }

    fn cpu_text(&self) -> String {
        let Some(cpu) = self.server_cpu_us_per_message else { return "not measured".to_owned() };
        let (measured, missed): (Vec<_>, Vec<_>) =
            self.brokers.iter().partition(|broker| broker.cpu_seconds.is_some());
        let mut text =
            format!("{cpu:.1} µs a message, over {}", count(measured.len() as u64, "broker"));
        for broker in missed {
            text += &format!("; {} could not be measured", broker.id);
        }
        text
    }

    /// Fails if anything in the run did.
    pub fn verdict(&self) -> Result<()> {
        if let Some(error) = &self.first_error {
            bail!("{} failed, the first with: {error}", count(self.errors, "message"));
        }
        match &self.end_to_end {
            Some(EndToEnd { first_error: Some(error), .. }) => bail!("a consumer failed: {error}"),
            Some(received) if received.messages < self.messages => {
                bail!("only {} of {} messages were received", received.messages, self.messages)
            }
            Some(EndToEnd { early: Some(early @ 1..), .. }) => bail!(
                "{} came early by this machine's clock; compare it with the master's",
                count(*early, "message")
            ),
            _ => Ok(()),
        }
    }
}

/// In microseconds, to three digits.
#[derive(Clone)]
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        const DAY_MICROS: u64 = 24 * 60 * 60 * 1_000_000;
        Self(Histogram::new_with_max(DAY_MICROS, 3).expect("the bounds are valid"))
    }
}

impl Latencies {
    pub fn record(&mut self, latency: Duration, messages: u64) {
        self.0.saturating_record_n(latency.as_micros() as u64, messages);
    }

    fn percentiles(&self) -> Option<Percentiles> {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / 1e3;
        (!self.0.is_empty()).then(|| Percentiles {
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
        })
    }
}

#[derive(Serialize)]
struct Percentiles {
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

fn latency_text(latency: &Option<Percentiles>) -> String {
    let Some(Percentiles { p50, p90, p99, p999, max }) = latency else { return "none".to_owned() };
    format!("p50 {p50:.2}, p90 {p90:.2}, p99 {p99:.2}, p99.9 {p999:.2}, max {max:.2} ms")
}

fn rate(messages: u64, elapsed: Duration) -> f64 {
    if messages == 0 { 0.0 } else { round(messages as f64 / elapsed.as_secs_f64()) }
}

fn round(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}
