//! Mends an authority in HPACK's Huffman code (RFC 7541, appendix B), as Go sends it.
//!
//! Flipping the last bit of a code gives another of the same length, so nothing moves.

/// For each length in bits, the codes below this bound are complete.
const BOUNDS: [(u8, u16); 8] = [
    (5, 0xa),
    (6, 0x2e),
    (7, 0x7c),
    (8, 0xfe),
    (10, 0x3fd),
    (11, 0x7fd),
    (12, 0xffc),
    (13, 0x1ffe),
];
/// No character of an authority has a longer code.
const MAX_BITS: u8 = 13;
/// `:`, `[` and `]`, which become `B`, `@` and `~`.
const PUNCTUATION: [(u8, u16); 3] = [(7, 0x5c), (13, 0x1ffb), (13, 0x1ffc)];

/// The part of a character that has been read.
#[derive(Default)]
pub struct Huffman {
    bits: u8,
    code: u16,
}

impl Huffman {
    pub fn mend(&mut self, byte: &mut u8) {
        for position in (0..8).rev() {
            if self.bits == MAX_BITS {
                return;
            }
            self.bits += 1;
            self.code = self.code << 1 | u16::from(*byte >> position & 1);
            if PUNCTUATION.contains(&(self.bits, self.code)) {
                *byte ^= 1 << position;
            }
            if BOUNDS.iter().any(|&(bits, bound)| bits == self.bits && self.code < bound) {
                *self = Self::default();
            }
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn encode(text: &str) -> Vec<u8> {
        let code = |letter| match letter {
            '1' => "00001",
            '.' => "010111",
            ':' => "1011100",
            'B' => "1011101",
            ';' => "11111011",
            '@' => "1111111111010",
            '[' => "1111111111011",
            ']' => "1111111111100",
            '~' => "1111111111101",
            other => panic!("{other}"),
        };
        let bits = String::from_iter(text.chars().map(code)) + "1111111";
        let byte = |bits: &[u8]| bits.iter().fold(0, |byte, bit| byte << 1 | bit & 1);
        bits.as_bytes().chunks_exact(8).map(byte).collect()
    }

    #[test]
    fn colons_and_brackets_change_wherever_they_fall_in_a_byte() {
        for shift in 0..8 {
            let prefix = "1".repeat(shift);
            let (mut bytes, mut huffman) =
                (encode(&format!("{prefix}.1:1;[::1]:")), Huffman::default());
            bytes.iter_mut().for_each(|byte| huffman.mend(byte));
            assert_eq!(bytes, encode(&format!("{prefix}.1B1;@BB1~B")));
        }
    }
}
