use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;

use crate::{Disk, File};

/// A disk that knows which of its bytes and names are durable.
#[derive(Default)]
pub struct MemoryDisk(Mutex<Names>);

#[derive(Default)]
struct Names {
    current: BTreeMap<String, Arc<MemoryFile>>,
    durable: BTreeMap<String, Arc<MemoryFile>>,
}

#[derive(Default)]
struct MemoryFile(Mutex<Content>);

#[derive(Default)]
struct Content {
    current: Vec<u8>,
    durable: Vec<u8>,
}

impl MemoryDisk {
    /// What a power cut would leave. Of the bytes appended to a file since its last sync,
    /// `surviving` is told how many there are and says how many reached the platter.
    pub fn after_power_cut(&self, mut surviving: impl FnMut(usize) -> usize) -> Self {
        let mut files = BTreeMap::new();
        for (path, file) in &lock(&self.0).durable {
            let content = lock(&file.0);
            let mut bytes = content.durable.clone();
            if let Some(appended) = content.current.strip_prefix(content.durable.as_slice()) {
                bytes.extend_from_slice(&appended[..surviving(appended.len())]);
            }
            files.insert(path.clone(), MemoryFile::holding(bytes));
        }
        Self(Mutex::new(Names { current: files.clone(), durable: files }))
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &str, _capacity: u64) -> io::Result<Arc<dyn File>> {
        Ok(lock(&self.0).current.entry(path.to_owned()).or_default().clone())
    }

    fn read(&self, path: &str) -> io::Result<Option<Bytes>> {
        Ok(lock(&self.0).current.get(path).map(|file| lock(&file.0).current.clone().into()))
    }

    fn replace(&self, path: &str, content: &[u8]) -> io::Result<()> {
        let file = MemoryFile::holding(content.to_vec());
        let mut names = lock(&self.0);
        names.current.insert(path.to_owned(), file.clone());
        names.durable.insert(path.to_owned(), file);
        Ok(())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let names = lock(&self.0);
        Ok(names.current.keys().filter_map(|path| name_in(folder, path)).map(Into::into).collect())
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        lock(&self.0).current.remove(path);
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut names = lock(&self.0);
        let file = names.current.remove(from).ok_or(io::ErrorKind::NotFound)?;
        names.current.insert(to.to_owned(), file);
        Ok(())
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        let Names { current, durable } = &mut *lock(&self.0);
        durable.retain(|path, _| name_in(folder, path).is_none());
        let inside = current.iter().filter(|(path, _)| name_in(folder, path).is_some());
        durable.extend(inside.map(|(path, file)| (path.clone(), file.clone())));
        Ok(())
    }
}

impl MemoryFile {
    fn holding(bytes: Vec<u8>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Content { current: bytes.clone(), durable: bytes })))
    }
}

impl File for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(lock(&self.0).current.len() as u64)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let current = &mut lock(&self.0).current;
        let range = offset as usize..offset as usize + bytes.len();
        current.resize(current.len().max(range.end), 0);
        current[range].copy_from_slice(bytes);
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        lock(&self.0).current.truncate(size as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let Content { current, durable } = &mut *lock(&self.0);
        durable.clone_from(current);
        Ok(())
    }

    fn view(&self, range: Range<u64>) -> Bytes {
        Bytes::copy_from_slice(&lock(&self.0).current[range.start as usize..range.end as usize])
    }
}

fn name_in<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
    (parent == folder).then_some(name)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder of this lock panics")
}
