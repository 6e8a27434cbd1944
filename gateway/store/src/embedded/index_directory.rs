//! The index's folder, as tantivy sees it.
//!
//! Tantivy keeps a list of the files that it may delete, and writes the whole list to disk before it creates each file.
//! With a commit every second, that is more than it writes for the rows. All files in the folder are tantivy's, so the
//! folder's own listing stands in for that list.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tantivy::directory::error::{DeleteError, LockError, OpenReadError, OpenWriteError};
use tantivy::directory::{DirectoryLock, FileHandle, Lock, MmapDirectory, WatchCallback, WatchHandle, WritePtr};
use tantivy::{Directory, TantivyError};

use crate::error::Result;

const MANAGED_FILES: &str = ".managed.json";

#[derive(Clone, Debug)]
pub struct IndexDirectory {
    folder: PathBuf,
    inner: MmapDirectory,
}

impl IndexDirectory {
    pub fn open(folder: &Path) -> Result<IndexDirectory> {
        Ok(IndexDirectory { folder: folder.into(), inner: MmapDirectory::open(folder).map_err(TantivyError::from)? })
    }

    /// Returns the names of the files as a JSON array. The names of lock files start with a dot.
    fn list_files(&self) -> io::Result<Vec<u8>> {
        let mut names = Vec::new();
        for entry in self.folder.read_dir()? {
            names.extend(entry?.file_name().into_string().ok().filter(|name| !name.starts_with('.')));
        }
        Ok(serde_json::to_vec(&names)?)
    }
}

impl Directory for IndexDirectory {
    fn atomic_read(&self, path: &Path) -> std::result::Result<Vec<u8>, OpenReadError> {
        if path == Path::new(MANAGED_FILES) {
            return self.list_files().map_err(|error| OpenReadError::wrap_io_error(error, self.folder.clone()));
        }
        self.inner.atomic_read(path)
    }

    fn atomic_write(&self, path: &Path, data: &[u8]) -> io::Result<()> {
        if path == Path::new(MANAGED_FILES) { Ok(()) } else { self.inner.atomic_write(path, data) }
    }

    fn get_file_handle(&self, path: &Path) -> std::result::Result<Arc<dyn FileHandle>, OpenReadError> {
        self.inner.get_file_handle(path)
    }

    fn delete(&self, path: &Path) -> std::result::Result<(), DeleteError> {
        self.inner.delete(path)
    }

    fn exists(&self, path: &Path) -> std::result::Result<bool, OpenReadError> {
        self.inner.exists(path)
    }

    fn open_write(&self, path: &Path) -> std::result::Result<WritePtr, OpenWriteError> {
        self.inner.open_write(path)
    }

    fn sync_directory(&self) -> io::Result<()> {
        self.inner.sync_directory()
    }

    fn acquire_lock(&self, lock: &Lock) -> std::result::Result<DirectoryLock, LockError> {
        self.inner.acquire_lock(lock)
    }

    fn watch(&self, callback: WatchCallback) -> tantivy::Result<WatchHandle> {
        self.inner.watch(callback)
    }
}
