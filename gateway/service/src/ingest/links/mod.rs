//! Joins the jobs in different documents that tried the same work: the runs of a rescued DAG, a workflow tool's retries,
//! and the resubmissions that `gridscope why --script` has marked.
//!
//! No single record shows such a relation, so the gateway looks at the jobs of each [chain](gridscope_schema::field::chain)
//! together, and gives each job a [`Link`](gridscope_schema::facts::Link). Links are computed from the jobs' other facts
//! alone. A pass can therefore be repeated at any time, and corrects the links after a withdrawal or a rename.

mod lineage;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gridscope_schema::batch::{Batch, Delivery};
use gridscope_schema::document::JobId;
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Filter, PageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, RowScan, Store, group_type};
use tokio::sync::Mutex;

use self::lineage::Try;

const CHAIN_BATCH_SIZE: usize = 500;
const PAGE_SIZE: usize = 2000;

group_type! {
    struct ChainKey<'a> {
        by { chain: Option<i64> = Chain }
    }
}

group_type! {
    struct ChainInTask<'a> {
        by { chain: Option<i64> = Chain, task_id: &'a str = TaskId, state: &'a str = State }
        metrics { linked: u64 = Count(IsLinked), updated: Option<i64> = Max(Updated) }
    }
}

group_type! {
    struct TaskActivity<'a> {
        by { task_id: &'a str = TaskId, state: &'a str = State }
        metrics { updated: Option<i64> = Max(Updated) }
    }
}

/// A summary of a chain's rows, which changes whenever the chain's links may have to change.
#[derive(Default, PartialEq)]
struct ChainSummary {
    task_ids: BTreeSet<String>,
    rows: u64,
    linked_rows: u64,
    /// The state, the number and the latest change of each group of rows.
    groups: Vec<(String, u64, Option<i64>)>,
}

#[derive(Default)]
struct Progress {
    /// The index generation that the last pass saw.
    generation: Option<u64>,
    summaries: HashMap<i64, ChainSummary>,
}

#[derive(Default)]
pub(crate) struct Linker {
    progress: Mutex<Progress>,
}

impl Linker {
    /// Brings the links of all searchable jobs up to date. Returns whether any link has changed.
    pub async fn update(&self, store: &dyn Store) -> Result<bool> {
        let mut progress = self.progress.lock().await;
        let snapshot = store.snapshot().await?;
        if !snapshot.is_complete || progress.generation == Some(snapshot.generation) {
            return Ok(false);
        }
        let dag_chains = chains_to_link(store, Filter::in_table(Table::Managers)).await?;
        let job_chains = chains_to_link(store, Filter::in_table(Table::Managers).negated()).await?;

        let mut has_changed = false;
        let mut summaries = HashMap::new();
        for (chains, are_dags) in [(dag_chains, true), (job_chains, false)] {
            for batch in chains.chunks(CHAIN_BATCH_SIZE) {
                let batch = summarise(store, batch, are_dags).await?;
                let is_stale =
                    |(chain, summary): &(&i64, &ChainSummary)| progress.summaries.get(chain) != Some(summary);
                let stale: Vec<i64> = batch.iter().filter(is_stale).map(|(chain, _)| *chain).collect();
                if are_dags {
                    for chain in stale {
                        has_changed |= link_dag_runs(store, chain).await?;
                    }
                } else if !stale.is_empty() {
                    has_changed |= link_jobs(store, &stale).await?;
                }
                summaries.extend(batch);
            }
        }
        *progress = Progress { generation: Some(snapshot.generation), summaries };
        Ok(has_changed)
    }
}

/// Returns the chains of those of the `rows` that can continue another job's work.
async fn chains_to_link(store: &dyn Store, rows: Filter) -> Result<Vec<i64>> {
    let query = ChainKey::query(rows.and(Filter::flag(Field::StartsLinking)));
    Ok(query.run(store, &Scope::everything()).await?.iter().filter_map(|group| group.chain).collect())
}

