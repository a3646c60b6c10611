//! Refusals that a client library may keep from its application.

use gimbal_client::RefusedClient;
use serde_json::{Value, json};

use crate::output;

const MAX_SHOWN: usize = 10;

pub fn to_json(refused: &[RefusedClient]) -> Value {
    let row = |it: &RefusedClient| {
        json!({
            "group": it.group,
            "topic": it.topic,
            "client_id": it.client_id,
            "host": it.host,
            "cause": it.cause,
            "last_at_ms": output::unix_ms(it.last_at),
        })
    };
    refused.iter().map(row).collect()
}

pub fn to_text(refused: &[RefusedClient]) -> Option<String> {
    let line = |it: &RefusedClient| {
        let part = |words, name: &Option<String>| {
            name.as_ref().map(|it| format!(" {words}{it}")).unwrap_or_default()
        };
        output::escape(&format!(
            "Alert: the client{} at {}{}{} was refused {}: {}",
            part("", &it.client_id),
            it.host,
            part("in group ", &it.group),
            part("for topic ", &it.topic),
            output::ago(it.last_at),
            it.cause
        ))
    };
    let mut lines = Vec::from_iter(refused.iter().take(MAX_SHOWN).map(line));
    if refused.len() > MAX_SHOWN {
        lines.push(format!("With --json you see {} more.", refused.len() - MAX_SHOWN));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}
