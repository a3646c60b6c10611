//! Cuts input into batches of lines.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use gimbal_client::Message;

const BUFFER_BYTES: usize = 256 << 10;
/// Few enough that the largest properties on each still fit one send.
const MAX_BATCH_LINES: usize = 500;
const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";
const UTF16_BOMS: [&[u8]; 2] = [b"\xFF\xFE", b"\xFE\xFF"];
/// The longest line that can hold a legal body.
const MAX_LINE_BYTES: usize = UTF8_BOM.len() + Message::MAX_BODY_BYTES + b"\r\n".len();

pub struct Line {
    /// Starts at 1, and counts blank lines.
    pub number: u64,
    pub body: Bytes,
}

/// Hands `emit` the lines in batches, until it returns false. Lines before a bad one are emitted.
pub fn read(input: impl Read, mut emit: impl FnMut(Vec<Line>) -> bool) -> Result<()> {
    let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
    let mut batch = Vec::new();
    for number in 1.. {
        // A batch never waits for more input. So it holds one buffer and one line at most, and it
        // is empty by the time that a line can fail or the input can end.
        let may_block = !input.buffer().contains(&b'\n');
        if !batch.is_empty()
            && (may_block || batch.len() == MAX_BATCH_LINES)
            && !emit(std::mem::take(&mut batch))
        {
            break;
        }
        let Some(body) = next_body(&mut input, number)? else { break };
        if !body.trim_ascii().is_empty() {
            batch.push(Line { number, body });
        }
    }
    Ok(())
}

fn next_body(input: &mut impl BufRead, number: u64) -> Result<Option<Bytes>> {
    let mut line = Vec::new();
    let read = input.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line);
    if read.context("cannot read standard input")? == 0 {
        return Ok(None);
    }
    let line = Bytes::from(line);
    let mut body = line.strip_suffix(b"\n").unwrap_or(&line);
    body = body.strip_suffix(b"\r").unwrap_or(body);
    if number == 1 {
        if UTF16_BOMS.iter().any(|bom| body.starts_with(bom)) {
            bail!(
                "the input is UTF-16 text, which cannot be cut into lines here; save it as UTF-8"
            );
        }
        body = body.strip_prefix(UTF8_BOM).unwrap_or(body);
    }
    if body.len() > Message::MAX_BODY_BYTES {
        bail!(
            "line {number} is too large: the limit for a body is {} bytes (4 MiB)",
            Message::MAX_BODY_BYTES
        );
    }
    Ok(Some(line.slice_ref(body)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batches(input: impl Read) -> (Vec<Vec<Line>>, Result<()>) {
        let mut batches = Vec::new();
        let outcome = read(input, |batch| {
            batches.push(batch);
            true
        });
        (batches, outcome)
    }

    #[test]
    fn an_endless_line_is_refused_after_the_lines_before_it() {
        let (batches, outcome) = batches((&b"a\n\nb\n"[..]).chain(std::io::repeat(b'x')));
        assert_eq!(batches.iter().flatten().map(|line| line.number).collect::<Vec<_>>(), [1, 3]);
        assert!(outcome.unwrap_err().to_string().starts_with("line 4 is too large"));
    }

    #[test]
    fn a_bom_and_crlf_do_not_count_against_the_limit() {
        let body = vec![b'x'; Message::MAX_BODY_BYTES];
        let (batches, outcome) = batches(&[UTF8_BOM, &body, b"\r\nnext"].concat()[..]);
        outcome.unwrap();
        let bodies: Vec<_> = batches.iter().flatten().map(|line| &line.body[..]).collect();
        assert!(bodies == [&body[..], b"next"]);
    }

    #[test]
    fn batches_are_bounded() {
        let (batches, outcome) = batches("x\n".repeat(1200).as_bytes());
        outcome.unwrap();
        assert_eq!(batches.iter().map(Vec::len).collect::<Vec<_>>(), [500, 500, 200]);
    }
}
