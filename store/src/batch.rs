//! The unit that is appended, checksummed and replicated, and the records inside it.

mod patch;
mod rebuild;
mod survivors;

use bytes::{Buf, BufMut, Bytes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) use self::rebuild::Remains;
pub(crate) use self::survivors::{Survivor, Survivors};
use crate::record::{Location, Record};
use crate::{Epoch, FORMAT_VERSION, KNOWN_FORMATS, Position, StoreError, v1};

const MAGIC: [u8; 2] = *b"GB";
const HEADER_BYTES: usize = 48;
const RECORD_HEADER_BYTES: usize = 8;
/// A message's record has a checksum of its fields before its content, except in version 1.
const FIELDS_CHECKSUM_BYTES: usize = 4;
/// A record's first word has its format above its length, so that it can be read by itself.
const RECORD_LENGTH_BITS: u32 = 24;
/// Set in the format of a record whose message damage has taken. Zeros stand in for its content.
const LOST: u8 = 0x80;
/// A batch's flags.
const STARTS_SEGMENT: u8 = 1;
const HAS_LOSSES: u8 = 2;
const REBUILT: u8 = 4;
const FLAGS_OFFSET: usize = 7;
/// A batch takes no further record once it is this long.
const FULL_BYTES: usize = 1 << 20;
/// A record may be this much younger than its batch's time.
pub const OPEN_MS: u64 = 50;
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
    /// Version 1 has none.
    pub log_ms: Option<u64>,
}

/// What a master's two clocks show.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    /// Unix time, for stamps and retention.
    pub wall_ms: u64,
    /// Log time, for durations.
    pub log_ms: u64,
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
    /// Unix time.
    pub time_ms: u64,
    /// Log time, unless version 1 wrote the record.
    pub log_ms: Option<u64>,
}

/// A record read back by itself, with the content of the message that it carries.
pub struct StoredRecord {
    pub record: Record,
    pub content: Bytes,
}

