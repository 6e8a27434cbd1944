//! The data folder. One process locks it and opens the store; the others reach that one through a socket in it.

use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, bail};
use gridscope_agent::sources::watch::CHECKPOINT_FILES;
use gridscope_runtime::log::note;
use gridscope_service::Gateway;
use gridscope_store::query::{Filter, PageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{RecordTable, Store, migration};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::settings::SettingsFile;
use crate::store_choice::StoreChoice;
use crate::{http, store_choice};

/// The names of the default folders.
pub const DEFAULT: &str = "gridscope";
pub const DEMO: &str = "gridscope-demo";

const SOCKET: &str = "gateway.sock";
const STORE: &str = "store.sqlite";
/// The truth about the demo's jobs. A folder that has it holds no real ones.
const SIMULATION: &str = "simulation.json";
/// Tells that file from another program's of the same name.
const MADE_BY: &str = "gridscope up --demo";
/// The key of the record which says so within the store, and so goes with every copy.
pub const SIMULATED: &str = "simulation";
const SIMULATION_BYTES: u64 = 16 << 20;
/// How long requests in flight get to finish when a server stops.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq)]
pub struct DataFolder(pub PathBuf);

impl DataFolder {
    /// `given`, or else the folder `name` in the user's state folder.
    pub fn or_default(given: Option<&Path>, name: &str) -> anyhow::Result<DataFolder> {
        let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let default = || Some(state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join(name));
        given.map(Path::to_owned).or_else(default).map(DataFolder).context("there is no home folder: give --data DIR")
    }

    /// The default folder if a gateway is running on it. The demo's stands in only for someone who has no real data.
    pub fn running_by_default() -> Option<DataFolder> {
        let real = DataFolder::or_default(None, DEFAULT).ok()?;
        let folder = if real.has_store().unwrap_or(true) { real } else { DataFolder::or_default(None, DEMO).ok()? };
        folder.connect().is_ok().then_some(folder)
    }

    pub fn has_store(&self) -> io::Result<bool> {
        Ok(self.0.join(STORE).try_exists()? || self.0.join(store_choice::FILE).try_exists()?)
    }

    pub fn check_has_store(&self) -> anyhow::Result<()> {
        let name = self.0.display();
        let has_store = self.has_store().with_context(|| self.unusable())?;
        anyhow::ensure!(has_store, "{name} is not a gridscope data folder: `gridscope up` or `import` makes one");
        Ok(())
    }

    pub fn has_own_store(&self) -> bool {
        self.0.join(STORE).exists()
    }

    /// Moves the embedded store, which is closed, into a data folder of its own. Left in place, it could come into use
    /// again by accident, and with it every token that has been revoked since.
    pub fn retire_own_store(&self) -> anyhow::Result<PathBuf> {
        let place =
            DataFolder(self.0.join(format!("before-migration-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S"))));
        place.create()?;
        for name in [STORE, &format!("{STORE}-wal"), &format!("{STORE}-shm"), "index"] {
            if self.0.join(name).exists() {
                fs::rename(self.0.join(name), place.0.join(name)).with_context(|| place.unusable())?;
            }
        }
        Ok(place.0)
    }

    fn simulation(&self) -> Option<Value> {
        let file = File::open(self.0.join(SIMULATION)).ok()?;
        let truth: Value = serde_json::from_reader(io::BufReader::new(file.take(SIMULATION_BYTES))).ok()?;
        (truth["madeBy"] == MADE_BY).then_some(truth)
    }

    pub fn is_simulated(&self) -> bool {
        self.simulation().is_some()
    }

    /// Makes the folder if need be, for its owner alone.
    pub fn create(&self) -> anyhow::Result<()> {
        let create = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            // A folder that holds other things is left as it is. Each file of ours is private anyway.
            if self.0.read_dir()?.all(|entry| entry.is_ok_and(|entry| entry.file_name() == "gridscope.toml")) {
                fs::set_permissions(&self.0, fs::Permissions::from_mode(0o700))?;
            }
            io::Result::Ok(())
        };
        create().with_context(|| format!("cannot use {} as a data folder", self.0.display()))
    }

    /// A socket's path may be only about 100 bytes long, so a longer one goes through the folder's descriptor.
    fn with_socket<T>(&self, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let path = self.0.join(SOCKET);
        if path.as_os_str().len() < 100 {
            return act(&path);
        }
        let folder = File::open(&self.0)?;
        act(Path::new(&format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd())))
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        self.with_socket(|path| UnixStream::connect(path))
    }

    /// What the process that holds the folder says of itself.
    pub fn holder(&self) -> String {
        fs::read_to_string(self.0.join("lock")).unwrap_or_default()
    }

    /// Returns `None` if another process has the folder.
    pub fn try_lock(&self, purpose: &str) -> anyhow::Result<Option<File>> {
        let is_foreign =
            |file| self.0.join(file).metadata().is_ok_and(|it| it.uid() != rustix::process::geteuid().as_raw());
        if is_foreign(STORE) || is_foreign(store_choice::FILE) {
            bail!(
                "{} belongs to another account: run this as that account, or use --url with a token",
                self.0.display()
            );
        }
        let lock = File::options().create(true).write(true).truncate(false).open(self.0.join("lock"));
        let mut lock = lock.with_context(|| self.unusable())?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            other => other.with_context(|| self.unusable())?,
        }
        // On a full disk, others are only left without the holder's name.
        _ = lock.set_len(0).and_then(|()| write!(lock, "{purpose} (process {})", std::process::id()));
        Ok(Some(lock))
    }

    fn unusable(&self) -> String {
        format!("cannot use the data folder {}", self.0.display())
    }

    fn open_store(
        &self,
        Opening { store: chosen, settings, new_simulation }: Opening,
    ) -> anyhow::Result<Arc<dyn Store>> {
        let choice = chosen.cloned().map_or_else(|| StoreChoice::of(&self.0), Ok)?;
        let is_embedded = matches!(choice, StoreChoice::Embedded);
        let choice = match settings {
            None if !is_embedded => choice.with(SettingsFile::default().load(Some(&self.0))?.store.as_ref()),
            given => choice.with(given),
        };
        if is_embedded && !self.has_own_store() && self.0.join(store_choice::FILE).exists() {
            note("warning: this begins an empty store. `gridscope migrate --from URL` copies the cluster's instead");
        }
        if is_embedded && !self.has_own_store() {
            // They say what a store that is gone has been given.
            CHECKPOINT_FILES.iter().for_each(|name| _ = fs::remove_file(self.0.join(name)));
        }
        if new_simulation.is_some() {
            choice.check_fit_for_simulation()?;
            self.clear_for_simulation()?;
        }
        let (store, runtime) = (choice.open(&self.0)?, Handle::current());
        if runtime.block_on(migration::is_unfinished(&*store))? {
            bail!("{choice} holds an unfinished copy: run the same `gridscope migrate` again");
        }
        if let Some(truth) = new_simulation {
            let all =
                runtime.block_on(store.page(&Scope::everything(), PageRequest::first(Filter::EVERYTHING, &[], 0)))?;
            anyhow::ensure!(
                all.total == 0,
                "{choice} holds real jobs, or an earlier demo's: give the demo another prefix"
            );
            let mut truth = truth.clone();
            truth["madeBy"] = MADE_BY.into();
            fs::write(self.0.join(SIMULATION), format!("{truth:#}\n")).with_context(|| self.unusable())?;
            let record = json!({ "format": 1, "guide": truth["guide"] });
            runtime.block_on(store.put(RecordTable::Gateway, SIMULATED, Some(record.to_string())))?;
        }
        if !is_embedded && self.has_own_store() && !self.0.join(store_choice::FILE).exists() {
            note(format!(
                "warning: the jobs and tokens in {} are not used from now on. `--store embedded` goes back to them, and \
                 `gridscope migrate --to` copies them while the cluster is empty",
                self.0.join(STORE).display()
            ));
        }
        choice.remember(&self.0).map(|()| store)
    }

    /// Opens the store and its socket, or returns `None` if another process has them.
    pub fn try_own(&self, purpose: &str, opening: Opening) -> anyhow::Result<Option<Owner>> {
        let Some(lock) = self.try_lock(purpose)? else { return Ok(None) };
        let store = self.open_store(opening)?;
        let simulation = Handle::current().block_on(store.get(RecordTable::Gateway, SIMULATED))?;
        let guide =
            |record: String| json!({ "guide": serde_json::from_str::<Value>(&record).unwrap_or_default()["guide"] });
        let options =
            gridscope_service::GatewayOptions { data_folder: Some(self.0.clone()), simulation: simulation.map(guide) };
        let gateway = Handle::current().block_on(Gateway::open(store, options));
        _ = fs::remove_file(self.0.join(SOCKET));
        let listener =
            self.with_socket(|path| tokio::net::UnixListener::bind(path)).with_context(|| self.unusable())?;
        let serving = axum::serve(listener, http::local(gateway.clone()));
        let socket =
            Server::start(|stop| async move { _ = serving.with_graceful_shutdown(stop.cancelled_owned()).await });
        Ok(Some(Owner { _socket: socket, gateway, _lock: lock }))
    }

    /// Removes an earlier simulation's store, and never any other.
    fn clear_for_simulation(&self) -> anyhow::Result<()> {
        let name = self.0.display();
        if !self.is_simulated() {
            anyhow::ensure!(
                !self.0.join(STORE).try_exists()?,
                "{name} holds real jobs or tokens: give another --data folder for the demo"
            );
            anyhow::ensure!(
                self.0.join(SIMULATION).symlink_metadata().is_err(),
                "{name} holds a {SIMULATION} that is not the demo's: give another --data folder for the demo"
            );
        }
        for file in [format!("{STORE}-wal"), format!("{STORE}-shm"), STORE.into()].map(|file| self.0.join(file)) {
            file.exists()
                .then(|| fs::remove_file(file))
                .transpose()
                .with_context(|| format!("cannot begin the demo in {name}"))?;
        }
        Ok(())
    }
}

/// What a gateway may be told about its store. A command takes the one that the folder stands for.
#[derive(Clone, Copy, Default)]
pub struct Opening<'a> {
    pub store: Option<&'a StoreChoice>,
    pub settings: Option<&'a gridscope_store_opensearch::Settings>,
    /// The truth about it. The store is then an empty one for that.
    pub new_simulation: Option<&'a Value>,
}

/// The fields go in this order: the socket closes, then the store, and only then the lock.
pub struct Owner {
    _socket: Server,
    pub gateway: Arc<Gateway>,
    _lock: File,
}

/// An HTTP server that stops when it is dropped.
pub struct Server {
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Server {
    pub fn start<F: Future<Output = ()> + Send + 'static>(serve: impl FnOnce(CancellationToken) -> F) -> Server {
        let stop = CancellationToken::new();
        Server { task: tokio::spawn(serve(stop.clone())), stop }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.cancel();
        _ = Handle::current().block_on(async { tokio::time::timeout(GRACE, &mut self.task).await });
        self.task.abort();
    }
}
