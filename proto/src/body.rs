//! A body is stored as its producer compressed it, and expanded for a consumer that could not.

mod lz4;

use std::fmt::Display;
use std::io::Read;

use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use ruzstd::decoding::StreamingDecoder;

use crate::limits::MAX_EXPANDED_BYTES;
use crate::v1::{Code, Codec, Failure};

/// Zstandard's levels up to 19 need no more.
const MAX_WINDOW_BYTES: u64 = 8 << 20;

pub fn expand(body: &Bytes, codec: Codec) -> Result<Bytes, Failure> {
    match codec {
        Codec::None => Ok(body.clone()),
        Codec::Gzip => read_bounded(MultiGzDecoder::new(&body[..])),
        Codec::Zlib => read_bounded(ZlibDecoder::new(&body[..])),
        Codec::Lz4 => lz4::expand(body),
        Codec::Zstd => read_bounded(
            StreamingDecoder::new_with_max_window_size(&body[..], MAX_WINDOW_BYTES)
                .map_err(corrupt)?,
        ),
    }
}

fn read_bounded(decoder: impl Read) -> Result<Bytes, Failure> {
    let mut body = Vec::new();
    match decoder.take(MAX_EXPANDED_BYTES as u64 + 1).read_to_end(&mut body).map_err(corrupt)? {
        0 => Err(Failure::new(Code::BodyEmpty, "the body expands to nothing: fill it")),
        1..=MAX_EXPANDED_BYTES => Ok(body.into()),
        _ => Err(Failure::new(
            Code::BodyTooLarge,
            format!("the body expands to over {} MiB: split it", MAX_EXPANDED_BYTES >> 20),
        )),
    }
}

fn corrupt(error: impl Display) -> Failure {
    Failure::new(
        Code::Corrupt,
        format!("the body cannot be expanded ({error}): check its encoding"),
    )
}
