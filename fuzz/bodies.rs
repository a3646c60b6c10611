//! Any bytes expand to a body within the limit, or are refused in one short line.
//!
//! An input is a byte that picks the codec, then the compressed body.

#![no_main]

use bytes::Bytes;
use gimbal_proto::body::expand;
use gimbal_proto::limits::MAX_EXPANDED_BYTES;
use gimbal_proto::v1::Codec;

const CODECS: [Codec; 4] = [Codec::Gzip, Codec::Zlib, Codec::Lz4, Codec::Zstd];

libfuzzer_sys::fuzz_target!(|input: &[u8]| check(input));

fn check(input: &[u8]) {
    let Some((choice, compressed)) = input.split_first() else { return };
    let codec = CODECS[usize::from(*choice) % CODECS.len()];
    match expand(&Bytes::copy_from_slice(compressed), codec) {
        Ok(body) => assert!((1..=MAX_EXPANDED_BYTES).contains(&body.len())),
        Err(failure) => {
            let text = failure.message;
            assert!(text.len() < 600 && !text.contains(char::is_control), "{text:?}");
        }
    }
}
