//! What commands print.

use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use serde::Serialize;

/// Prints a line on standard output. A reader that has seen enough, such as `head`, is no error.
pub fn line(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_keeps_its_text_and_loses_its_control_characters() {
        let rows = [["a = 'é' OR \"订单\"".to_owned()], ["\x1b[2J\n\u{202e}\\n".to_owned()]];
        assert_eq!(table(["KEY"], rows), "KEY\na = 'é' OR \"订单\"\n\\u{1b}[2J\\n\\u{202e}\\\\n");
    }
}
