//! Draws a report as SVG: faults, throughput and latency over one time axis.

use std::time::{Duration, Instant};

use super::Report;
use super::report::percentile;
use crate::BROKERS;

const WIDTH: f64 = 1200.0;
const LEFT: f64 = 130.0;
const RIGHT: f64 = WIDTH - 24.0;
const LANE: f64 = 18.0;
const PANEL: f64 = 150.0;
/// Between two panels, for the lower one's title.
const GAP: f64 = 44.0;
const MAX_BUCKETS: f64 = 400.0;
const MIN_BUCKET_SECONDS: f64 = 0.25;
const LATENCY_TICKS: [&str; 6] = ["1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s"];

const INK: &str = "#222222";
const GRID: &str = "#e2e2e2";
const BLUE: &str = "#0072b2";
const ORANGE: &str = "#e69f00";
const RED: &str = "#c0392b";
const GREY: &str = "#8a8a8a";

pub(super) fn draw(report: &Report) -> String {
    let seconds = (report.ended - report.began).as_secs_f64().max(1.0);
    let mut plot = Plot { report, seconds, top: 52.0, shapes: Vec::new() };
    plot.text(LEFT, 26.0, r#"font-size="16" font-weight="bold""#, &report.headline());
    plot.text(LEFT, 46.0, "", &report.sends_line());
    let buckets = plot.buckets();
    plot.faults();
    plot.throughput(&buckets);
    plot.latency(&buckets);
    for at in plot.time_ticks() {
        let label = format!("{}:{:02}", at / 60, at % 60);
        plot.text(plot.x(at as f64), plot.top + 18.0, r#"text-anchor="middle""#, &label);
    }
    plot.text(LEFT - 24.0, plot.top + 18.0, r#"text-anchor="end""#, "min:s");
    let (height, shapes) = (plot.top + 34.0, plot.shapes.join("\n"));
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="{INK}">
<rect width="100%" height="100%" fill="white"/>
{shapes}
</svg>
"#
    )
}

struct Plot<'a> {
    report: &'a Report,
    seconds: f64,
    /// The lower edge of what is drawn so far.
    top: f64,
    shapes: Vec<String>,
}

/// The sends that ended in one stretch of time.
#[derive(Clone, Default)]
struct Bucket {
    messages: usize,
    has_failure: bool,
    /// Sorted.
    latencies: Vec<Duration>,
}

impl Plot<'_> {
    fn buckets(&self) -> Vec<Bucket> {
        let count = (self.seconds / MIN_BUCKET_SECONDS).min(MAX_BUCKETS).floor();
        let mut buckets = vec![Bucket::default(); count as usize];
        for send in self.report.sends.iter().filter(|send| send.ended >= self.report.began) {
            let index = (self.second_of(send.ended) / self.seconds * count) as usize;
            let Some(bucket) = buckets.get_mut(index) else { continue };
            bucket.messages += send.accepted;
            bucket.has_failure |= send.accepted == 0;
            bucket.latencies.push(send.latency);
        }
        buckets.iter_mut().for_each(|bucket| bucket.latencies.sort());
        buckets
    }

    fn faults(&mut self) {
        let kinds = self.report.strikes_by_kind();
        let legend = [(ORANGE, "a broker is hit"), (GREY, "only controllers")];
        let top = self.panel("Faults", LANE * kinds.len() as f64, &legend);
        for (lane, (kind, count)) in kinds.into_iter().enumerate() {
            let y = top + LANE * lane as f64;
            self.level(y + LANE / 2.0, &format!("{} ({count})", kind.name()));
            for strike in self.report.strikes.iter().filter(|strike| strike.kind == kind) {
                let [from, to] = [strike.began, strike.lifted.unwrap_or(self.report.ended)]
                    .map(|at| self.x(self.second_of(at)));
                let hits_broker = strike.victims.iter().any(|node| BROKERS.contains(node));
                let colour = if hits_broker { ORANGE } else { GREY };
                let tip = strike.victims.join(", ");
                self.bar([from, y + 3.0, (to - from).max(1.5), LANE - 6.0], colour, &tip);
            }
        }
    }

    fn throughput(&mut self, buckets: &[Bucket]) {
        let legend = [(BLUE, "accepted"), (RED, "a send failed")];
        let bottom = self.panel("Messages per second", PANEL, &legend) + PANEL;
        let rate = |bucket: &Bucket| (bucket.messages * buckets.len()) as f64 / self.seconds;
        let rates: Vec<_> = buckets.iter().map(rate).collect();
        let highest = rates.iter().copied().fold(1.0, f64::max);
        let step = round_step(highest / 4.0);
        let steps = (highest / step as f64).ceil() as u64;
        let height_of = |rate: f64| rate / (step * steps) as f64 * PANEL;
        for rate in (0..=steps).map(|it| it * step) {
            self.level(bottom - height_of(rate as f64), &rate.to_string());
        }
        let width = (RIGHT - LEFT) / buckets.len() as f64;
        for (index, (bucket, rate)) in buckets.iter().zip(rates).enumerate() {
            let (x, height) = (LEFT + width * index as f64, height_of(rate));
            self.bar([x, bottom - height, width, height], BLUE, "");
            if bucket.has_failure {
                self.bar([x, bottom - PANEL, width, 8.0], RED, "");
            }
        }
    }

    fn latency(&mut self, buckets: &[Bucket]) {
        let legend = [(BLUE, "median"), (ORANGE, "slowest")];
        let bottom = self.panel("Latency of a send, at its end", PANEL, &legend) + PANEL;
        let decades = (LATENCY_TICKS.len() - 1) as f64;
        for (decade, label) in LATENCY_TICKS.into_iter().enumerate() {
            self.level(bottom - decade as f64 / decades * PANEL, label);
        }
        let width = (RIGHT - LEFT) / buckets.len() as f64;
        for (index, bucket) in buckets.iter().enumerate().filter(|it| !it.1.latencies.is_empty()) {
            for (percent, colour) in [(100, ORANGE), (50, BLUE)] {
                let millis = percentile(&bucket.latencies, percent).as_secs_f64() * 1e3;
                let y = bottom - millis.log10().clamp(0.0, decades) / decades * PANEL;
                self.bar([LEFT + width * index as f64, y - 1.5, width, 3.0], colour, "");
            }
        }
    }

    /// Opens a panel under the last, and returns its upper edge.
    fn panel(&mut self, title: &str, height: f64, legend: &[(&str, &str)]) -> f64 {
        let top = self.top + GAP;
        self.top = top + height;
        self.text(LEFT, top - 12.0, r#"font-weight="bold""#, title);
        for (index, (colour, label)) in legend.iter().enumerate() {
            let x = RIGHT - 130.0 * (legend.len() - index) as f64;
            self.bar([x, top - 21.0, 10.0, 10.0], colour, "");
            self.text(x + 15.0, top - 12.0, "", label);
        }
        for at in self.time_ticks() {
            self.bar([self.x(at as f64), top, 1.0, height], GRID, "");
        }
        top
    }

    fn time_ticks(&self) -> impl Iterator<Item = u64> + use<> {
        let fits = |step: &u64| self.seconds / *step as f64 <= 16.0;
        let step = [1, 5, 10, 30, 60, 120, 300].into_iter().find(fits).unwrap_or(900);
        (0..=self.seconds as u64).step_by(step as usize)
    }

    fn level(&mut self, y: f64, label: &str) {
        self.bar([LEFT, y - 0.5, RIGHT - LEFT, 1.0], GRID, "");
        self.text(LEFT - 8.0, y + 4.0, r#"text-anchor="end""#, label);
    }

    fn bar(&mut self, [x, y, width, height]: [f64; 4], colour: &str, tip: &str) {
        let tip = if tip.is_empty() { String::new() } else { format!("<title>{tip}</title>") };
        self.shapes.push(format!(
            r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" fill="{colour}">{tip}</rect>"#
        ));
    }

    fn text(&mut self, x: f64, y: f64, style: &str, text: &str) {
        self.shapes.push(format!(r#"<text x="{x:.1}" y="{y:.1}" {style}>{text}</text>"#));
    }

    fn second_of(&self, at: Instant) -> f64 {
        (at - self.report.began).as_secs_f64()
    }

    fn x(&self, second: f64) -> f64 {
        LEFT + second / self.seconds * (RIGHT - LEFT)
    }
}

/// The first of 1, 2, 5, 10, 20 and so on that is at least `least`.
fn round_step(least: f64) -> u64 {
    let mut steps = (0..10).flat_map(|power| [1, 2, 5].map(|it| it * 10_u64.pow(power)));
    steps.find(|step| *step as f64 >= least).expect("no rate is that high")
}
