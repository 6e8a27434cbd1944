//! The root of the API.

use async_graphql::{Context, Object, Result};
use gridscope_report::choice::Choice;
use gridscope_report::figures::Drawing;
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Filter, PageRequest, Sort};
use gridscope_store::scope::Scope;

use super::admin::{Import, Me, Token};
use super::agents::Agent;
use super::attempt::{AttemptNode, HoldRecord, Job};
use super::board::BoardSite;
use super::cluster::Cluster;
use super::filter::{AttemptSort, HoldFilter, JobFilter, Measure, attempt_order};
use super::findings::selection::{Findings, Question, RuleFile};
use super::findings::{Rulebook, selection};
use super::freshness::Freshness;
use super::groups::{Group, GroupBy, GroupRequest, HoldGroup};
use super::histogram::Bin;
use super::incidents::Incident;
use super::limits::{REPORT, SEARCH, page_cost};
use super::nodes::{Node, Sight};
use super::notices::Notice;
use super::paging::Page;
use super::pledges::Delivery;
use super::reports::Report;
use super::scalars::{Retries, Time};
use super::search::Hit;
use super::series::Metric;
use super::sites::{Capacity, CapacityStep, Site};
use super::task::find::TaskOrder;
use super::task::{Task, find};
use super::timeline::Moment;
use super::usage::{Interval, UsageReport};
use super::{
    admin, agents, board, cluster, findings, groups, histogram, incidents, nodes, notices, paging, pledges, reads,
    reports, search, series, sites, timeline, usage,
};
use crate::notify::subscriptions;
use crate::notify::subscriptions::Notifications;
use crate::reads::QueryContext;

/// A manager's totals cover everyone, so they must not single out tasks, jobs or machines.
pub fn totals_scope(reads: &QueryContext, filter: &JobFilter, by: &[GroupBy]) -> Result<Scope> {
    let scope = reads.identity.totals_scope();
    if scope != reads.scope && !(filter.is_coarse() && by.iter().all(|key| key.is_coarse())) {
        return Err(
            "the role manager sees totals by site, group, project, VO, user, origin, scheduler and state only".into()
        );
    }
    Ok(scope)
}

async fn find_job(reads: &QueryContext, id: String, filter: &JobFilter) -> Result<Option<Job>> {
    let named = Filter::Any(vec![Filter::is(Field::JobId, id.clone()), Filter::is(Field::SchedulerId, id)]);
    let filter = filter.selection().and(named).and(Filter::in_table(Table::Attempts));
    let mut page = reads.page(PageRequest::first(filter, &[Sort::descending(Field::Submitted)], 1)).await?;
    Ok(page.rows.pop().map(|row| Job { id: row.attempt.job_id }))
}

pub struct Query;

/// Every answer covers only what the caller may see, and all time unless a filter says otherwise.
#[Object]
impl Query {
    /// The caller.
    async fn me(&self, context: &Context<'_>) -> Me {
        reads(context).identity.clone().into()
    }

    /// How old the searchable data is.
    async fn freshness(&self, context: &Context<'_>) -> Freshness {
        Freshness::of(reads(context)).await
    }

