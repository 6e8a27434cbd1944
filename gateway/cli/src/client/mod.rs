//! The connection to a gateway, which may be remote, on a sign-in socket, on a data folder's socket, or in this process.
//! Every command queries through GraphQL.

mod freshness;
mod local_account;
mod routing;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use graphql_client::GraphQLQuery;
use gridscope_graphql::{Request, Variables};
use gridscope_schema::batch::Delivery;
use gridscope_server::data_folder::{DataFolder, OpenDataFolder};
use gridscope_server::socket;
use gridscope_service::Gateway;
use gridscope_service::maintenance::{Operation, StepCursor, StepOutcome};
use gridscope_store::Receipt;
use gridscope_transport::client::Url;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use self::freshness::Freshness;
use crate::queries;
use crate::queries::{Field, Paged, Response, unsigned};
use crate::remote::Remote;

/// How long to wait for another process to release a data folder, or to answer on the folder's socket.
const FOLDER_LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const FOLDER_LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);
const NOT_A_GATEWAY: &str = "the response does not come from a gridscope gateway";

enum Route {
    /// A data folder. The `Owner` is set once this process has opened the folder itself.
    Folder(DataFolder, Option<OpenDataFolder>),
    Url(Box<Remote>),
    /// The sign-in socket of `gridscope up` or of an agent.
    SignIn(PathBuf),
    /// A gateway in memory, with the caller's own jobs from the scheduler or from event logs. The text names that source.
    InMemory(Arc<Gateway>, String),
}

pub struct Client {
    route: Route,
    runtime: Handle,
    /// The freshness of the last successful response.
    freshness: Option<Freshness>,
    /// Whose jobs the last response covered, as the gateway describes the caller.
    caller: Option<String>,
    /// Whether the client says where its answers came from when it is dropped.
    notes_source: bool,
}

impl Drop for Client {
    fn drop(&mut self) {
        if self.notes_source && self.freshness.is_some() {
            self.note_source();
        }
    }
}

/// The data that a command needs. It decides where the command reads from if the options name no gateway.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// The caller's own jobs as they are now. The scheduler is a better source for these than a stopped gateway's
    /// store.
    CurrentJobs,
    /// The caller's current jobs, and the slots that explain why a job is idle.
    CurrentJobsAndSlots,
    /// Whatever a gateway has stored.
    StoredData,
}

/// The variables that select one page of a list.
pub struct PageRequest {
    pub first: i64,
    pub after: Option<String>,
}

/// The members of a GraphQL response beside its `data`.
#[derive(Deserialize)]
struct Envelope {
    #[serde(default)]
    errors: Vec<graphql_client::Error>,
    #[serde(default)]
    extensions: Extensions,
}

#[derive(Default, Deserialize)]
struct Extensions {
    caller: Option<String>,
    freshness: Option<Freshness>,
}

impl Client {
    fn new(route: Route) -> Client {
        Client { route, runtime: Handle::current(), freshness: None, caller: None, notes_source: false }
    }

    pub fn for_folder(folder: DataFolder) -> Client {
        Client::new(Route::Folder(folder, None))
    }

    /// Returns whether the client has only the caller's own jobs, read directly from the scheduler.
    pub fn reads_scheduler(&self) -> bool {
        matches!(self.route, Route::InMemory(..))
    }

    /// Returns whether another process served the last request.
    pub fn has_server(&self) -> bool {
        matches!(self.route, Route::Url(_) | Route::SignIn(_) | Route::Folder(_, None))
    }

    pub fn url(&self) -> Option<&Url> {
        if let Route::Url(remote) = &self.route { Some(&remote.url) } else { None }
    }

    /// Runs a query or a mutation. Fails with the gateway's first error, if there is any.
    pub fn query<Q: GraphQLQuery>(&mut self, variables: Q::Variables) -> anyhow::Result<Response<Q::ResponseData>> {
        let request = Q::build_query(variables);
        let query = queries::operation_text(request.query, request.operation_name);
        let data = self.execute(&query, serde_json::to_value(request.variables)?)?;
        Response::from_json(data).context(NOT_A_GATEWAY)
    }

