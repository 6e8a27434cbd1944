//! Asks a gateway, wherever it is. Every command goes through GraphQL.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use gridscope_runtime::format;
use gridscope_schema::batch::Delivery;
use gridscope_server::operations::{Cursor, Operation, Outcome};
use gridscope_server::{Gateway, Request, Variables, http};
use gridscope_store::Receipt;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use crate::arguments::{Source, Target};
use crate::data_folder::{DEFAULT, DataFolder, Owner};
use crate::output::cell;
use crate::remote::Remote;
use crate::{output, own_jobs, socket};

/// How long to wait for a data folder to change hands.
const HANDOVER: Duration = Duration::from_secs(30);

enum Route {
    Folder(DataFolder, Option<Owner>),
    Url(Box<Remote>),
    /// A gateway of this command's own, in memory.
    Own(Arc<Gateway>),
}

pub struct Client {
    route: Route,
    runtime: Handle,
    /// Of the last answer.
    freshness: Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// The question is about the caller's own jobs now, so the schedd answers it better than a stopped gateway's data.
    CurrentJobs,
    /// Likewise, with the slots that explain idle jobs.
    CurrentJobsAndSlots,
    Records,
}

impl Client {
    fn new(route: Route) -> Client {
        Client { route, runtime: Handle::current(), freshness: Value::Null }
    }

    pub fn of_folder(folder: DataFolder) -> Client {
        Client::new(Route::Folder(folder, None))
    }

    /// For a command that changes a gateway. Its data folder is made if need be.
    pub fn for_admin(target: &Target) -> anyhow::Result<Client> {
        if let (None, Some(url)) = (&target.data, &target.url) {
            return Client::of_url(url, target);
        }
        let running = target.data.is_none().then(DataFolder::running_by_default).flatten();
        let folder = running.map_or_else(|| DataFolder::or_default(target.data.as_deref(), DEFAULT), Ok)?;
        folder.create()?;
        Ok(Client::of_folder(folder))
    }

    /// The gateway that was named, else one that the caller has running, else the schedd or the caller's data folder.
    pub fn for_reading(source: &Source, need: Need) -> anyhow::Result<Client> {
        let own_jobs =
            || own_jobs::gateway(source, need != Need::CurrentJobs).map(|gateway| Client::new(Route::Own(gateway)));
        match &source.target {
            _ if source.name.is_some() || source.pool.is_some() => return own_jobs(),
            Target { data: Some(path), .. } => {
                let folder = DataFolder(path.clone());
                return folder.check_has_store().map(|()| Client::of_folder(folder));
            }
            Target { url: Some(url), .. } => return Client::of_url(url, &source.target),
            Target { .. } => {}
        }
        let is_used = |folder: &DataFolder| {
            folder.has_store().unwrap_or(false) && (need == Need::Records || !own_jobs::has_tools())
        };
        if let Some(folder) =
            DataFolder::running_by_default().or_else(|| DataFolder::or_default(None, DEFAULT).ok().filter(is_used))
        {
            return Ok(Client::of_folder(folder));
        }
        if !own_jobs::has_tools() {
            bail!(
                "there is nothing to ask: no gateway is running, and neither condor_q nor squeue is on PATH. Give --data DIR or \
                 --url URL, or try `gridscope up --demo`"
            );
        }
        own_jobs()
    }

    /// As [`Client::for_reading`], for a command that cannot name a schedd.
    pub fn for_records(target: &Target) -> anyhow::Result<Client> {
        Client::for_reading(&Source { target: target.clone(), name: None, pool: None }, Need::Records)
    }

    fn of_url(url: &str, target: &Target) -> anyhow::Result<Client> {
        Ok(Client::new(Route::Url(Remote::new(url, target.pin)?.into())))
    }

    /// Whether the gateway has only the caller's own jobs, straight from the schedd.
    pub fn is_own(&self) -> bool {
        matches!(self.route, Route::Own(_))
    }

    /// Whether another process answered the last question.
    pub fn has_server(&self) -> bool {
        matches!(self.route, Route::Url(_) | Route::Folder(_, None))
    }

