//! A value that follows the files that it was made from.

use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock, RwLockReadGuard, Weak};
use std::time::Duration;
use std::{fs, thread};

use crate::SecurityError;

const MAX_FILE_BYTES: u64 = 1 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(if cfg!(test) { 10 } else { 400 });

pub(crate) struct Live<T>(Arc<RwLock<T>>);

#[derive(Clone, PartialEq)]
pub(crate) struct File {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

type Parse<T> = fn(&[File]) -> Result<T, SecurityError>;

impl<T: Send + Sync + 'static> Live<T> {
    pub fn fixed(value: T) -> Self {
        Self(Arc::new(RwLock::new(value)))
    }

    /// Later, files that cannot be used are reported, and leave the value as it was.
    pub fn load(paths: &[&Path], parse: Parse<T>) -> Result<Self, SecurityError> {
        let files = paths.iter().map(|path| File::read(path)).collect::<Result<Vec<_>, _>>()?;
        let live = Self::fixed(parse(&files)?);
        let value = Arc::downgrade(&live.0);
        thread::Builder::new()
            .name("reloader".into())
            .spawn(move || follow(&value, files, parse))
            .map_err(|error| SecurityError(format!("cannot start a thread: {error}")))?;
        Ok(live)
    }

    pub fn get(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().expect("no holder of this lock panics")
    }
}

impl<T> Clone for Live<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Compares contents, since times and inodes mislead where secrets are mounted through links.
fn follow<T>(value: &Weak<RwLock<T>>, first: Vec<File>, parse: Parse<T>) {
    let paths = Vec::from_iter(first.iter().map(|file| file.path.clone()));
    let (mut handled, mut previous) = (Ok(first.clone()), Ok(first));
    loop {
        thread::sleep(LOOK_EVERY);
        let Some(value) = value.upgrade() else { return };
        let seen: Result<Vec<_>, _> =
            paths.iter().map(|path| File::read(path).map_err(|error| error.0)).collect();
        // A file that is still being written looks different the next time.
        if seen == previous && seen != handled {
            handled = seen.clone();
            match seen.clone().map_err(SecurityError).and_then(|files| parse(&files)) {
                Ok(new) => {
                    *value.write().expect("no holder of this lock panics") = new;
                    tracing::info!(file = %paths[0].display(), "reloaded");
                }
                Err(error) => tracing::warn!("{error}; the earlier version stays in use"),
            }
        }
        previous = seen;
    }
}

impl File {
    pub fn read(path: &Path) -> Result<Self, SecurityError> {
        let mut file = Self { path: path.to_owned(), bytes: Vec::new() };
        fs::File::open(path)
            .and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut file.bytes))
            .map_err(|error| SecurityError(format!("cannot read {}: {error}", path.display())))?;
        match file.bytes.len() as u64 {
            ..=MAX_FILE_BYTES => Ok(file),
            _ => Err(file.error("it is over 1 MiB; check that this is the right file")),
        }
    }

    pub fn text(&self) -> Result<&str, SecurityError> {
        let text = str::from_utf8(&self.bytes);
        let text = text.map_err(|_| self.error("it is not UTF-8 text; save it as UTF-8"))?;
        Ok(text.trim_start_matches('\u{feff}'))
    }

    pub fn error(&self, cause: impl Display) -> SecurityError {
        SecurityError(format!("{}: {cause}", self.path.display()))
    }

    pub fn error_in_line(&self, line: usize, cause: impl Display) -> SecurityError {
        SecurityError(format!("{}:{line}: {cause}", self.path.display()))
    }
}
