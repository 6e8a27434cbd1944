//! Opens a data folder: takes its lock, opens its store, and serves its socket.

use std::fs;
use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use gridscope_agent::sources::watch::CHECKPOINT_FILES;
use gridscope_runtime::log::note;
use gridscope_runtime::settings;
use gridscope_schema::applications::ApplicationTable;
use gridscope_service::{Gateway, GatewayOptions};
use gridscope_store::{Store, migration};
use serde_json::Value;
use tokio::net::UnixListener;
use tokio::runtime::Handle;

use super::{APPLICATIONS_FILE, DATABASE_FILE, DataFolder, SOCKET_FILE, rebuild_progress, simulation};
use crate::routes;
use crate::server_task::ServerTask;
use crate::settings::SettingsFile;
use crate::store_location::StoreLocation;

/// A gateway's options for opening its store. Other commands use the default, which opens the folder's current store.
#[derive(Clone, Copy, Default)]
pub struct OpenOptions<'a> {
    /// The store that `--store` names.
    pub store: Option<&'a StoreLocation>,
    /// The `[store]` table of the settings file.
    pub cluster_settings: Option<&'a gridscope_store_opensearch::Settings>,
    /// The ground truth of a new demo. The demo gets an empty store.
    pub new_simulation: Option<&'a Value>,
}

/// A data folder that this process has locked and opened.
///
/// The order of the fields matters when they are dropped: first the socket closes, then the store, and then the lock.
pub struct OpenDataFolder {
    _socket_server: ServerTask,
    _rebuild_progress: ServerTask,
    pub gateway: Arc<Gateway>,
    _lock: File,
}

impl DataFolder {
    /// Locks the folder, opens its store and serves its socket. Returns `None` if another process holds the lock.
    pub fn try_open(&self, purpose: &str, options: OpenOptions) -> anyhow::Result<Option<OpenDataFolder>> {
        let Some(lock) = self.try_lock(purpose)? else { return Ok(None) };
        let runtime = Handle::current();
        let applications = self.load_applications()?;
        let store = self.open_store(options)?;
        let simulation = runtime.block_on(simulation::read_description(&*store))?;
        let gateway_options = GatewayOptions { data_folder: Some(self.0.clone()), simulation, applications };
        let progress = rebuild_progress::show(store.clone());
        let progress = ServerTask::spawn(|stop| async move { _ = stop.run_until_cancelled(progress).await });
        let gateway = runtime.block_on(Gateway::open(store, gateway_options));
        let socket_server = self.serve_socket(gateway.clone())?;
        Ok(Some(OpenDataFolder { _socket_server: socket_server, _rebuild_progress: progress, gateway, _lock: lock }))
    }

    fn load_applications(&self) -> anyhow::Result<ApplicationTable> {
        let path = self.file(APPLICATIONS_FILE);
        if !path.exists() {
            return Ok(ApplicationTable::default());
        }
        ApplicationTable::new(settings::load(&path)?).map_err(|problem| anyhow!("{}: {problem}", path.display()))
    }

    fn serve_socket(&self, gateway: Arc<Gateway>) -> anyhow::Result<ServerTask> {
        _ = fs::remove_file(self.file(SOCKET_FILE));
        let listener = self.with_socket_path(|path| UnixListener::bind(path));
        let listener = listener.with_context(|| self.unusable_message())?;
        let server = axum::serve(listener, routes::for_folder_owner(gateway));
        Ok(ServerTask::spawn(|stop| async move { _ = server.with_graceful_shutdown(stop.cancelled_owned()).await }))
    }

    /// Returns the location of the store to open. A cluster's settings come from the options, or else from the folder's
    /// settings file, or else from the last time that the store was opened.
    fn store_location(&self, options: OpenOptions) -> anyhow::Result<StoreLocation> {
        let mut location = match options.store {
            Some(location) => location.clone(),
            None => StoreLocation::read(&self.0)?,
        };
        if let Some(settings) = options.cluster_settings {
            location.set_cluster_settings(settings);
        } else if matches!(location, StoreLocation::Cluster { .. })
            && let Some(settings) = SettingsFile::default().load(Some(&self.0))?.store
        {
            location.set_cluster_settings(&settings);
        }
        Ok(location)
    }

    fn open_store(&self, options: OpenOptions) -> anyhow::Result<Arc<dyn Store>> {
        let location = self.store_location(options)?;
        let is_embedded = matches!(location, StoreLocation::Embedded);
        if is_embedded && !self.has_embedded_store() {
            self.prepare_for_empty_store();
        }
        if options.new_simulation.is_some() {
            location.check_allows_simulation()?;
            self.remove_old_simulation()?;
        }
        let store = location.open(&self.0)?;
        if Handle::current().block_on(migration::is_unfinished(&*store))? {
            bail!("{location} holds an unfinished copy: run the same `gridscope migrate` again");
        }
        if let Some(truth) = options.new_simulation {
            self.mark_as_simulated(&*store, &location, truth)?;
        }
        if !is_embedded && self.has_embedded_store() && !self.names_cluster() {
            note(format!(
                "warning: the jobs and tokens in {} are not used from now on. `--store embedded` goes back to them, and \
                 `gridscope migrate --to` copies them while the cluster is empty",
                self.file(DATABASE_FILE).display()
            ));
        }
        location.save(&self.0)?;
        Ok(store)
    }

    /// Warns if a new embedded store replaces a cluster. Deletes the local agent's checkpoints, because they record
    /// what another store has received.
    fn prepare_for_empty_store(&self) {
        if self.names_cluster() {
            note("warning: this begins an empty store. `gridscope migrate --from URL` copies the cluster's instead");
        }
        for name in CHECKPOINT_FILES {
            _ = fs::remove_file(self.file(name));
        }
    }
}
