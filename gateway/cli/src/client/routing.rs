//! Chooses where a command reads from, and says so.

use anyhow::bail;
use gridscope_server::data_folder::{DEFAULT_NAME, DataFolder};
use gridscope_transport::client_file::Endpoint;
use gridscope_transport::credentials;
use tokio::runtime::Handle;

use super::{Client, Need, Route, local_account};
use crate::options::{JobSource, Target};
use crate::output::cell;
use crate::remote::Remote;
use crate::{output, own_jobs};

fn to_url(endpoint: Endpoint) -> anyhow::Result<Route> {
    Ok(Route::Url(Remote::new(endpoint)?.into()))
}

/// Returns the route that `--data` or `--url` names.
fn named_route(target: &Target) -> anyhow::Result<Option<Route>> {
    if let Some(path) = &target.data {
        let folder = DataFolder(path.clone());
        folder.check_has_store()?;
        return Ok(Some(Route::Folder(folder, None)));
    }
    match &target.url {
        Some(url) => target.trust.endpoint(Some(url))?.map(to_url).transpose(),
        None => Ok(None),
    }
}

/// Returns the route to a gateway that is running: the caller's own, or this host's.
///
/// A credential that the caller has named in the environment wins over the sign-in socket, as it may give more roles.
fn running_gateway(target: &Target) -> anyhow::Result<Option<Route>> {
    if let Some(folder) = DataFolder::default_if_running() {
        return Ok(Some(Route::Folder(folder, None)));
    }
    let endpoint = target.trust.endpoint(None)?;
    let prefers_endpoint = endpoint.is_some() && credentials::is_token_in_environment();
    if !prefers_endpoint && let Some(socket) = Handle::current().block_on(local_account::find_socket()) {
        return Ok(Some(Route::SignIn(socket)));
    }
    let Some(endpoint) = endpoint else { return Ok(None) };
    let has_credential = !credentials::discover_for_person(endpoint.url.scheme() == "https")?.is_empty();
    if has_credential || !own_jobs::has_scheduler_tools() { to_url(endpoint).map(Some) } else { Ok(None) }
}

/// Returns the route to a gateway or to its stored data, or `None` if the caller's own jobs are to be read directly.
fn gateway_route(source: &JobSource, need: Need) -> anyhow::Result<Option<Route>> {
    if source.direct || source.names_schedd_or_pool() {
        return Ok(None);
    }
    if let Some(route) = named_route(&source.target)? {
        return Ok(Some(route));
    }
    if let Some(route) = running_gateway(&source.target)? {
        return Ok(Some(route));
    }
    let folder =
        DataFolder::given_or_default(None, DEFAULT_NAME).ok().filter(|folder| folder.has_store().unwrap_or(false));
    let prefers_folder = need == Need::StoredData || !own_jobs::has_scheduler_tools();
    Ok(folder.filter(|_| prefers_folder).map(|folder| Route::Folder(folder, None)))
}

impl Client {
    fn noting_source(route: Route) -> Client {
        let mut client = Client::new(route);
        client.notes_source = true;
        client
    }

    /// Returns a client for an empty store in memory, into which the caller loads the files that `source` names.
    pub fn for_files(source: String) -> anyhow::Result<Client> {
        Ok(Client::noting_source(Route::InMemory(own_jobs::empty_gateway()?, source)))
    }

    /// Returns a client for a command that changes a gateway. Creates the data folder if it does not exist.
    pub fn for_admin(target: &Target) -> anyhow::Result<Client> {
        if target.data.is_some() {
            return Client::for_new_folder(target);
        }
        if let Some(route) = named_route(target)? {
            return Ok(Client::new(route));
        }
        if let Some(folder) = DataFolder::default_if_running() {
            return Ok(Client::for_folder(folder));
        }
        if let Some(endpoint) = target.trust.endpoint(None)? {
            return Ok(Client::new(to_url(endpoint)?));
        }
        // Someone without a store of their own means this host's gateway, which says that they are no admin.
        if !DataFolder::given_or_default(None, DEFAULT_NAME)?.has_store().unwrap_or(false)
            && let Some(socket) = Handle::current().block_on(local_account::find_socket())
        {
            return Ok(Client::new(Route::SignIn(socket)));
        }
        Client::for_new_folder(target)
    }

    fn for_new_folder(target: &Target) -> anyhow::Result<Client> {
        let folder = DataFolder::given_or_default(target.data.as_deref(), DEFAULT_NAME)?;
        folder.create()?;
        Ok(Client::for_folder(folder))
    }

    /// Returns a client for a command that reads jobs.
    ///
    /// It uses the source that the options name, or else a running gateway. Failing both, `need` decides between the
    /// scheduler and the default data folder.
    pub fn for_jobs(source: &JobSource, need: Need) -> anyhow::Result<Client> {
        if let Some(route) = gateway_route(source, need)? {
            return Ok(Client::noting_source(route));
        }
        if !source.names_schedd_or_pool() && !own_jobs::has_scheduler_tools() {
            bail!(
                "there is no source of jobs: no gateway is running, and neither condor_q nor squeue is on PATH. Give --data DIR or \
                 --url URL, or try `gridscope up --demo`"
            );
        }
        let (gateway, description) = own_jobs::load_gateway(source, need != Need::CurrentJobs)?;
        Ok(Client::noting_source(Route::InMemory(gateway, description)))
    }

    /// Like [`Client::for_jobs`], for a command that has no options to name a schedd.
    pub fn for_stored_data(target: &Target) -> anyhow::Result<Client> {
        Client::for_jobs(&target.into(), Need::StoredData)
    }

    /// Returns a client for a gateway or its data folder, or `None` if there is neither.
    pub fn for_gateway(target: &Target) -> anyhow::Result<Option<Client>> {
        Ok(gateway_route(&target.into(), Need::StoredData)?.map(Client::noting_source))
    }

    /// Turns off the note on where the answers came from, for a command that says so itself or asks again and again.
    pub fn without_source_note(mut self) -> Client {
        self.notes_source = false;
        self
    }

    /// Says where the last answer came from, and whose jobs it covers.
    pub fn describe_source(&self) -> String {
        let as_caller = self.caller.as_ref().map(|caller| format!(", as {}", cell::safe(caller))).unwrap_or_default();
        match &self.route {
            Route::Folder(folder, None) => format!("the gateway on {}", folder.0.display()),
            Route::Folder(folder, Some(_)) => {
                format!("the data folder {}, where no gateway is running", folder.0.display())
            }
            Route::Url(remote) => format!("the gateway at {}{as_caller}", remote.url.as_str().trim_end_matches('/')),
            Route::SignIn(_) => format!("this host's gateway{as_caller}"),
            Route::InMemory(_, description) => description.clone(),
        }
    }

    pub(super) fn note_source(&self) {
        output::note(format!("source: {}", self.describe_source()));
    }
}
