//! All that the command line can show of the state.

use std::time::Duration;

use gimbal_chaos_tests::Cluster;
use serde_json::Value;

use crate::upgrade::replicas::FILLER;

/// A deadline is shown by the wall clock, and kept by another.
const ROUNDING_MS: i64 = 100;

/// Each command with what it printed.
pub struct Listings(Vec<(String, Value)>);

impl Listings {
    pub fn take(cluster: &Cluster) -> Self {
        let mut lines = Vec::new();
        for topic in names(cluster, "topic") {
            if topic != FILLER {
                lines.push(format!("topic describe {topic}"));
                lines.push(format!("transaction list {topic}"));
                lines.push(format!("find --topic {topic} --since 1h --limit 100"));
            }
        }
        for group in names(cluster, "group") {
            lines.push(format!("group describe {group}"));
            lines.push(format!("dead-letter show {group}"));
        }
        lines.push("group parked strict".into());
        lines.push("group keys strict --topic keys".into());
        lines.push("group keys patient --topic retried".into());
        for key in ["carried-timer", "next-year", "recalled", "rolled-back", "exhausted-1", "dead"]
        {
            lines.push(format!("find {key}"));
        }
        Self(lines.into_iter().map(|line| (line.clone(), cluster.json_of(&line))).collect())
    }

    #[track_caller]
    pub fn assert_same(&self, cluster: &Cluster, delay: Duration) {
        let mut differences = Vec::new();
        for (line, before) in &self.0 {
            compare(&format!("{line}: "), before, &cluster.json_of(line), delay, &mut differences);
        }
        assert!(differences.is_empty(), "the state has changed:\n{}", differences.join("\n"));
        assert!(!names(cluster, "topic").contains(&"deleted".into()));
        assert!(!names(cluster, "group").contains(&"deleted".into()));
    }
}

fn names(cluster: &Cluster, kind: &str) -> Vec<String> {
    let list = cluster.json_of(&format!("{kind} list"));
    let entries = list[format!("{kind}s")].as_array().unwrap();
    entries.iter().map(|entry| entry["name"].as_str().unwrap().to_owned()).collect()
}

fn compare(path: &str, before: &Value, now: &Value, delay: Duration, found: &mut Vec<String>) {
    match (before, now) {
        (Value::Object(before), Value::Object(now)) if before.len() == now.len() => {
            for (field, value) in before {
                let other = now.get(field).unwrap_or(&Value::Null);
                compare(&format!("{path}.{field}"), value, other, delay, found);
            }
        }
        (Value::Array(before), Value::Array(now)) if before.len() == now.len() => {
            for (index, (value, other)) in before.iter().zip(now).enumerate() {
                compare(&format!("{path}[{index}]"), value, other, delay, found);
            }
        }
        (Value::Number(_), Value::Number(_)) if path.ends_with(".age_ms") => {}
        (Value::Number(before), Value::Number(now)) if path.ends_with(".until_ms") => {
            let moved_ms = now.as_i64().unwrap() - before.as_i64().unwrap();
            if moved_ms < -ROUNDING_MS || moved_ms > delay.as_millis() as i64 + ROUNDING_MS {
                found.push(format!("{path} has moved by {moved_ms} ms"));
            }
        }
        _ if before != now => found.push(format!("{path} was {before}, and is {now}")),
        _ => {}
    }
}