/// Summarises those of the chains that have several rows, or a link that may have to go.
async fn summarise(store: &dyn Store, chains: &[i64], are_dags: bool) -> Result<HashMap<i64, ChainSummary>> {
    let query = ChainInTask::query(Filter::one_of(Field::Chain, chains.iter().copied()));
    let mut summaries: HashMap<i64, ChainSummary> = HashMap::new();
    for group in query.run(store, &Scope::everything()).await?.iter() {
        let summary = summaries.entry(group.chain.unwrap_or_default()).or_default();
        summary.task_ids.insert(group.task_id.into());
        summary.rows += group.count;
        summary.linked_rows += group.linked;
        summary.groups.push((group.state.into(), group.count, group.updated));
    }
    summaries.retain(|_, summary| summary.rows > 1 || summary.linked_rows > 0);
    if !are_dags || summaries.is_empty() {
        return Ok(summaries);
    }

    // Only the DAGMan jobs are in a DAG's chain, but the links also depend on the nodes.
    let mut chains_by_task = HashMap::new();
    for (chain, summary) in &summaries {
        chains_by_task.extend(summary.task_ids.iter().map(|task_id| (task_id.clone(), *chain)));
    }
    let managers = rows_of(store, Filter::one_of(Field::Chain, summaries.keys().copied())).await?;
    chains_by_task.extend(managers.into_iter().map(|manager| (manager.unlinked_task_id, manager.chain)));
    let query = TaskActivity::query(Filter::one_of(Field::TaskId, chains_by_task.keys().cloned()));
    for group in query.run(store, &Scope::everything()).await?.iter() {
        if let Some(summary) = chains_by_task.get(group.task_id).and_then(|chain| summaries.get_mut(chain)) {
            summary.groups.push((group.state.into(), group.count, group.updated));
        }
    }
    Ok(summaries)
}

/// What a row says about its job.
struct Member {
    chain: i64,
    job_id: String,
    document_id: String,
    task_id: String,
    /// For a DAG's job, the id that its task has without a link.
    unlinked_task_id: String,
}

async fn rows_of(store: &dyn Store, rows: Filter) -> Result<Vec<Member>> {
    let rows = rows.and(Filter::in_table(Table::Holds).negated());
    let mut scan = RowScan::new(store, Scope::everything(), PageRequest::first(rows, &[], PAGE_SIZE));
    let mut members = Vec::new();
    while let Some(page) = scan.next_page().await? {
        members.extend(page.iter().map(|row| Member {
            chain: gridscope_schema::field::chain::of(&row.attempt).unwrap_or_default(),
            job_id: row.attempt.job_id.clone(),
            document_id: row.attempt.document_id().into(),
            task_id: row.attempt.task_id().into(),
            unlinked_task_id: row.attempt.job_id_prefix().into(),
        }));
    }
    Ok(members)
}

/// Loads the members' jobs from their documents, by job id.
async fn load_tries(store: &dyn Store, members: &[Member]) -> Result<BTreeMap<String, Try>> {
    let job_ids: BTreeSet<&str> = members.iter().map(|member| member.job_id.as_str()).collect();
    let document_ids: BTreeSet<JobId> =
        members.iter().filter_map(|member| JobId::from_hex(&member.document_id)).collect();
    let mut tries = BTreeMap::new();
    for ids in Vec::from_iter(document_ids).chunks(PAGE_SIZE) {
        for document in store.documents(ids.to_vec()).await? {
            let members = Try::all_in(document).into_iter().filter(|job| job_ids.contains(job.job_id()));
            tries.extend(members.map(|job| (job.job_id().to_owned(), job)));
        }
    }
    Ok(tries)
}

async fn link_jobs(store: &dyn Store, chains: &[i64]) -> Result<bool> {
    let members = rows_of(store, Filter::one_of(Field::Chain, chains.iter().copied())).await?;
    let mut tries = load_tries(store, &members).await?;
    let mut by_chain: BTreeMap<i64, Vec<Try>> = BTreeMap::new();
    for member in &members {
        by_chain.entry(member.chain).or_default().extend(tries.remove(&member.job_id));
    }
    store_links(store, by_chain.into_values().flat_map(lineage::link_jobs).collect()).await
}

async fn link_dag_runs(store: &dyn Store, chain: i64) -> Result<bool> {
    let managers = rows_of(store, Filter::is(Field::Chain, chain)).await?;
    let task_ids = managers.into_iter().flat_map(|manager| [manager.task_id, manager.unlinked_task_id]);
    let members = rows_of(store, Filter::one_of(Field::TaskId, BTreeSet::from_iter(task_ids))).await?;
    let tries = load_tries(store, &members).await?;
    store_links(store, lineage::link_dag_runs(tries.into_values().collect())).await
}

/// Stores the links that have changed, and returns whether there were any.
async fn store_links(store: &dyn Store, tries: Vec<Try>) -> Result<bool> {
    let mut by_origin: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for (origin, facts) in tries.into_iter().filter_map(Try::into_changed_facts) {
        by_origin.entry(origin).or_default().push(facts);
    }
    for (origin, jobs) in &by_origin {
        for jobs in jobs.chunks(PAGE_SIZE) {
            let batch = Batch { jobs: jobs.to_vec(), ..Batch::default() };
            store.ingest(Delivery { origin: origin.clone(), import: None, batch }).await?;
        }
    }
    Ok(!by_origin.is_empty())
}
