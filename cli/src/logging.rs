//! What a server writes to standard error.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use serde_json::json;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::output;
use crate::server::LogFormat;

static IS_JSON: AtomicBool = AtomicBool::new(false);

pub fn start(level: LevelFilter, format: LogFormat) {
    // openraft reports each heartbeat to a stopped peer as an error.
    let raft = if level >= LevelFilter::DEBUG { LevelFilter::WARN } else { LevelFilter::OFF };
    let filter = Targets::new()
        .with_default(level.min(LevelFilter::WARN))
        .with_target("gimbal", level)
        .with_target("openraft", raft)
        // It would print any part of a URL that it does not know, such as a misspelt password.
        .with_target("sqlx", LevelFilter::OFF);
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let has_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = match format {
        LogFormat::Text => lines.with_ansi(has_colour).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    IS_JSON.store(matches!(format, LogFormat::Json), Ordering::Relaxed);
    tracing_subscriber::registry().with(filter).with(lines).init();
}

/// Why the process ends. No log level hides it.
pub fn last_words(cause: &str) {
    if IS_JSON.load(Ordering::Relaxed) {
        let timestamp = output::time(SystemTime::now());
        let line = json!({ "timestamp": timestamp, "level": "ERROR", "message": cause, "target": "gimbal" });
        output::note(&line.to_string());
    } else {
        output::note(&format!("error: {cause}"));
    }
}