    /// Sends a GraphQL request and returns the response's `data`.
    fn execute(&mut self, query: &str, variables: Value) -> anyhow::Result<Value> {
        let body = json!({ "query": query, "variables": variables });
        let mut response = self.call(
            "/graphql",
            || body.to_string().into(),
            async |gateway| {
                let request = Request::new(query).variables(Variables::from_json(variables.clone()));
                // Without a server nobody else is waiting, so a lagging index is first brought up to date.
                if !gateway.store().snapshot().await?.is_complete {
                    gateway.ingest.refresh().await?;
                }
                Ok(serde_json::to_value(
                    gridscope_graphql::execute(
                        gateway.clone(),
                        gridscope_auth::Identity::folder_owner(),
                        None,
                        request,
                    )
                    .await,
                )?)
            },
        )?;
        let data = response.get_mut("data").map(Value::take).unwrap_or_default();
        let envelope: Envelope = queries::decode(&response).context(NOT_A_GATEWAY)?;
        if let Some(error) = envelope.errors.first() {
            bail!("{}", error.message);
        }
        self.freshness = envelope.extensions.freshness;
        self.caller = envelope.extensions.caller;
        Ok(data)
    }

    /// Calls `visit` with each page of a list, for at most `limit` nodes in all. Returns the length of the whole list.
    pub fn for_each_page<Q: Paged>(
        &mut self,
        limit: Option<u64>,
        variables: impl Fn(PageRequest) -> Q::Variables,
        mut visit: impl FnMut(Field<Vec<Q::Node>>) -> anyhow::Result<()>,
    ) -> anyhow::Result<u64> {
        let mut remaining = limit.unwrap_or(u64::MAX);
        let mut after = None;
        loop {
            let first = remaining.min(Q::MAX_PAGE_SIZE) as i64;
            let response = self.query::<Q>(variables(PageRequest { first, after }))?;
            let page = Q::page(&response);
            remaining -= page.nodes.data.len() as u64;
            visit(page.nodes)?;
            if remaining == 0 || !page.has_next_page {
                return Ok(unsigned(page.total_count));
            }
            after = page.end_cursor;
        }
    }

    pub fn ingest(&mut self, delivery: Delivery) -> anyhow::Result<Receipt> {
        if let Route::Folder(_, Some(owner)) = &self.route {
            return Ok(self.runtime.block_on(owner.gateway.ingest.deliver(delivery))?);
        }
        let receipt = self.call(
            "/import",
            || delivery.to_bytes(),
            async |gateway| Ok(json!(gateway.ingest.deliver(delivery.clone()).await?)),
        )?;
        Ok(serde_json::from_value(receipt)?)
    }

    /// Runs one step of an operation on the whole store.
    pub fn run_operation_step(&mut self, operation: &Operation, cursor: StepCursor) -> anyhow::Result<StepOutcome> {
        let body = || serde_json::to_vec(&(operation, &cursor)).unwrap_or_default();
        let in_process = async |gateway: &Arc<Gateway>| {
            Ok(json!(gridscope_service::maintenance::run_step(gateway, operation.clone(), cursor.clone()).await?))
        };
        Ok(serde_json::from_value(self.call("/operate", body, in_process)?)?)
    }

    /// Waits until everything that was ingested is searchable.
    pub fn refresh(&mut self) -> anyhow::Result<()> {
        self.call("/refresh", Vec::new, async |gateway| Ok(json!(gateway.ingest.refresh().await?)))?;
        Ok(())
    }

    /// Posts `body` to a gateway in another process, or runs `in_process` on a gateway in this process.
    ///
    /// If no other process holds the data folder, this process opens the folder and keeps it open.
    fn call(
        &mut self,
        path: &str,
        body: impl Fn() -> Vec<u8>,
        in_process: impl AsyncFn(&Arc<Gateway>) -> anyhow::Result<Value>,
    ) -> anyhow::Result<Value> {
        let _runtime_guard = self.runtime.enter();
        let started = Instant::now();
        loop {
            let (folder, owner) = match &mut self.route {
                Route::InMemory(gateway, _) | Route::Folder(_, Some(OpenDataFolder { gateway, .. })) => {
                    return self.runtime.block_on(in_process(gateway));
                }
                Route::Url(remote) => return self.runtime.block_on(remote.post(body())),
                Route::SignIn(socket) => return self.runtime.block_on(local_account::post(socket, body())),
                Route::Folder(folder, owner) => (folder, owner),
            };
            // A failed connection is no error: the other process may be a short command that is just ending.
            if let Ok(stream) = folder.connect()
                && let Ok(response) = self.runtime.block_on(socket::post(stream, path, body()))
            {
                return response.map_err(|refusal| anyhow!(refusal.message));
            }
            *owner = folder.try_open("a command", Default::default())?;
            if owner.is_none() {
                anyhow::ensure!(
                    started.elapsed() < FOLDER_LOCK_TIMEOUT,
                    "{} is held by {}, which does not answer",
                    folder.0.display(),
                    folder.lock_holder()
                );
                std::thread::sleep(FOLDER_LOCK_POLL_INTERVAL);
            }
        }
    }
}