    pub fn url(&self) -> Option<&gridscope_transport::client::Url> {
        if let Route::Url(remote) = &self.route { Some(&remote.url) } else { None }
    }

    /// Returns the answer's `data`.
    pub fn query(&mut self, query: &str, variables: Value) -> anyhow::Result<Value> {
        let body = json!({ "query": query, "variables": variables });
        let mut answer = self.call(
            "/graphql",
            || body.to_string().into(),
            async |gateway| {
                let request = Request::new(query).variables(Variables::from_json(variables.clone()));
                // Without a server nobody else is waiting, so an index that lags is brought level first.
                if !gateway.store().snapshot().await?.is_complete {
                    gateway.refresh().await?;
                }
                Ok(serde_json::to_value(gateway.execute(http::local_admin(), None, request).await)?)
            },
        )?;
        if let Some(message) = answer["errors"][0]["message"].as_str() {
            bail!("{message}");
        }
        self.freshness = answer["extensions"]["freshness"].take();
        Ok(answer["data"].take())
    }

    /// Calls `visit` with each page of nodes, up to `limit` in all. The query takes `$first` and `$after`, and names
    /// its page `page`. Returns how many there are in all.
    pub fn pages(
        &mut self,
        query: &str,
        mut variables: Value,
        limit: Option<u64>,
        mut visit: impl FnMut(Vec<Value>) -> anyhow::Result<()>,
    ) -> anyhow::Result<u64> {
        let mut left = limit.unwrap_or(u64::MAX);
        let most = if query.contains("tasks(") { 500 } else { 4000 };
        loop {
            variables["first"] = left.min(most).into();
            let mut page = self.query(query, variables.clone())?["page"].take();
            let Value::Array(nodes) = page["nodes"].take() else { bail!("the gateway's answer has no list") };
            left -= nodes.len() as u64;
            visit(nodes)?;
            if left == 0 || page["pageInfo"]["hasNextPage"] != true {
                return Ok(page["totalCount"].as_u64().unwrap_or(0));
            }
            variables["after"] = page["pageInfo"]["endCursor"].take();
        }
    }

    pub fn ingest(&mut self, delivery: Delivery) -> anyhow::Result<Receipt> {
        if let Route::Folder(_, Some(owner)) = &self.route {
            return Ok(self.runtime.block_on(owner.gateway.ingest(delivery))?);
        }
        let receipt = self.call(
            "/import",
            || delivery.to_bytes(),
            async |gateway| Ok(json!(gateway.ingest(delivery.clone()).await?)),
        )?;
        Ok(serde_json::from_value(receipt)?)
    }

    /// Takes one step of an operation.
    pub fn operate(&mut self, operation: &Operation, cursor: Cursor) -> anyhow::Result<Outcome> {
        let body = || serde_json::to_vec(&(operation, &cursor)).unwrap_or_default();
        let here = async |gateway: &Arc<Gateway>| Ok(json!(gateway.operate(operation.clone(), cursor.clone()).await?));
        Ok(serde_json::from_value(self.call("/operate", body, here)?)?)
    }

    /// Returns once all that was ingested is searchable.
    pub fn refresh(&mut self) -> anyhow::Result<()> {
        self.call("/refresh", Vec::new, async |gateway| Ok(json!(gateway.refresh().await?))).map(drop)
    }

