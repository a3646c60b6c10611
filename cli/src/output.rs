//! What commands print.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use serde::Serialize;

/// A reader that stops early, such as `head`, is no error.
pub fn has_seen_enough(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

/// Prints a line on standard output.
pub fn line(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if has_seen_enough(&error) => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Prints a line on standard error.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn json(value: &impl Serialize) -> Result<()> {
    line(&serde_json::to_string(value)?)
}

/// Every cell is escaped.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| escape(&cell)));
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let lines = rows.iter().map(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Makes visible whatever could break a line, steer the terminal or reorder the text.
pub fn escape(text: &str) -> String {
    const QUOTES: [char; 2] = ['\'', '"'];
    let pieces = text.split_inclusive(QUOTES).map(|piece| {
        let unquoted = piece.trim_end_matches(QUOTES);
        format!("{}{}", unquoted.escape_debug(), &piece[unquoted.len()..])
    });
    pieces.collect()
}

pub fn time(time: SystemTime) -> String {
    /// RFC 3339 ends with the year 9999.
    const LAST_SECOND: Duration = Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_millis(time.min(UNIX_EPOCH + LAST_SECOND)).to_string()
}

/// The two largest units: "3m 20s".
pub fn span(span: Duration) -> String {
    match span.as_secs() {
        0 => format!("{}ms", span.as_millis()),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// "3m 20s ago", or "in 5s".
pub fn ago(time: SystemTime) -> String {
    match time.elapsed() {
        Ok(past) => format!("{} ago", span(past)),
        Err(future) => format!("in {}", span(future.duration())),
    }
}

pub fn unix_ms(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

pub fn size(bytes: u64) -> String {
    match bytes.checked_ilog2().unwrap_or(0) / 10 {
        0 => format!("{bytes} B"),
        step => {
            let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][step as usize - 1];
            format!("{:.1} {unit}", bytes as f64 / (1u64 << (10 * step)) as f64)
        }
    }
}

/// "1 message", "2 messages".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A count that lacks the part of a replica group: "at least 3", or "unknown" in place of 0.
pub fn lower_bound(number: u64, is_partial: bool) -> String {
    match unless_unknown(number, is_partial) {
        None => "unknown".to_owned(),
        Some(number) if is_partial => format!("at least {number}"),
        Some(number) => number.to_string(),
    }
}

/// A count of nothing in the parts that have answered tells nothing of the whole.
pub fn unless_unknown(number: u64, is_partial: bool) -> Option<u64> {
    (number > 0 || !is_partial).then_some(number)
}

/// What stands for an empty list. `none` is true only if every replica group has answered.
pub fn none_or_unknown(none: impl Into<String>, missing: &[String]) -> String {
    match missing {
        [] => none.into(),
        _ => format!("Unknown: nothing was found, but {} did not answer.", missing.join(", ")),
    }
}

/// "a, b, c and 97 more".
pub fn some_of(names: &[String]) -> String {
    match names.split_at_checked(3) {
        Some((first, rest @ [_, _, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// `text` as one word of a command that is safe to show, and to paste into a shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:,%@+".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else if escape(text) == text {
        format!("'{}'", text.replace('\'', r"'\''"))
    } else {
        format!("$'{}'", text.as_bytes().escape_ascii())
    }
}

/// Fails after an answer has been printed that lacks the part of these nodes.
pub fn refuse_partial(kind: &str, missing: &[String]) -> Result<()> {
    if !missing.is_empty() {
        let names =
            Vec::from_iter(BTreeSet::from_iter(missing.iter().map(String::as_str))).join(", ");
        bail!("this is incomplete: no answer from {kind} {names}; see `gimbal status`");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_shows_its_two_largest_units() {
        let spans = [999, 59_999, 200_000, 3_660_000, 90_000_000].map(Duration::from_millis);
        assert_eq!(spans.map(span), ["999ms", "59s", "3m 20s", "1h 1m", "1d 1h"]);
    }

    #[test]
    fn a_shell_reads_each_word_back_as_it_was() {
        for text in ["k-1", "", "a b", "it's $HOME; `id`", "a|b", "订单", "\\n'\u{202e}a\"\x1b"] {
            let word = shell_word(text);
            assert!(!word.contains(['\u{202e}', '\x1b']), "{word}");
            let mut shell = std::process::Command::new("bash");
            let printed = shell.arg("-c").arg(format!("printf %s {word}")).output().unwrap();
            assert_eq!(printed.stdout, text.as_bytes(), "{word}");
        }
    }

    #[test]
    fn a_cell_keeps_its_text_and_loses_its_control_characters() {
        let rows = [["a = 'é' OR \"订单\"".to_owned()], ["\x1b[2J\n\u{202e}\\n".to_owned()]];
        assert_eq!(table(["KEY"], rows), "KEY\na = 'é' OR \"订单\"\n\\u{1b}[2J\\n\\u{202e}\\\\n");
    }
}