impl Batch {
    /// Checks the batch at the front of `bytes`, which must be the one written at `position`.
    pub fn parse(bytes: &Bytes, position: Position) -> Result<Self, BadBatch> {
        let needed = v1::BATCH_HEADER_BYTES;
        let mut fields =
            bytes.get(..).filter(|it| it.len() >= needed).ok_or(BadBatch::Short { needed })?;
        let checksum = fields.get_u32_le();
        let magic = [fields.get_u8(), fields.get_u8()];
        let (version, flags) = (fields.get_u8(), fields.get_u8());
        let length = fields.get_u32_le() as usize;
        let header_bytes = if version == 1 { v1::BATCH_HEADER_BYTES } else { HEADER_BYTES };
        if magic != MAGIC || !(header_bytes..=MAX_BATCH_BYTES).contains(&length) {
            return Err(BadBatch::Damaged);
        }
        let covered = bytes.get(4..length).ok_or(BadBatch::Short { needed: length })?;
        if crc32fast::hash(covered) != checksum {
            return Err(BadBatch::Damaged);
        }
        if !KNOWN_FORMATS.contains(&version) {
            return Err(BadBatch::OtherFormat(version));
        }
        let header = Header {
            starts_segment: flags & STARTS_SEGMENT != 0,
            epoch: fields.get_u32_le(),
            position: fields.get_u64_le(),
            time_ms: fields.get_u64_le(),
            lineage: fields.get_u64_le(),
            log_ms: (version > 1).then(|| fields.get_u64_le()),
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

    pub(crate) fn checksum(&self) -> u32 {
        (&self.bytes[..]).get_u32_le()
    }

    /// Whether damage has taken some of its records.
    pub fn has_losses(&self) -> bool {
        self.bytes[FLAGS_OFFSET] & HAS_LOSSES != 0
    }

    /// It holds only the messages that were left after damage, so it cannot be replayed.
    pub fn is_rebuilt(&self) -> bool {
        self.bytes[FLAGS_OFFSET] & REBUILT != 0
    }

    pub fn position(&self) -> Position {
        self.header.position
    }

    /// The record that lay here, unless damage has taken it.
    pub fn record(&self, at: Location) -> Option<StoredRecord> {
        let start = at.position.checked_sub(self.header.position)? as usize;
        (start < self.bytes.len()).then(|| StoredRecord::parse(&self.bytes.slice(start..)))?
    }

    /// Each message's content, with the position of its record.
    pub(crate) fn contents(&self) -> impl Iterator<Item = (Position, &[u8])> {
        let mut offset = self.header.bytes();
        let all = std::iter::from_fn(move || {
            let frame = Frame::parse(&self.bytes[offset..])?;
            let position = self.header.position + offset as u64;
            offset += frame.bytes();
            Some((position, frame.decode()?.1))
        });
        all.filter(|(_, content)| !content.is_empty())
    }

    pub fn records(&self) -> impl Iterator<Item = Result<(Record, Logged), StoreError>> {
        self.records_from(self.header.position)
    }

    /// `start` is that of one of its records, or its own.
    pub fn records_from(
        &self,
        start: Position,
    ) -> impl Iterator<Item = Result<(Record, Logged), StoreError>> {
        let mut offset = self.header.bytes().max((start - self.header.position) as usize);
        std::iter::from_fn(move || {
            let rest = self.bytes.get(offset..).filter(|rest| !rest.is_empty())?;
            let position = self.header.position + offset as u64;
            let decoded =
                Frame::parse(rest).and_then(|frame| Some((frame.decode()?.0, frame.bytes())));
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
    fn bytes(&self) -> usize {
        if self.log_ms.is_some() { HEADER_BYTES } else { v1::BATCH_HEADER_BYTES }
    }

    /// Fills in the header at the front of a whole batch.
    fn write(&self, flags: u8, batch: &mut [u8]) {
        let length = batch.len() as u32;
        let mut fields = &mut batch[4..];
        fields.put_slice(&MAGIC);
        fields.put_u8(if self.log_ms.is_some() { FORMAT_VERSION } else { 1 });
        fields.put_u8(if self.starts_segment { flags | STARTS_SEGMENT } else { flags });
        fields.put_u32_le(length);
        fields.put_u32_le(self.epoch);
        fields.put_u64_le(self.position);
        fields.put_u64_le(self.time_ms);
        fields.put_u64_le(self.lineage);
        if let Some(log_ms) = self.log_ms {
            fields.put_u64_le(log_ms);
        }
        write_batch_checksum(batch);
    }

    fn logged(&self, position: Position, length: usize) -> Logged {
        let at = Location { position, length: length as u32 };
        Logged { at, epoch: self.epoch, time_ms: self.time_ms, log_ms: self.log_ms }
    }
}

impl StoredRecord {
    /// Of a record that starts with these bytes.
    pub(crate) fn framed_length(start: [u8; 4]) -> u32 {
        u32::from_le_bytes(start) % (1 << RECORD_LENGTH_BITS) + RECORD_HEADER_BYTES as u32
    }

    /// `None` if the bytes are damaged, or stand in for some that were.
    pub fn parse(bytes: &Bytes) -> Option<Self> {
        let frame = Frame::parse(bytes)?;
        if frame.format & LOST != 0 || frame.syndrome() != 0 {
            return None;
        }
        let (record, content) = frame.decode()?;
        Some(Self { record, content: bytes.slice_ref(content) })
    }
}

/// A record as it lies in a batch.
struct Frame<'a> {
    format: u8,
    checksum: u32,
    payload: &'a [u8],
}

impl<'a> Frame<'a> {
    fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let (word, checksum) = (bytes.try_get_u32_le().ok()?, bytes.try_get_u32_le().ok()?);
        let payload = bytes.get(..word as usize % (1 << RECORD_LENGTH_BITS))?;
        Some(Self { format: (word >> RECORD_LENGTH_BITS) as u8, checksum, payload })
    }

    fn bytes(&self) -> usize {
        RECORD_HEADER_BYTES + self.payload.len()
    }

    /// 0 if the checksum holds.
    fn syndrome(&self) -> u32 {
        record_checksum(self.format, self.payload) ^ self.checksum
    }

    /// Gives the record and its message's content.
    fn decode(&self) -> Option<(Record, &'a [u8])> {
        match self.format & !LOST {
            FORMAT_VERSION => {
                let (record, rest) = postcard::take_from_bytes::<Record>(self.payload).ok()?;
                let skipped = record.message_topic().map_or(0, |_| FIELDS_CHECKSUM_BYTES);
                Some((record, rest.get(skipped..)?))
            }
            v1::RECORD_FORMAT => v1::decode_record(self.payload),
            _ => None,
        }
    }

    /// Whether it carries a message, was written here, and has the right length and fields
    /// whatever its content is.
    fn has_sound_fields(&self, position: Position) -> bool {
        let Some((record, content)) = self.decode() else { return false };
        if self.format & !LOST != FORMAT_VERSION || record.message_topic().is_none() {
            return false;
        }
        let head = &self.payload[..self.payload.len() - content.len()];
        let (fields, checksum) = head.split_at(head.len() - FIELDS_CHECKSUM_BYTES);
        checksum == fields_checksum(fields, position, content.len())
    }
}

/// It is no CRC, since one inside the record would cancel the fields out of the record's own. This
/// hash is also faster for so few bytes. With the position in it, a record that lies in some
/// message's body does not pass for one of the log.
fn fields_checksum(
    fields: &[u8],
    position: Position,
    content_bytes: usize,
) -> [u8; FIELDS_CHECKSUM_BYTES] {
    let seed = position << RECORD_LENGTH_BITS | content_bytes as u64;
    (xxh3_64_with_seed(fields, seed) as u32).to_le_bytes()
}

fn write_batch_checksum(batch: &mut [u8]) {
    let checksum = crc32fast::hash(&batch[4..]);
    batch[..4].copy_from_slice(&checksum.to_le_bytes());
}

/// Fills in the header at the front of a whole record.
fn write_frame(format: u8, record: &mut [u8]) {
    let (mut frame, payload) = record.split_at_mut(RECORD_HEADER_BYTES);
    frame.put_u32_le(u32::from(format) << RECORD_LENGTH_BITS | payload.len() as u32);
    frame.put_u32_le(record_checksum(format, payload));
}

/// It covers the format, so that a record never passes for one of another.
fn record_checksum(format: u8, payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(format.into());
    hasher.update(payload);
    hasher.finalize()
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
        let (start, position) = (self.buffer.len(), self.end());
        self.buffer.put_bytes(0, RECORD_HEADER_BYTES);
        postcard::to_io(record, &mut self.buffer).expect("plain data encodes");
        if record.message_topic().is_some() {
            let fields = &self.buffer[start + RECORD_HEADER_BYTES..];
            let checksum = fields_checksum(fields, position, content.len());
            self.buffer.extend_from_slice(&checksum);
        }
        self.buffer.extend_from_slice(content);
        assert!(self.buffer.len() <= MAX_BATCH_BYTES, "a record outgrew its batch");
        write_frame(FORMAT_VERSION, &mut self.buffer[start..]);
        self.header.logged(position, self.buffer.len() - start)
    }

    /// Its records all count as written at its time, so it takes none that is much later.
    pub fn is_full(&self, now: Times) -> bool {
        let is_old = self.header.log_ms.is_some_and(|opened_ms| now.log_ms >= opened_ms + OPEN_MS);
        self.buffer.len() >= FULL_BYTES || is_old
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
        header.write(0, &mut buffer);
        // Written batches are kept for a while, so a bad guess of the size must not linger.
        if buffer.capacity() > 4 * buffer.len() {
            buffer.shrink_to_fit();
        }
        Batch { header, bytes: buffer.into() }
    }
}
