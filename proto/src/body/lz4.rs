//! An LZ4 decoder clears a buffer of the block size that a frame declares, up to 8 MiB, however
//! little the frame holds. A send of 10,000 tiny bodies would keep a thread busy for seconds. So a
//! frame is first read as if it declared less, and its cost follows what it expands to.

use std::io::Read;

use bytes::Bytes;
use lz4_flex::frame::FrameDecoder;
use xxhash_rust::xxh32::xxh32;

use super::read_bounded;
use crate::v1::{Code, Failure};

const MAGIC: [u8; 4] = 0x184D_2204_u32.to_le_bytes();
const LEGACY_MAGIC: [u8; 4] = 0x184C_2102_u32.to_le_bytes();
/// A descriptor's second byte, for blocks of 64 KiB, 256 KiB, 1 MiB and 4 MiB.
const BLOCK_SIZES: [u8; 4] = [0x40, 0x50, 0x60, 0x70];
/// In its first byte.
const HAS_CONTENT_SIZE: u8 = 0x08;
/// A legacy frame has independent blocks of 8 MiB, and no checksums.
const LEGACY_DESCRIPTOR: [u8; 2] = [0x60, 0x80];

pub(super) fn expand(frame: &[u8]) -> Result<Bytes, Failure> {
    if let Some((descriptor, blocks)) = split(frame) {
        for size in BLOCK_SIZES.into_iter().filter(|size| *size < descriptor[1]) {
            let mut smaller = descriptor.to_vec();
            smaller[1] = size;
            let header = [&MAGIC[..], &smaller, &[checksum(&smaller)]].concat();
            match read_bounded(FrameDecoder::new(header.as_slice().chain(blocks))) {
                Err(failure) if failure.code() == Code::Corrupt => {}
                outcome => return outcome,
            }
        }
    }
    read_bounded(FrameDecoder::new(frame))
}

/// A frame's descriptor and its blocks, if its header is sound.
fn split(frame: &[u8]) -> Option<(&[u8], &[u8])> {
    if let Some(blocks) = frame.strip_prefix(&LEGACY_MAGIC) {
        return Some((&LEGACY_DESCRIPTOR, blocks));
    }
    let rest = frame.strip_prefix(&MAGIC)?;
    let length = if rest.first()? & HAS_CONTENT_SIZE == 0 { 2 } else { 10 };
    let (descriptor, rest) = rest.split_at_checked(length)?;
    let (stated, blocks) = rest.split_first()?;
    let is_sound = *stated == checksum(descriptor) && BLOCK_SIZES.contains(&descriptor[1]);
    is_sound.then_some((descriptor, blocks))
}

fn checksum(descriptor: &[u8]) -> u8 {
    (xxh32(descriptor, 0) >> 8) as u8
}
