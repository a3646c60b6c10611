//! Damaged and hostile compressed bodies cause no panic, and take bounded memory.

use std::io::{Read, Write};
use std::sync::Mutex;

use bytes::Bytes;
use flate2::Compression;
use flate2::read::{GzEncoder, ZlibEncoder};
use gimbal_proto::body::expand;
use gimbal_proto::limits::MAX_EXPANDED_BYTES;
use gimbal_proto::v1::{Code, Codec};
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use peak_alloc::PeakAlloc;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
const MAX_MEMORY: usize = 48 << 20;

#[global_allocator]
static MEMORY: PeakAlloc = PeakAlloc;
/// The allocator counts for all threads.
static ALONE: Mutex<()> = Mutex::new(());

/// Also gives the most memory that it held.
fn measure(compressed: &[u8], codec: Codec) -> (Result<Bytes, Code>, usize) {
    let (compressed, before) = (Bytes::copy_from_slice(compressed), MEMORY.current_usage());
    MEMORY.reset_peak_usage();
    let body = expand(&compressed, codec).map_err(|failure| failure.code());
    (body, MEMORY.peak_usage().saturating_sub(before))
}

fn lz4(body: &[u8], info: FrameInfo) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

fn compress(body: &[u8], codec: Codec) -> Vec<u8> {
    let mut out = Vec::new();
    match codec {
        Codec::Gzip => _ = GzEncoder::new(body, Compression::best()).read_to_end(&mut out),
        Codec::Zlib => _ = ZlibEncoder::new(body, Compression::best()).read_to_end(&mut out),
        Codec::Lz4 => out = lz4(body, FrameInfo::new().block_mode(BlockMode::Linked)),
        _ => out = compress_to_vec(body, CompressionLevel::Fastest),
    }
    out
}

#[test]
fn a_damaged_body_expands_within_the_limit_or_is_refused() {
    let _alone = ALONE.lock();
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = (0..200).map(|_| format!("order {} is paid; ", random.u8(..))).collect();
    for codec in [Codec::Gzip, Codec::Zlib, Codec::Lz4, Codec::Zstd] {
        let sound = compress(text.as_bytes(), codec);
        assert_eq!(measure(&sound, codec).0, Ok(text.clone().into()));
        let mut refused = 0;
        for round in 0..1500 {
            let mut damaged = sound.clone();
            // Headers and tables come first, and have the most to get wrong.
            let at = random.usize(..if round % 2 == 0 { 40 } else { sound.len() });
            match random.u8(..5) {
                0 => damaged[at] ^= 1 << random.u8(..8),
                1 => damaged[at] = random.u8(..),
                2 => damaged.insert(at, 0xff),
                3 => _ = damaged.remove(at),
                _ => damaged.truncate(at),
            }
            let (body, memory) = measure(&damaged, codec);
            assert!(memory < MAX_MEMORY, "{codec:?} took {memory} bytes in round {round}");
            match body {
                Ok(body) => assert!((1..=MAX_EXPANDED_BYTES).contains(&body.len())),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 0, "no damage to {codec:?} was noticed");
    }
}

#[test]
fn a_zstd_frame_gets_neither_a_huge_window_nor_endless_output() {
    let _alone = ALONE.lock();
    let (window_of_8_mib, window_of_1_tib) = (b"\x00\x68", b"\x00\xf0");
    let run_of_128_kib = b"\x02\x00\x10a";
    for (window, code) in [(window_of_8_mib, Code::BodyTooLarge), (window_of_1_tib, Code::Corrupt)]
    {
        let frame = [ZSTD_MAGIC, window, &run_of_128_kib.repeat(10_000)].concat();
        let (body, memory) = measure(&frame, Codec::Zstd);
        assert_eq!(body, Err(code));
        assert!(memory < MAX_MEMORY, "it took {memory} bytes");
    }
}

#[test]
fn an_lz4_frame_costs_what_it_holds_and_not_what_it_declares() {
    let _alone = ALONE.lock();
    for length in [100, 70_000, 300_000, 1_100_000] {
        let body: Vec<_> = (0..length).map(|n| (n % 251) as u8).collect();
        let block = lz4_flex::block::compress(&body);
        let legacy =
            [b"\x02\x21\x4c\x18", &(block.len() as u32).to_le_bytes(), &block[..]].concat();
        let large = FrameInfo::new().block_size(BlockSize::Max4MB).content_checksum(true);
        let linked = large.clone().block_mode(BlockMode::Linked).content_size(Some(length as u64));
        for frame in [legacy, lz4(&body, large), lz4(&body, linked)] {
            let (expanded, memory) = measure(&frame, Codec::Lz4);
            assert!(expanded.is_ok_and(|it| it == body));
            assert!(memory < 300_000 + 16 * length, "{length} bytes took {memory}");
        }
    }
}
