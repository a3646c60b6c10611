//! Mends an `:authority` that hyper would refuse.
//!
//! Given several addresses, gRPC's C core (under the Python and C++ clients) names them all:
//! `10.0.0.1:8081,10.0.0.2:8081`. So does Go. That is no URI authority, so hyper resets the stream,
//! and has no setting against it. The gateway never reads the header, so its punctuation is
//! overwritten on the way in. The length stays the same, which keeps both ends' header tables in
//! step.

mod huffman;

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

use self::huffman::Huffman;

const FRAME_HEADER_BYTES: usize = 9;
const HEADERS_FRAME: u8 = 1;
const PADDED_OR_PRIORITY: u8 = 0x08 | 0x20;
const AUTHORITY: &[u8] = b":authority";
/// Its place in HPACK's static table.
const AUTHORITY_INDEX: u8 = 1;

/// Reads a client's HTTP/2 frames, from just after the preface.
pub struct MendAuthority<R> {
    reader: R,
    header: [u8; FRAME_HEADER_BYTES],
    header_length: usize,
    payload_left: usize,
    expected: Expected,
    /// As far as it has been read, the current field is an authority.
    in_authority: bool,
    /// Present if the current text is coded.
    huffman: Option<Huffman>,
}

/// The next byte of a header block (RFC 7541, section 6).
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expected {
    Field,
    RestOfIndex {
        value_follows: bool,
    },
    Length(Part),
    RestOfLength {
        part: Part,
        length: usize,
        shift: u32,
    },
    Text {
        part: Part,
        left: usize,
    },
    /// The rest of this frame is of no interest.
    Nothing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Name,
    Value,
}

impl<R> MendAuthority<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader,
            header: [0; FRAME_HEADER_BYTES],
            header_length: 0,
            payload_left: 0,
            expected: Expected::Nothing,
            in_authority: false,
            huffman: None,
        }
    }

    fn mend(&mut self, mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            if self.payload_left == 0 {
                self.read_frame_header(bytes[0]);
                bytes = &mut bytes[1..];
                continue;
            }
            let (payload, rest) = bytes.split_at_mut(self.payload_left.min(bytes.len()));
            self.payload_left -= payload.len();
            for byte in payload {
                if self.expected == Expected::Nothing {
                    break;
                }
                self.expected = self.step(byte);
            }
            bytes = rest;
        }
    }

    fn read_frame_header(&mut self, byte: u8) {
        self.header[self.header_length] = byte;
        self.header_length = (self.header_length + 1) % FRAME_HEADER_BYTES;
        if self.header_length == 0 {
            let [high, middle, low, kind, flags, ..] = self.header;
            self.payload_left = u32::from_be_bytes([0, high, middle, low]) as usize;
            // Neither library uses these flags, and the authority is in a block's first frame.
            let plain_headers = kind == HEADERS_FRAME && flags & PADDED_OR_PRIORITY == 0;
            self.expected = if plain_headers { Expected::Field } else { Expected::Nothing };
        }
    }

    fn step(&mut self, byte: &mut u8) -> Expected {
        let (high_bit, low_bits) = (*byte & 0x80 != 0, usize::from(*byte & 0x7f));
        match self.expected {
            Expected::Field => self.start_field(*byte),
            Expected::RestOfIndex { .. } if high_bit => self.expected,
            Expected::RestOfIndex { value_follows: true } => Expected::Length(Part::Value),
            Expected::RestOfIndex { value_follows: false } => Expected::Field,
            Expected::Length(part) => {
                // Here the high bit means Huffman coding, which neither library uses for this name.
                self.huffman = high_bit.then(Huffman::default);
                self.in_authority &= !high_bit || part == Part::Value;
                match low_bits {
                    0x7f => Expected::RestOfLength { part, length: low_bits, shift: 0 },
                    length => self.start_text(part, length),
                }
            }
            Expected::RestOfLength { shift: 28.., .. } | Expected::Nothing => Expected::Nothing,
            Expected::RestOfLength { part, length, shift } => {
                let length = length + (low_bits << shift);
                if high_bit {
                    Expected::RestOfLength { part, length, shift: shift + 7 }
                } else {
                    self.start_text(part, length)
                }
            }
            Expected::Text { part, left } => {
                if self.in_authority && part == Part::Name {
                    self.in_authority = *byte == AUTHORITY[AUTHORITY.len() - left];
                } else if self.in_authority
                    && let Some(huffman) = &mut self.huffman
                {
                    huffman.mend(byte);
                } else if self.in_authority && !byte.is_ascii_alphanumeric() {
                    *byte = b'-';
                }
                Expected::text(part, left - 1)
            }
        }
    }

    fn start_field(&mut self, byte: u8) -> Expected {
        let (mask, value_follows) = match byte {
            0x80.. => (0x7f, false), // a whole field from the table
            0x40.. => (0x3f, true),  // a literal that joins the table
            0x20.. => (0x1f, false), // a new size for the table
            _ => (0x0f, true),       // a literal that does not
        };
        let index = byte & mask;
        self.in_authority = index <= AUTHORITY_INDEX;
        match (index, value_follows) {
            _ if index == mask => Expected::RestOfIndex { value_follows },
            (_, false) => Expected::Field,
            (0, true) => Expected::Length(Part::Name),
            (_, true) => Expected::Length(Part::Value),
        }
    }

    fn start_text(&mut self, part: Part, length: usize) -> Expected {
        self.in_authority &= part == Part::Value || length == AUTHORITY.len();
        Expected::text(part, length)
    }
}

impl Expected {
    fn text(part: Part, left: usize) -> Self {
        match (part, left) {
            (Part::Name, 0) => Self::Length(Part::Value),
            (Part::Value, 0) => Self::Field,
            _ => Self::Text { part, left },
        }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for MendAuthority<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.reader).poll_read(context, buffer))?;
        self.mend(&mut buffer.filled_mut()[before..]);
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
    }

    /// Every kind of field around two authorities, and look-alikes that must stay as they are.
    fn conversation(authority: &[u8; 7], coded: &str) -> Vec<u8> {
        let decoy = b"\x40\x0a:authority\x07a:1,b:2";
        let block = [
            &b"\x3f\xe1\x1f\x83\xff\x81\x01\x40\x05:path\x04/a/b\x0f\x10\x03a/b"[..],
            b"\x00\x0a:authorit!\x03a,b\x00\x00\x00\x41\x83a,b",
            b"\x10\x01x\x7f\x81\x01",
            &[&decoy[..], &[b','; 236]].concat(),
            b"\x40\x0a:authority\x07",
            authority,
            b"\x01\x07",
            authority,
            b"\x41\x86",
            &huffman::tests::encode(coded),
            b"\x40\x02te\x03a,b",
        ];
        let frames = [
            frame(4, 0, b""),
            frame(0, 0, &frame(HEADERS_FRAME, 4, decoy)),
            frame(HEADERS_FRAME, 0x24, decoy),
            frame(HEADERS_FRAME, 4, b"\x01\x7f\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01a,b"),
            frame(HEADERS_FRAME, 4, &block.concat()),
            frame(0, 1, decoy),
        ];
        frames.concat()
    }

    #[test]
    fn only_authorities_change_however_the_bytes_arrive() {
        let sent = conversation(b"a:1,b:2", "1:1;1:1");
        for read_size in 1..=sent.len() {
            let (mut bytes, mut mender) = (sent.clone(), MendAuthority::new(()));
            bytes.chunks_mut(read_size).for_each(|chunk| mender.mend(chunk));
            assert_eq!(bytes, conversation(b"a-1-b-2", "1B1;1B1"), "in reads of {read_size}");
        }
    }
}
