//! The unit that is appended, checksummed and replicated, and the records inside it.

use bytes::{Buf, BufMut, Bytes};

use crate::record::{Location, Record};
use crate::{Epoch, FORMAT_VERSION, Position, StoreError};

const MAGIC: [u8; 2] = *b"GB";
const HEADER_BYTES: usize = 40;
const RECORD_HEADER_BYTES: usize = 8;
const STARTS_SEGMENT: u8 = 1;
/// A batch takes no further record once it is this long.
const FULL_BYTES: usize = 1 << 20;
/// Above a full batch and the largest record, so that a damaged length is not believed.
pub(crate) const MAX_BATCH_BYTES: usize = 8 << 20;

/// A whole batch whose checksum holds.
#[derive(Clone)]
pub struct Batch {
    pub(crate) header: Header,
    pub(crate) bytes: Bytes,
}

#[derive(Clone, Copy)]
pub(crate) struct Header {
    /// The master decides, so that every replica has the same files.
    pub starts_segment: bool,
    pub epoch: Epoch,
    pub position: Position,
    pub time_ms: u64,
    /// Names the cluster and replica group.
    pub lineage: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadBatch {
    #[error("the batch is incomplete")]
    Short {
        /// How long it must be for more to be told.
        needed: usize,
    },
    #[error("the batch is damaged, or belongs elsewhere")]
    Damaged,
    #[error("the batch has format version {0}")]
    OtherFormat(u8),
}

/// Where and when a record was written.
#[derive(Clone, Copy, Debug)]
pub struct Logged {
    pub at: Location,
    pub epoch: Epoch,
    pub time_ms: u64,
}

/// A record read back by itself, with the content of the message that it carries.
pub struct StoredRecord {
    pub record: Record,
    pub content: Bytes,
}

impl Batch {
    /// Checks the batch at the front of `bytes`, which must be the one written at `position`.
    pub fn parse(bytes: &Bytes, position: Position) -> Result<Self, BadBatch> {
        let mut fields =
            bytes.get(..HEADER_BYTES).ok_or(BadBatch::Short { needed: HEADER_BYTES })?;
        let checksum = fields.get_u32_le();
        let magic = [fields.get_u8(), fields.get_u8()];
        let (version, flags) = (fields.get_u8(), fields.get_u8());
        let length = fields.get_u32_le() as usize;
        if magic != MAGIC || !(HEADER_BYTES..=MAX_BATCH_BYTES).contains(&length) {
            return Err(BadBatch::Damaged);
        }
        let covered = bytes.get(4..length).ok_or(BadBatch::Short { needed: length })?;
        if crc32fast::hash(covered) != checksum {
            return Err(BadBatch::Damaged);
        }
        if version != FORMAT_VERSION {
            return Err(BadBatch::OtherFormat(version));
        }
        let header = Header {
            starts_segment: flags & STARTS_SEGMENT != 0,
            epoch: fields.get_u32_le(),
            position: fields.get_u64_le(),
            time_ms: fields.get_u64_le(),
            lineage: fields.get_u64_le(),
        };
        if header.position != position {
            return Err(BadBatch::Damaged);
        }
        Ok(Self { header, bytes: bytes.slice(..length) })
    }

    pub fn epoch(&self) -> Epoch {
        self.header.epoch
    }

    pub fn end(&self) -> Position {
        self.header.position + self.bytes.len() as u64
    }

    /// Each message's content, with the position of its record.
    pub(crate) fn contents(&self) -> impl Iterator<Item = (Position, &[u8])> {
        let mut offset = HEADER_BYTES;
        let all = std::iter::from_fn(move || {
            let (_, payload) = framed_record(&self.bytes[offset..])?;
            let position = self.header.position + offset as u64;
            offset += RECORD_HEADER_BYTES + payload.len();
            Some((position, postcard::take_from_bytes::<Record>(payload).ok()?.1))
        });
        all.filter(|(_, content)| !content.is_empty())
    }