    /// Posts `body` to another process, or runs `here` on a gateway in this one.
    fn call(
        &mut self,
        path: &str,
        body: impl Fn() -> Vec<u8>,
        here: impl AsyncFn(&Arc<Gateway>) -> anyhow::Result<Value>,
    ) -> anyhow::Result<Value> {
        let _inside = self.runtime.enter();
        let began = Instant::now();
        loop {
            let (folder, owner) = match &mut self.route {
                Route::Own(gateway) | Route::Folder(_, Some(Owner { gateway, .. })) => {
                    return self.runtime.block_on(here(gateway));
                }
                Route::Url(remote) => return self.runtime.block_on(remote.ask(body())),
                Route::Folder(folder, owner) => (folder, owner),
            };
            // The other process may be a short command that is just ending.
            if let Ok(stream) = folder.connect()
                && let Ok(answer) = self.runtime.block_on(socket::post(stream, path, body()))
            {
                return answer;
            }
            *owner = folder.try_own("a command", Default::default())?;
            if owner.is_none() {
                anyhow::ensure!(
                    began.elapsed() < HANDOVER,
                    "{} is held by {}, which does not answer",
                    folder.0.display(),
                    folder.holder()
                );
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    }

    /// Returns whether `since`, which is `None` for all time, lies before the time at `key` in the freshness.
    fn note_before(&self, key: &str, since: Option<i64>, fate: &str) -> bool {
        let time = self.freshness[key].as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok());
        let reaches = time.is_some_and(|time| since < Some(time.as_second()));
        if reaches {
            output::note(format!(
                "note: jobs that ended before {} have expired{fate}",
                cell::time(&self.freshness[key])
            ));
        }
        reaches
    }

    /// For an answer about jobs from `since` on.
    pub fn note_expiry(&self, since: Option<i64>) {
        self.note_before("expiredBefore", since, ", and are not among these");
    }

    /// For totals from `since` on. `is_fine` if they go by task or machine.
    pub fn note_expired_usage(&self, since: Option<i64>, is_fine: bool) {
        if !self.note_before("usageExpiredBefore", since, " with their usage") && is_fine {
            self.note_before("expiredBefore", since, ", and their usage is no longer known by task or machine");
        }
    }

    /// Says on standard error why the last answer may be incomplete or old.
    pub fn note_freshness(&self, has_unfinished_jobs: bool) {
        self.freshness_notes(has_unfinished_jobs).into_iter().for_each(|note| output::note(format!("note: {note}")));
    }

    fn freshness_notes(&self, has_unfinished_jobs: bool) -> Vec<String> {
        let mut notes = Vec::new();
        if self.freshness["complete"] == false {
            let doing =
                if self.freshness["simulated"] == true { "still loading the demo" } else { "rebuilding its index" };
            notes.push(format!("the gateway is {doing}, so jobs may be missing"));
        }
        if let Some(count @ 1..) = self.freshness["damagedRecords"].as_u64() {
            let records = gridscope_runtime::format::counted(count, "stored record");
            notes.push(format!(
                "{records} cannot be read, so jobs may be missing; `gridscope check` names and clears them"
            ));
        }
        if self.freshness["simulated"] == true {
            notes.push("these jobs are simulated".into());
        }
        let (mut live, mut imported) = (Vec::new(), Vec::new());
        for source in cell::items(&self.freshness["sources"]) {
            let scheduler = if source["scheduler"] == "" {
                "an unnamed scheduler".into()
            } else {
                cell::text(&source["scheduler"])
            };
            let name = format!("{scheduler} ({})", cell::text(&source["origin"]));
            notes.extend(
                cell::items(&source["problems"]).iter().map(|problem| format!("{name}: {}", cell::text(problem))),
            );
            if self.is_own() && source["skipped"] != 0 {
                notes.push(format!(
                    "{} could not be read",
                    format::counted(source["skipped"].as_u64().unwrap_or(0), "ad")
                ));
            }
            match (source["stale"] == true, source["live"] == true, source["lagSeconds"].as_i64()) {
                (false, ..) => {}
                (_, true, Some(lag)) => live.push(format!(
                    "{name} was last read {} ago, so its unfinished jobs are stale",
                    format::duration(lag)
                )),
                (_, true, None) => live.push(format!("{name} has not been read in full yet")),
                (_, false, _) => {
                    imported.push(format!("{name} is known from recorded files, up to {}", cell::time(&source["asOf"])))
                }
            }
        }
        imported.retain(|_| has_unfinished_jobs);
        if imported.len() > 3 {
            imported = vec![format!(
                "{} schedulers are known from recorded files only, so their unfinished jobs are stale",
                imported.len()
            )];
        }
        [notes, live, imported].concat()
    }
}
