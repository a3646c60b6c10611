use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

/// A data directory. Paths are relative to it, and folders are made as they are needed.
pub trait Disk: Send + Sync {
    /// Opens or creates a file, of which the first `capacity` bytes can be viewed.
    fn open(&self, path: &str, capacity: u64) -> io::Result<Arc<dyn File>>;
    /// Views a whole file that nobody changes in place.
    fn read(&self, path: &str) -> io::Result<Option<Bytes>>;
    /// Writes a whole file, atomically and durably.
    fn replace(&self, path: &str, content: &[u8]) -> io::Result<()> {
        self.replace_with_parts(path, &[content])
    }
    fn replace_with_parts(&self, path: &str, parts: &[&[u8]]) -> io::Result<()>;
    /// The names in a folder, sorted.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// A missing file is no error.
    fn remove(&self, path: &str) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Makes the folder's creations, removals and renames durable.
    fn sync_folder(&self, folder: &str) -> io::Result<()>;
    fn free_bytes(&self) -> io::Result<u64>;
}

pub trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Copies the bytes. Unlike a view it reports a bad sector, and maps nothing into the process.
    fn read(&self, range: Range<u64>) -> io::Result<Bytes>;
    /// Does not touch the bytes, so it never waits for the disk; reading them may.
    fn view(&self, range: Range<u64>) -> Bytes;
    /// A hint that the synced bytes before `end` need not stay in memory. Always from the start, since
    /// a large page that straddled the last `end` was spared.
    fn evict(&self, _end: u64) {}
}

/// Names sort as their positions do.
pub(crate) fn numbered(folder: &str, position: u64) -> String {
    format!("{folder}/{position:020}")
}

/// The positions that name a folder's files. Other files, such as an editor's, are left alone.
pub(crate) fn numbers_in(disk: &dyn Disk, folder: &str) -> io::Result<Vec<u64>> {
    let names = disk.list(folder)?;
    Ok(names.iter().filter(|name| name.len() == 20).filter_map(|name| name.parse().ok()).collect())
}
