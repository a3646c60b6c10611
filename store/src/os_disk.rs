use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::MmapOptions;

use crate::{Disk, File, StoreError};

/// A real data directory, locked against other processes for as long as this lives.
pub struct OsDisk {
    root: PathBuf,
    lock: fs::File,
}

impl OsDisk {
    pub fn lock(root: &Path) -> Result<Self, StoreError> {
        fs::create_dir_all(root)?;
        if root.join("controller.json").exists() {
            return Err(StoreError::ControllerDirectory);
        }
        // The directory itself is locked: a lock file could be deleted under a running broker.
        let lock = fs::File::open(root)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { root: root.to_owned(), lock }),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// For reading a directory that a broker may be using.
    pub(crate) fn unlocked(root: &Path) -> io::Result<Self> {
        Ok(Self { root: root.to_owned(), lock: fs::File::open(root)? })
    }

    /// The full path, with its folder made.
    fn prepare(&self, path: &str) -> io::Result<PathBuf> {
        let full = self.root.join(folder_of(path));
        if !full.exists() {
            fs::create_dir_all(full)?;
            self.sync_folder("")?;
        }
        Ok(self.root.join(path))
    }
}

impl Disk for OsDisk {
    fn open(&self, path: &str, capacity: u64) -> io::Result<Arc<dyn File>> {
        let mut options = OpenOptions::new();
        let file = options.read(true).write(true).create(true).open(self.prepare(path)?)?;
        Ok(Arc::new(OsFile { map: map(&file, capacity)?, file }))
    }

    fn read(&self, path: &str) -> io::Result<Option<Bytes>> {
        let Some(file) = unless_missing(fs::File::open(self.root.join(path)))? else {
            return Ok(None);
        };
        map(&file, file.metadata()?.len()).map(Some)
    }

    fn replace(&self, path: &str, content: &[u8]) -> io::Result<()> {
        let draft = self.prepare(&format!("{path}.tmp"))?;
        let mut file = fs::File::create(&draft)?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(draft, self.root.join(path))?;
        self.sync_folder(folder_of(path))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in unless_missing(fs::read_dir(self.root.join(folder)))?.into_iter().flatten() {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.sort();
        Ok(names)
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        unless_missing(fs::remove_file(self.root.join(path))).map(drop)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.root.join(from), self.prepare(to)?)
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let found = rustix::fs::fstatvfs(&self.lock)?;
        Ok(found.f_bavail.saturating_mul(found.f_frsize))
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        unless_missing(fs::File::open(self.root.join(folder)))?.map_or(Ok(()), |it| it.sync_all())
    }
}

/// Written with `pwrite`, because writing through a map turns a full disk into SIGBUS.
struct OsFile {
    file: fs::File,
    map: Bytes,
}

impl File for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into())
    }

    fn view(&self, range: Range<u64>) -> Bytes {
        self.map.slice(range.start as usize..range.end as usize)
    }

    #[cfg(target_os = "linux")]
    fn evict(&self, range: Range<u64>) {
        let length = std::num::NonZero::new(range.end - range.start);
        _ = rustix::fs::fadvise(&self.file, range.start, length, rustix::fs::Advice::DontNeed);
    }
}

#[allow(unsafe_code)]
fn map(file: &fs::File, length: u64) -> io::Result<Bytes> {
    // SAFETY: the directory lock keeps other brokers out. Only written bytes are viewed, and they
    // change only in a truncation, which never reaches the committed bytes that readers hold, or
    // in a repair, whose bytes a reader checks by their checksum.
    let map = unsafe { MmapOptions::new().len(length as usize).map(file)? };
    Ok(Bytes::from_owner(map))
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