    pub fn records(&self) -> impl Iterator<Item = Result<(Record, Logged), StoreError>> {
        let mut offset = HEADER_BYTES;
        std::iter::from_fn(move || {
            let rest = self.bytes.get(offset..).filter(|rest| !rest.is_empty())?;
            let position = self.header.position + offset as u64;
            let decoded = framed_record(rest).and_then(|(_, payload)| {
                let record = postcard::from_bytes(payload).ok()?;
                Some((record, RECORD_HEADER_BYTES + payload.len()))
            });
            let Some((record, length)) = decoded else {
                offset = self.bytes.len();
                return Some(Err(StoreError::Corrupt(position)));
            };
            offset += length;
            Some(Ok((record, self.header.logged(position, length))))
        })
    }
}

impl Header {
    fn logged(&self, position: Position, length: usize) -> Logged {
        let at = Location { position, length: length as u32 };
        Logged { at, epoch: self.epoch, time_ms: self.time_ms }
    }
}

impl StoredRecord {
    /// Of the record at the front of `bytes`.
    pub(crate) fn length(bytes: &[u8]) -> Option<u32> {
        Some((RECORD_HEADER_BYTES + framed_record(bytes)?.1.len()) as u32)
    }

    /// Of a record that starts with these bytes.
    pub(crate) fn framed_length(start: [u8; 4]) -> Option<u32> {
        u32::from_le_bytes(start).checked_add(RECORD_HEADER_BYTES as u32)
    }

    /// `None` if the bytes are damaged.
    pub fn parse(bytes: &Bytes) -> Option<Self> {
        let (checksum, payload) = framed_record(bytes)?;
        if crc32fast::hash(payload) != checksum {
            return None;
        }
        let (record, content) = postcard::take_from_bytes(payload).ok()?;
        Some(Self { record, content: bytes.slice_ref(content) })
    }
}

fn framed_record(mut bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (length, checksum) = (bytes.try_get_u32_le().ok()?, bytes.try_get_u32_le().ok()?);
    Some((checksum, bytes.get(..length as usize)?))
}

/// A batch that still takes records.
pub(crate) struct OpenBatch {
    pub header: Header,
    buffer: Vec<u8>,
}

impl OpenBatch {
    pub fn new(header: Header, expected_bytes: usize) -> Self {
        let mut buffer = Vec::with_capacity(expected_bytes);
        buffer.resize(HEADER_BYTES, 0);
        Self { header, buffer }
    }

    pub fn push(&mut self, record: &Record, content: &[u8]) -> Logged {
        let start = self.buffer.len();
        self.buffer.put_bytes(0, RECORD_HEADER_BYTES);
        postcard::to_io(record, &mut self.buffer).expect("plain data encodes");
        self.buffer.extend_from_slice(content);
        assert!(self.buffer.len() <= MAX_BATCH_BYTES, "a record outgrew its batch");
        let (mut frame, payload) = self.buffer[start..].split_at_mut(RECORD_HEADER_BYTES);
        frame.put_u32_le(payload.len() as u32);
        frame.put_u32_le(crc32fast::hash(payload));
        self.header.logged(self.header.position + start as u64, self.buffer.len() - start)
    }

    pub fn is_full(&self) -> bool {
        self.buffer.len() >= FULL_BYTES
    }

    pub fn end(&self) -> Position {
        self.header.position + self.buffer.len() as u64
    }

    pub fn copy_record(&self, at: Location) -> Bytes {
        let start = (at.position - self.header.position) as usize;
        Bytes::copy_from_slice(&self.buffer[start..start + at.length as usize])
    }

    pub fn close(self) -> Batch {
        let Self { header, mut buffer } = self;
        let length = buffer.len() as u32;
        let mut fields = &mut buffer[4..HEADER_BYTES];
        fields.put_slice(&MAGIC);
        fields.put_u8(FORMAT_VERSION);
        fields.put_u8(if header.starts_segment { STARTS_SEGMENT } else { 0 });
        fields.put_u32_le(length);
        fields.put_u32_le(header.epoch);
        fields.put_u64_le(header.position);
        fields.put_u64_le(header.time_ms);
        fields.put_u64_le(header.lineage);
        let checksum = crc32fast::hash(&buffer[4..]);
        buffer[..4].copy_from_slice(&checksum.to_le_bytes());
        // Written batches are kept for a while, so a bad guess of the size must not linger.
        if buffer.capacity() > 4 * buffer.len() {
            buffer.shrink_to_fit();
        }
        Batch { header, bytes: buffer.into() }
    }
}
