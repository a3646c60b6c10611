//! The layout of `raft.redb`.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, TableError};

use crate::ControllerError;
use crate::encoding::{decode, encode};
use crate::raft::{Entry, LogId, SnapshotMeta, Vote};

const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
const STATE: TableDefinition<&str, &[u8]> = TableDefinition::new("state");
/// The file is read only at a start.
const CACHE_BYTES: usize = 1 << 20;

/// All that the database holds.
#[derive(Default)]
pub struct Contents {
    pub cluster_id: u64,
    pub vote: Option<Vote>,
    pub committed: Option<LogId>,
    pub purged: Option<LogId>,
    pub entries: BTreeMap<u64, Entry>,
    pub snapshot: Option<(SnapshotMeta, Vec<u8>)>,
}

pub enum Write {
    ClusterId(u64),
    Vote(Vote),
    Committed(Option<LogId>),
    Append(Vec<Entry>),
    TruncateFrom(u64),
    Purge(LogId),
    Snapshot(SnapshotMeta, Vec<u8>),
}

impl Contents {
    pub fn is_log_empty(&self) -> bool {
        self.entries.is_empty() && self.purged.is_none() && self.snapshot.is_none()
    }

    pub fn is_untouched(&self) -> bool {
        self.is_log_empty() && self.vote.is_none()
    }
}

pub fn open(path: &Path, must_exist: bool) -> Result<(Database, Contents), ControllerError> {
    // Starting afresh under the same identity would forget a vote.
    if must_exist && !path.metadata().is_ok_and(|file| file.len() > 0) {
        return Err(ControllerError::damaged(path, "the file is missing or empty"));
    }
    let open = || -> Result<_, redb::Error> {
        let database = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(true)
            .create(path)?;
        let contents = load(&database)?;
        Ok((database, contents))
    };
    open().map_err(|error| match error {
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
    })
}

fn load(database: &Database) -> Result<Contents, redb::Error> {
    let mut contents = Contents::default();
    let transaction = database.begin_read()?;
    let state = match transaction.open_table(STATE) {
        Err(TableError::TableDoesNotExist(_)) => return Ok(contents),
        table => table?,
    };
    for row in state.iter()? {
        let (key, value) = row?;
        match key.value() {
            "cluster_id" => contents.cluster_id = decode(value.value())?,
            "vote" => contents.vote = Some(decode(value.value())?),
            "committed" => contents.committed = decode(value.value())?,
            "purged" => contents.purged = Some(decode(value.value())?),
            "snapshot" => contents.snapshot = Some(decode(value.value())?),
            key => return Err(redb::Error::Corrupted(format!("unknown key {key:?}"))),
        }
    }
    for row in transaction.open_table(LOG)?.iter()? {
        let (index, entry) = row?;
        contents.entries.insert(index.value(), decode(entry.value())?);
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
                Write::ClusterId(id) => set("cluster_id", encode(id))?,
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
                Write::Snapshot(meta, data) => set("snapshot", encode(&(meta, data)))?,
            }
        }
    }
    Ok(transaction.commit()?)
}
