use std::io::{Read, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::read::{GzEncoder, ZlibEncoder};
use gimbal_proto::body::expand;
use gimbal_proto::limits::MAX_EXPANDED_BYTES;
use gimbal_proto::v1::{Code, Codec};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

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
fn expansion_stops_at_its_limit() {
    for codec in [Codec::Gzip, Codec::Zlib, Codec::Lz4, Codec::Zstd] {
        let length = |body: Bytes| expand(&body, codec).map(|it| it.len()).map_err(|it| it.code());
        assert_eq!(length(compress(&vec![0; MAX_EXPANDED_BYTES], codec)), Ok(MAX_EXPANDED_BYTES));
        assert_eq!(
            length(compress(&vec![0; MAX_EXPANDED_BYTES + 1], codec)),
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