    /// The tasks that have a job whose last attempt matches. Their totals cover all their jobs.
    #[graphql(complexity = "page_cost(first, child_complexity)")]
    async fn tasks(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default, desc = "Only the caller's own.")] mine: bool,
        #[graphql(default)] order: TaskOrder,
        #[graphql(default = 20)] first: usize,
        after: Option<String>,
    ) -> Result<Page<Task>> {
        find::list(reads(context), &filter, mine, order, first, after).await
    }

    /// One task, by its id, its name, a cluster id in it, or a unique start or part of its name.
    /// Null if none matches; an error that lists them if several do.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn task(
        &self,
        context: &Context<'_>,
        name: String,
        #[graphql(default)] filter: JobFilter,
    ) -> Result<Option<Task>> {
        find::by_name(reads(context), &name, &filter).await
    }

    /// Each job's last attempt, by task and job unless sorted otherwise.
    #[graphql(complexity = "page_cost(first, child_complexity)")]
    async fn jobs(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] sort: Vec<AttemptSort>,
        #[graphql(default = 100)] first: usize,
        #[graphql(default, desc = "Rows to pass over, to jump into a list.")] skip: usize,
        after: Option<String>,
    ) -> Result<Page<AttemptNode>> {
        paging::page(reads(context), filter.attempts(Retries::Last), attempt_order(&sort), (first, skip), after).await
    }

    /// All attempts, by task, job and retry unless sorted otherwise.
    #[graphql(complexity = "page_cost(first, child_complexity)")]
    async fn attempts(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] sort: Vec<AttemptSort>,
        #[graphql(default = 100)] first: usize,
        #[graphql(default, desc = "Rows to pass over, to jump into a list.")] skip: usize,
        after: Option<String>,
    ) -> Result<Page<AttemptNode>> {
        paging::page(reads(context), filter.attempts(Retries::All), attempt_order(&sort), (first, skip), after).await
    }

    /// One job, by its id or by the scheduler id of any of its attempts. Of several, the one submitted last.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn job(
        &self,
        context: &Context<'_>,
        id: String,
        #[graphql(default)] filter: JobFilter,
    ) -> Result<Option<Job>> {
        find_job(reads(context), id, &filter).await
    }

    /// The report of one of a job's attempts. `id` is as for `job`. Null if there is no such job.
    #[graphql(complexity = "REPORT + child_complexity")]
    async fn job_report(
        &self,
        context: &Context<'_>,
        id: String,
        #[graphql(default)] choice: Choice,
    ) -> Result<Option<Report>> {
        let Some(job) = find_job(reads(context), id, &JobFilter::default()).await? else { return Ok(None) };
        Ok(reports::job::report(reads(context), &job.id, &choice, false).await?.map(Report::from))
    }

    /// The history of a node that `cluster` shows, by default for the last day. With no `node`, one metric on all the
    /// site's, by default for six hours. Null if there is no such node.
    #[graphql(complexity = "REPORT + child_complexity")]
    async fn node_report(
        &self,
        context: &Context<'_>,
        site: Option<String>,
        node: Option<String>,
        #[graphql(default)] choice: Choice,
    ) -> Result<Option<Report>> {
        Ok(reports::nodes::report(reads(context), site, node, choice).await?.map(Report::from))
    }

    /// What a task, a project, a site or any other selection used between the filter's `since` and `until`.
    #[graphql(complexity = "REPORT + child_complexity")]
    async fn period_report(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default = "UTC", desc = "An IANA name, which sets where days and months begin.")] time_zone: String,
    ) -> Result<Report> {
        reports::period::report(reads(context), filter, time_zone).await.map(Report::from)
    }

    /// A site's nodes now, by default the first site's. It is for its admins, and for those who have jobs there.
    /// Null if the caller may see no node of it.
    #[graphql(complexity = "REPORT + child_complexity")]
    async fn cluster(
        &self,
        context: &Context<'_>,
        site: Option<String>,
        #[graphql(desc = "The metric whose latest values are wanted.")] metric: Option<String>,
    ) -> Result<Option<Cluster>> {
        cluster::cluster(reads(context), site, metric.as_deref().unwrap_or_default()).await
    }

    /// How many attempts lie where in a roofline plot, by their footprints. Null if none has both figures.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn roofline(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] retries: Retries,
    ) -> Result<Option<Drawing>> {
        histogram::roofline(reads(context), filter.attempts(retries)).await
    }

    /// Counts and statistics of attempts, the largest group first. With no `by`, one group of all.
    #[graphql(complexity = "SEARCH + 100 * child_complexity")]
    async fn groups(
        &self,
        context: &Context<'_>,
        #[graphql(default)] by: Vec<GroupBy>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] retries: Retries,
    ) -> Result<Vec<Group>> {
        let reads = reads(context);
        let request = GroupRequest {
            scope: &reads.scope,
            filter: filter.attempts(retries),
            fields: groups::fields(&by)?,
            is_cms: false,
        };
        groups::groups(reads, request, context.look_ahead()).await
    }

    /// Holds, released ones too, the latest first. `since` and `until` apply to the hold itself.
    #[graphql(complexity = "page_cost(first, child_complexity)")]
    async fn holds(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] cause: HoldFilter,
        #[graphql(default = 100)] first: usize,
        after: Option<String>,
    ) -> Result<Page<HoldRecord>> {
        paging::page(reads(context), cause.holds(&filter), vec![Sort::descending(Field::HoldTime)], (first, 0), after)
            .await
    }

    /// Counts of holds, the largest group first.
    #[graphql(complexity = "20 * SEARCH + 100 * child_complexity")]
    async fn hold_groups(
        &self,
        context: &Context<'_>,
        #[graphql(default_with = "vec![GroupBy::Code, GroupBy::Subcode]")] by: Vec<GroupBy>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] cause: HoldFilter,
    ) -> Result<Vec<HoldGroup>> {
        groups::hold_groups(reads(context), cause.holds(&filter), &groups::hold_fields(&by)?).await
    }

    /// Each site's attempts, usage and capacity, by name. They count everyone's jobs, and name no one.
    #[graphql(complexity = "4 * SEARCH + 100 * child_complexity")]
    async fn sites(
        &self,
        context: &Context<'_>,
        name: Option<Vec<String>>,
        since: Option<Time>,
        until: Option<Time>,
    ) -> Result<Vec<Site>> {
        sites::sites(reads(context), name, since, until, context.look_ahead()).await
    }

    /// Readings of the slots over time, oldest first, at most one in five minutes for each site and origin.
    #[graphql(complexity = "SEARCH + 1000 * child_complexity")]
    async fn capacity(
        &self,
        context: &Context<'_>,
        site: Option<Vec<String>>,
        since: Option<Time>,
        until: Option<Time>,
    ) -> Result<Vec<Capacity>> {
        sites::capacity(reads(context), site, since, until).await
    }

    /// Core time used and wasted between the filter's `since` and `until`, by group and interval.
    #[graphql(complexity = "4 * SEARCH + 1000 * child_complexity")]
    async fn usage(
        &self,
        context: &Context<'_>,
        #[graphql(default)] by: Vec<GroupBy>,
        #[graphql(default)] filter: JobFilter,
        interval: Option<Interval>,
        #[graphql(default = "UTC", desc = "An IANA name, which sets where days begin.")] time_zone: String,
    ) -> Result<UsageReport> {
        let reads = reads(context);
        let zone = usage::time_zone(&time_zone)?;
        let scope = totals_scope(reads, &filter, &by)?;
        usage::usage(reads, &scope, &filter, &groups::fields(&by)?, interval.map(|interval| (interval, zone))).await
    }

    /// The address under which others reach the gateway. Null until one has served this store.
    async fn address(&self, context: &Context<'_>) -> Result<Option<String>> {
        sites::check_reader(reads(context))?;
        Ok(reads(context).gateway.address().await?.map(|address| address.url))
    }

    /// How many attempts ran, waited or were held at evenly spaced moments from `since` to `until`.
    #[graphql(complexity = "10 * SEARCH + 200 * child_complexity")]
    async fn timeline(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        since: Time,
        until: Time,
    ) -> Result<Vec<Moment>> {
        let (reads, rows) = (reads(context), filter.selection());
        timeline::moments(reads, &reads.scope, rows.clone(), rows, since.0..until.0).await
    }

    /// How a figure is spread over the attempts that have it, in up to about 30 bins.
    #[graphql(complexity = "2 * SEARCH + 30 * child_complexity")]
    async fn histogram(
        &self,
        context: &Context<'_>,
        of: Measure,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] retries: Retries,
    ) -> Result<Vec<Bin>> {
        histogram::bins(reads(context), of, filter.attempts(retries)).await
    }

    /// The tasks, jobs, accounts, sites and machines with `text` in their names: the best few of each kind.
    #[graphql(complexity = "5 * SEARCH + 30 * child_complexity")]
    async fn search(&self, context: &Context<'_>, text: String) -> Result<Vec<Hit>> {
        search::search(reads(context), text.trim()).await
    }

    /// Every site with its health, by name. It counts everyone's jobs, and names no one.
    #[graphql(complexity = "3 * SEARCH + child_complexity")]
    async fn board(&self, context: &Context<'_>, site: Option<String>) -> Result<Vec<BoardSite>> {
        board::sites(reads(context), site).await
    }

    /// Downtimes and announcements that last past `since`, which is by default now. The earliest first.
    #[graphql(complexity = "SEARCH + 100 * child_complexity")]
    async fn notices(&self, context: &Context<'_>, since: Option<Time>) -> Result<Vec<Notice>> {
        notices::list(reads(context), since).await
    }

    /// The open incidents, and with `since` also those that were last seen after it. The open ones first, then the latest.
    #[graphql(complexity = "SEARCH + 100 * child_complexity")]
    async fn incidents(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "A site or an origin.")] place: Option<String>,
        since: Option<Time>,
    ) -> Result<Vec<Incident>> {
        incidents::list(reads(context), place, since).await
    }

    /// What the rules find in the attempts that match, running ones too, by task.
    #[graphql(complexity = "REPORT + first.min(5000) * child_complexity")]
    async fn findings(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(desc = "Only the rules with these names or tags.")] rule: Option<Vec<String>>,
        #[graphql(desc = "For admins: adds these rules and overrides, and answers for the rules that they touch.")]
        trial: Option<RuleFile>,
        #[graphql(default = 20_000, desc = "How many attempts to look at, up to 200,000.")] most: usize,
        #[graphql(default = 50, desc = "How many tasks to list.")] first: usize,
    ) -> Result<Findings> {
        let (reads, rows) = (reads(context), filter.attempts(Retries::All));
        reads.in_reporting_turn(selection::findings(reads, Question { rows, rule, trial, most, first })).await
    }

    /// The rules that are in force.
    async fn rulebook(&self, context: &Context<'_>) -> Result<Rulebook> {
        findings::rulebook(reads(context))
    }

    /// What the caller is told of by mail.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn notifications(&self, context: &Context<'_>) -> Result<Notifications> {
        subscriptions::list(reads(context)).await
    }

    /// The sites' slots together, by interval. An interval without a reading is left out.
    #[graphql(complexity = "SEARCH + 1000 * child_complexity")]
    async fn capacity_over_time(
        &self,
        context: &Context<'_>,
        site: Option<Vec<String>>,
        since: Time,
        until: Time,
        interval: Interval,
        #[graphql(default = "UTC")] time_zone: String,
    ) -> Result<Vec<CapacityStep>> {
        let boundaries = interval.boundaries(&(since.0..until.0), usage::time_zone(&time_zone)?)?;
        sites::capacity_steps(reads(context), site, since.0..until.0, &boundaries).await
    }

    /// Work delivered against pledge, for each site that has given its benchmark score, by site and interval.
    /// Managers, support and admins get every site, and a site's admins their own.
    #[graphql(complexity = "2 * SEARCH + 1000 * child_complexity")]
    async fn deliveries(
        &self,
        context: &Context<'_>,
        since: Time,
        until: Time,
        interval: Interval,
        #[graphql(default = "UTC")] time_zone: String,
    ) -> Result<Vec<Delivery>> {
        let boundaries = interval.boundaries(&(since.0..until.0), usage::time_zone(&time_zone)?)?;
        pledges::deliveries(reads(context), since.0..until.0, boundaries).await
    }

    /// The nodes that the caller looks after, by site and name: all for support and admins, their sites' for a site admin.
    #[graphql(complexity = "SEARCH + first.min(100_000) * child_complexity")]
    async fn nodes(
        &self,
        context: &Context<'_>,
        site: Option<Vec<String>>,
        name: Option<Vec<String>>,
        #[graphql(default = 100)] first: usize,
    ) -> Result<Vec<Node>> {
        nodes::nodes(reads(context), &Sight::default(), site, name, first).await
    }

    /// What can be measured on nodes. A site's own collectors can add others.
    async fn metrics(&self) -> Vec<Metric> {
        series::all_metrics()
    }

    /// The agents that the caller looks after: all for support and admins, and their sites' for a site admin.
    #[graphql(complexity = "SEARCH + 100 * child_complexity")]
    async fn agents(&self, context: &Context<'_>) -> Result<Vec<Agent>> {
        agents::agents(reads(context)).await
    }

    /// The gateway's tokens and invited certificates. For admins.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn tokens(&self, context: &Context<'_>) -> Result<Vec<Token>> {
        admin::tokens(reads(context)).await
    }

    /// The imports that can be withdrawn. For admins.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn imports(&self, context: &Context<'_>) -> Result<Vec<Import>> {
        admin::imports(reads(context)).await
    }
}
