use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::{Mmap, MmapOptions};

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
        let map = SharedMap(Arc::new(map(&file, capacity)?));
        Ok(Arc::new(OsFile { bytes: Bytes::from_owner(map.clone()), map, file }))
    }

    fn read(&self, path: &str) -> io::Result<Option<Bytes>> {
        let Some(file) = unless_missing(fs::File::open(self.root.join(path)))? else {
            return Ok(None);
        };
        map(&file, file.metadata()?.len()).map(Bytes::from_owner).map(Some)
    }

    fn replace_with_parts(&self, path: &str, parts: &[&[u8]]) -> io::Result<()> {
        let draft = self.prepare(&format!("{path}.tmp"))?;
        let mut file = fs::File::create(&draft)?;
        parts.iter().try_for_each(|part| file.write_all(part))?;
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
    map: SharedMap,
    bytes: Bytes,
}

#[derive(Clone)]
struct SharedMap(Arc<Mmap>);

impl AsRef<[u8]> for SharedMap {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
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
        self.bytes.slice(range.start as usize..range.end as usize)
    }

    #[cfg(target_os = "linux")]
    #[allow(unsafe_code)]
    fn evict(&self, end: u64) {
        // Linux keeps every page that is mapped, so the map lets go first.
        let (map, advice) = (&self.map.0, memmap2::UncheckedAdvice::DontNeed);
        // SAFETY: the range is within the map. That is shared and read-only, so a view's next read
        // finds the same bytes.
        _ = unsafe { map.unchecked_advise_range(advice, 0, map.len().min(end as usize)) };
        if let length @ Some(_) = std::num::NonZero::new(end) {
            _ = rustix::fs::fadvise(&self.file, 0, length, rustix::fs::Advice::DontNeed);
        }
    }
}

#[allow(unsafe_code)]
fn map(file: &fs::File, length: u64) -> io::Result<Mmap> {
    // SAFETY: the directory lock keeps other brokers out. Only written bytes are viewed, and they
    // change only in a truncation, which never reaches the committed bytes that readers hold, or
    // in a repair, whose bytes a reader checks by their checksum.
    unsafe { MmapOptions::new().len(length as usize).map(file) }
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn evicted_bytes_leave_the_map_and_can_still_be_read() {
        let (root, size) = (tempfile::tempdir().unwrap(), 1 << 20);
        let file = OsDisk::lock(root.path()).unwrap().open("evicted", size).unwrap();
        file.write_at(0, &vec![7; size as usize]).and_then(|()| file.sync()).unwrap();
        let view = file.view(0..size);
        let mapped_kib = || {
            let maps = fs::read_to_string("/proc/self/smaps").unwrap();
            let (_, own) = maps.split_once("/evicted\n").unwrap();
            own.split_whitespace().skip_while(|word| *word != "Rss:").nth(1).unwrap().to_owned()
        };
        for _ in 0..2 {
            assert!(view.iter().all(|byte| *byte == 7));
            assert_eq!(mapped_kib(), "1024");
            file.evict(size);
            assert_eq!(mapped_kib(), "0");
        }
    }
}
