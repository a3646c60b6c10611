//! A body is stored as its producer compressed it, and expanded for a consumer that could not.

use std::fmt::Display;
use std::io::Read;

use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use gimbal_proto::limits::MAX_BODY_BYTES;
use gimbal_proto::v1::{Code, Codec, Failure};
use ruzstd::decoding::StreamingDecoder;

/// Zstandard's levels up to 19 need no more.
const MAX_WINDOW_BYTES: u64 = 8 << 20;

pub fn expand(body: &Bytes, codec: Codec) -> Result<Bytes, Failure> {
    match codec {
        Codec::None => Ok(body.clone()),
        Codec::Gzip => read_bounded(MultiGzDecoder::new(&body[..])),
        Codec::Zlib => read_bounded(ZlibDecoder::new(&body[..])),
        Codec::Lz4 => read_bounded(lz4_flex::frame::FrameDecoder::new(&body[..])),
        Codec::Zstd => read_bounded(
            StreamingDecoder::new_with_max_window_size(&body[..], MAX_WINDOW_BYTES)
                .map_err(corrupt)?,
        ),
    }
}

fn read_bounded(decoder: impl Read) -> Result<Bytes, Failure> {
    let mut body = Vec::new();
    match decoder.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut body).map_err(corrupt)? {
        0 => Err(Failure::new(Code::BodyEmpty, "the body expands to nothing: fill it")),
        1..=MAX_BODY_BYTES => Ok(body.into()),
        _ => Err(Failure::new(
            Code::BodyTooLarge,
            format!("the body expands to over {} MiB: split it", MAX_BODY_BYTES >> 20),
        )),
    }
}

fn corrupt(error: impl Display) -> Failure {
    Failure::new(
        Code::Corrupt,
        format!("the body cannot be expanded ({error}): check its encoding"),
    )
}

#[cfg(test)]
pub mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::read::{GzEncoder, ZlibEncoder};
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    pub fn gzip(body: &[u8]) -> Bytes {
        compress(body, Codec::Gzip)
    }

    fn compress(body: &[u8], codec: Codec) -> Bytes {
        let mut out = Vec::new();
        match codec {
            Codec::Gzip => _ = GzEncoder::new(body, Compression::fast()).read_to_end(&mut out),
            Codec::Zlib => _ = ZlibEncoder::new(body, Compression::fast()).read_to_end(&mut out),
            Codec::Lz4 => {
                _ = lz4_flex::frame::FrameEncoder::new(&mut out).auto_finish().write_all(body)
            }
            _ => out = compress_to_vec(body, CompressionLevel::Fastest),
        }
        out.into()
    }

    #[test]
    fn expansion_stops_at_the_body_limit() {
        for codec in [Codec::Gzip, Codec::Zlib, Codec::Lz4, Codec::Zstd] {
            let length =
                |body: Bytes| expand(&body, codec).map(|it| it.len()).map_err(|it| it.code());
            assert_eq!(length(compress(&vec![0; MAX_BODY_BYTES], codec)), Ok(MAX_BODY_BYTES));
            assert_eq!(
                length(compress(&vec![0; MAX_BODY_BYTES + 1], codec)),
                Err(Code::BodyTooLarge)
            );
            assert_eq!(length(compress(b"", codec)), Err(Code::BodyEmpty));
            assert_eq!(length("not compressed".into()), Err(Code::Corrupt));
        }
        assert_eq!(
            expand(&gzip(b"cut short").slice(..12), Codec::Gzip).unwrap_err().code(),
            Code::Corrupt
        );
    }
}
