//! A body is stored as its producer compressed it, and delivered expanded.

use std::io::Read;

use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use gimbal_proto::limits::MAX_BODY_BYTES;
use gimbal_proto::rocketmq::{Code, Status};
use gimbal_proto::v1::Codec;

pub fn expand(body: &Bytes, codec: Codec) -> Result<Bytes, Status> {
    match codec {
        Codec::None => Ok(body.clone()),
        Codec::Gzip => read_bounded(MultiGzDecoder::new(&body[..])),
        Codec::Zlib => read_bounded(ZlibDecoder::new(&body[..])),
        Codec::Lz4 | Codec::Zstd => Err(Status::new(
            Code::NotImplemented,
            "this version of Gimbal cannot expand LZ4 or Zstandard: send with gzip or uncompressed",
        )),
    }
}

fn read_bounded(decoder: impl Read) -> Result<Bytes, Status> {
    let mut body = Vec::new();
    match decoder.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut body) {
        Ok(0) => Err(Status::new(Code::MessageBodyEmpty, "the body expands to nothing: fill it")),
        Ok(length) if length <= MAX_BODY_BYTES => Ok(body.into()),
        Ok(_) => Err(Status::new(
            Code::MessageBodyTooLarge,
            format!("the body expands to over {} MiB: split it", MAX_BODY_BYTES >> 20),
        )),
        Err(error) => Err(Status::new(
            Code::MessageCorrupted,
            format!("the body cannot be expanded ({error}): check its encoding"),
        )),
    }
}

#[cfg(test)]
pub mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;

    use super::*;

    pub fn gzip(body: &[u8]) -> Bytes {
        let mut compressed = Vec::new();
        GzEncoder::new(body, Compression::fast()).read_to_end(&mut compressed).unwrap();
        compressed.into()
    }

    #[test]
    fn expansion_stops_at_the_body_limit() {
        let length =
            |body: Bytes| expand(&body, Codec::Gzip).map(|it| it.len()).map_err(|e| e.code);
        assert_eq!(length(gzip(&vec![0; MAX_BODY_BYTES])), Ok(MAX_BODY_BYTES));
        assert_eq!(length(gzip(&vec![0; MAX_BODY_BYTES + 1])), Err(41301));
        assert_eq!(length(gzip(b"")), Err(41302));
        assert_eq!(length(gzip(b"cut short").slice(..12)), Err(40016));
        assert_eq!(length("not compressed".into()), Err(40016));
    }
}
