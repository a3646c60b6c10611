//! The layout of `raft.redb`.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use openraft::EntryPayload;
use prost::Message;
use redb::backends::InMemoryBackend;
use redb::{
    Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition, TableError,
};

use crate::ControllerError;
use crate::format::{VERSION, decode, encode, invalid, known_version, version1};
use crate::raft::{Entry, LogId, Members, Snapshot, SnapshotMeta, Vote};

const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
const STATE: TableDefinition<&str, &[u8]> = TableDefinition::new("state");
/// The file is read only at a start.
const CACHE_BYTES: usize = 1 << 20;

/// All that the database holds.
#[derive(Default)]
pub struct Contents {
    /// As it was found; 0 in a new database.
    pub format: u32,
    pub cluster_id: u64,
    pub vote: Option<Vote>,
    pub committed: Option<LogId>,
    pub purged: Option<LogId>,
    pub entries: BTreeMap<u64, Entry>,
    pub snapshot: Option<(SnapshotMeta, Vec<u8>)>,
}

pub enum Write {
    Format,
    ClusterId(u64),
    Vote(Vote),
    Committed(Option<LogId>),
    Append(Vec<Entry>),
    TruncateFrom(u64),
    Purge(LogId),
    Snapshot(Snapshot),
}

impl Contents {
    pub fn is_log_empty(&self) -> bool {
        self.entries.is_empty() && self.purged.is_none() && self.snapshot.is_none()
    }

    pub fn is_untouched(&self) -> bool {
        self.is_log_empty() && self.vote.is_none()
    }

    pub fn cluster_id_of_log(&self) -> u64 {
        if self.is_log_empty() { 0 } else { self.cluster_id }
    }

    pub fn membership(&self) -> Members {
        let in_log = self.entries.values().rev().find_map(|entry| match &entry.payload {
            EntryPayload::Membership(membership) => Some(membership),
            _ => None,
        });
        let in_snapshot = self.snapshot.as_ref().map(|(it, _)| it.last_membership.membership());
        in_log.or(in_snapshot).cloned().unwrap_or_default()
    }

    /// Together they replace every row with one in today's format.
    pub fn as_writes(&self) -> Vec<Write> {
        let mut writes = vec![
            Write::Format,
            Write::ClusterId(self.cluster_id),
            Write::Committed(self.committed),
            Write::Append(self.entries.values().cloned().collect()),
        ];
        writes.extend(self.vote.map(Write::Vote));
        writes.extend(self.purged.map(Write::Purge));
        if let Some((meta, snapshot)) = self.snapshot.clone() {
            writes.push(Write::Snapshot(Snapshot { meta, snapshot }));
        }
        writes
    }
}

pub fn open(path: &Path, must_exist: bool) -> Result<(Database, Contents), ControllerError> {
    if must_exist {
        check_exists(path)?;
    }
    let open = || -> Result<_, redb::Error> {
        let database = builder().create(path)?;
        let contents = load(&database)?;
        Ok((database, contents))
    };
    open().map_err(|error| explain(path, error))
}

/// Leaves the file as it is. Opening it writes to it, so that is done to a copy in memory.
pub fn read(path: &Path) -> Result<Contents, ControllerError> {
    check_exists(path)?;
    let bytes = fs::read(path).map_err(|error| ControllerError::disk(path, error))?;
    let copy = InMemoryBackend::new();
    let copied = copy.set_len(bytes.len() as u64).and_then(|()| copy.write(0, &bytes));
    copied.map_err(|error| ControllerError::disk(path, error))?;
    let read = || load(&builder().create_with_backend(copy)?);
    read().map_err(|error| explain(path, error))
}

/// Starting afresh under the same identity would forget a vote.
fn check_exists(path: &Path) -> Result<(), ControllerError> {
    if !path.metadata().is_ok_and(|file| file.len() > 0) {
        return Err(ControllerError::damaged(path, "the file is missing or empty"));
    }
    Ok(())
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

fn explain(path: &Path, error: redb::Error) -> ControllerError {
    match error {
        redb::Error::Io(error)
            if !matches!(
                error.kind(),
                io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof
            ) =>
        {
            ControllerError::disk(path, error)
        }
        redb::Error::DatabaseAlreadyOpen => ControllerError::Locked { path: path.to_owned() },
        error => ControllerError::damaged(path, error),
    }
}

fn load(database: &Database) -> Result<Contents, redb::Error> {
    let mut contents = Contents::default();
    let transaction = database.begin_read()?;
    let state = match transaction.open_table(STATE) {
        Err(TableError::TableDoesNotExist(_)) => return Ok(contents),
        table => table?,
    };
    contents.format = match state.get("format")? {
        Some(value) => known_version(u32::decode(value.value()).map_err(invalid)?)?,
        None => 1,
    };
    for row in state.iter()? {
        let (key, value) = row?;
        let (key, mut value) = (key.value(), value.value().to_vec());
        if contents.format == 1 {
            value = version1::state(key, &value)?;
        }
        match key {
            "format" => {}
            "cluster_id" => contents.cluster_id = u64::decode(value.as_slice()).map_err(invalid)?,
            "vote" => contents.vote = Some(decode(&value)?),
            "committed" => contents.committed = decode(&value)?,
            "purged" => contents.purged = Some(decode(&value)?),
            "snapshot" => {
                let Snapshot { meta, snapshot } = decode(&value)?;
                contents.snapshot = Some((meta, snapshot));
            }
            key => return Err(redb::Error::Corrupted(format!("unknown key {key:?}"))),
        }
    }
    for row in transaction.open_table(LOG)?.iter()? {
        let (index, value) = row?;
        let entry = match contents.format {
            1 => decode(&version1::entry(value.value())?)?,
            _ => decode(value.value())?,
        };
        contents.entries.insert(index.value(), entry);
    }
    Ok(contents)
}

/// Performs the writes in order, all or none, and fsyncs.
pub fn commit(database: &Database, writes: &[Write]) -> Result<(), redb::Error> {
    let transaction = database.begin_write()?;
    {
        let mut log = transaction.open_table(LOG)?;
        let mut state = transaction.open_table(STATE)?;
        let mut set = |key: &str, value: Vec<u8>| state.insert(key, value.as_slice()).map(drop);
        for write in writes {
            match write {
                Write::Format => set("format", VERSION.encode_to_vec())?,
                Write::ClusterId(id) => set("cluster_id", id.encode_to_vec())?,
                Write::Vote(vote) => set("vote", encode(vote))?,
                Write::Committed(log_id) => set("committed", encode(log_id))?,
                Write::Append(entries) => {
                    for entry in entries {
                        log.insert(entry.log_id.index, encode(entry).as_slice())?;
                    }
                }
                Write::TruncateFrom(index) => log.retain_in(*index.., |_, _| false)?,
                Write::Purge(log_id) => {
                    log.retain_in(..=log_id.index, |_, _| false)?;
                    set("purged", encode(log_id))?;
                }
                Write::Snapshot(snapshot) => set("snapshot", encode(snapshot))?,
            }
        }
    }
    Ok(transaction.commit()?)
}
