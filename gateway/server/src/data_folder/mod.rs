//! The data folder. One process locks the folder and opens its store. Other processes reach that process through a
//! socket in the folder.

mod open;
mod rebuild_progress;
mod simulation;

use std::fs::{File, TryLockError};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, bail, ensure};
use gridscope_runtime::text;

pub use self::open::{OpenDataFolder, OpenOptions};
pub use self::simulation::SIMULATION_KEY;
use crate::{settings, store_location};

/// The name of the default data folder, within the user's state folder.
pub const DEFAULT_NAME: &str = "gridscope";
/// The name of the demo's default data folder.
pub(crate) const DEMO_NAME: &str = "gridscope-demo";

pub const APPLICATIONS_FILE: &str = "applications.toml";
const LOCK_FILE: &str = "lock";
const SOCKET_FILE: &str = "gateway.sock";
// The files of the embedded store.
const DATABASE_FILE: &str = "store.sqlite";
const DATABASE_WAL_FILE: &str = "store.sqlite-wal";
const DATABASE_SHM_FILE: &str = "store.sqlite-shm";
const INDEX_FOLDER: &str = "index";

/// A socket's path can be only about this long.
const SOCKET_PATH_LIMIT_BYTES: usize = 100;
const OWNER_ONLY_MODE: u32 = 0o700;

/// The path of a data folder, which need not exist yet.
#[derive(Clone, PartialEq, Eq)]
pub struct DataFolder(pub PathBuf);

impl DataFolder {
    /// Returns the folder `given`, or else the folder `default_name` in the user's state folder.
    pub fn given_or_default(given: Option<&Path>, default_name: &str) -> anyhow::Result<DataFolder> {
        if let Some(path) = given {
            return Ok(DataFolder(path.to_owned()));
        }
        let state_folder = user_state_folder().context("there is no home folder: give --data DIR")?;
        Ok(DataFolder(state_folder.join(default_name)))
    }

    /// Returns the default folder if a gateway is running on it. For a user who has no real data, the demo's folder is
    /// the default.
    pub fn default_if_running() -> Option<DataFolder> {
        let mut folder = DataFolder::given_or_default(None, DEFAULT_NAME).ok()?;
        if !folder.has_store().unwrap_or(true) {
            folder = DataFolder::given_or_default(None, DEMO_NAME).ok()?;
        }
        folder.connect().is_ok().then_some(folder)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    fn unusable_message(&self) -> String {
        format!("cannot use the data folder {}", self.0.display())
    }

    /// Whether the folder has an embedded store, or names a cluster.
    pub fn has_store(&self) -> io::Result<bool> {
        Ok(self.file(DATABASE_FILE).try_exists()? || self.file(store_location::FILE_NAME).try_exists()?)
    }

    pub fn check_has_store(&self) -> anyhow::Result<()> {
        let has_store = self.has_store().with_context(|| self.unusable_message())?;
        let path = self.0.display();
        ensure!(has_store, "{path} is not a gridscope data folder: `gridscope up` or `import` makes one");
        Ok(())
    }

    /// Whether the folder has an embedded store, in use or not.
    pub fn has_embedded_store(&self) -> bool {
        self.file(DATABASE_FILE).exists()
    }

    fn names_cluster(&self) -> bool {
        self.file(store_location::FILE_NAME).exists()
    }

    /// Moves the embedded store, which must be closed, into a new data folder, and returns that folder's path. If the
    /// store stayed, it could come into use again by accident, and with it every token that has been revoked since.
    pub fn archive_embedded_store(&self) -> anyhow::Result<PathBuf> {
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S");
        let archive = DataFolder(self.file(&format!("before-migration-{time}")));
        archive.create()?;
        for name in [DATABASE_FILE, DATABASE_WAL_FILE, DATABASE_SHM_FILE, INDEX_FOLDER] {
            if self.file(name).exists() {
                fs::rename(self.file(name), archive.file(name)).with_context(|| archive.unusable_message())?;
            }
        }
        Ok(archive.0)
    }

    /// Creates the folder if it does not exist, with access for its owner only.
    pub fn create(&self) -> anyhow::Result<()> {
        create_private_folder(&self.0).with_context(|| format!("cannot use {} as a data folder", self.0.display()))
    }

    /// Calls `operation` with a path of the socket. If the real path is too long for a socket, the path goes through a
    /// file descriptor of the folder.
    fn with_socket_path<T>(&self, operation: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let path = self.file(SOCKET_FILE);
        if path.as_os_str().len() < SOCKET_PATH_LIMIT_BYTES {
            return operation(&path);
        }
        let folder = File::open(&self.0)?;
        operation(Path::new(&format!("/proc/self/fd/{}/{SOCKET_FILE}", folder.as_raw_fd())))
    }

    /// Connects to the process that has the folder open.
    pub fn connect(&self) -> io::Result<UnixStream> {
        self.with_socket_path(|path| UnixStream::connect(path))
    }

    /// Returns the description that the last process to lock the folder gave of itself.
    pub fn lock_holder(&self) -> String {
        text::read_file(self.file(LOCK_FILE)).unwrap_or_default()
    }

    /// Locks the folder until the returned file is closed. Returns `None` if another process holds the lock. `purpose`
    /// describes this process to others, such as "a gateway".
    pub fn try_lock(&self, purpose: &str) -> anyhow::Result<Option<File>> {
        let own_uid = rustix::process::geteuid().as_raw();
        let has_other_owner = |name| self.file(name).metadata().is_ok_and(|metadata| metadata.uid() != own_uid);
        if has_other_owner(DATABASE_FILE) || has_other_owner(store_location::FILE_NAME) {
            let path = self.0.display();
            bail!("{path} belongs to another account: run this as that account, or use --url with a token");
        }
        let lock = File::options().create(true).write(true).truncate(false).open(self.file(LOCK_FILE));
        let mut lock = lock.with_context(|| self.unusable_message())?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            result => result.with_context(|| self.unusable_message())?,
        }
        // If this fails, as on a full disk, other processes only lack the description of the lock's holder.
        _ = lock.set_len(0).and_then(|()| write!(lock, "{purpose} (process {})", std::process::id()));
        Ok(Some(lock))
    }
}

fn user_state_folder() -> Option<PathBuf> {
    match env::var_os("XDG_STATE_HOME").map(PathBuf::from) {
        Some(path) if path.is_absolute() => Some(path),
        _ => Some(env::home_dir()?.join(".local/state")),
    }
}

fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(OWNER_ONLY_MODE).create(path)?;
    // An existing folder with other content keeps its permissions. Each file that gridscope writes is private anyway.
    let is_unused = path.read_dir()?.all(|entry| entry.is_ok_and(|entry| entry.file_name() == settings::FILE_NAME));
    if is_unused {
        fs::set_permissions(path, fs::Permissions::from_mode(OWNER_ONLY_MODE))?;
    }
    Ok(())
}
