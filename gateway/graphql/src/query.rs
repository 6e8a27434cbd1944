//! The root type of queries.

use async_graphql::{Context, Object, Result};
use gridscope_service::diagnosis::waste::WasteRequest;
use gridscope_service::diagnosis::{findings, waste};
use gridscope_service::ingest::imports;
use gridscope_service::jobs::groups::GroupRequest;
use gridscope_service::jobs::paging::Paging;
use gridscope_service::jobs::{groups, histogram, holds, paging, search};
use gridscope_service::node_metrics::nodes::NodeFilter;
use gridscope_service::node_metrics::{cluster, nodes};
use gridscope_service::reports::job::Reader;
use gridscope_service::sites::{board, capacity, notices, pledges, totals};
use gridscope_service::tasks::TaskListRequest;
use gridscope_service::usage::{Intervals, timeline};
use gridscope_service::{access, agents, incidents, jobs, reports, tasks, usage};

use crate::access::{Import, Me, Token};
use crate::agents::Agent;
use crate::attempt::{AttemptPage, HoldPage};
use crate::board::BoardSite;
use crate::cluster::Cluster;
use crate::context::{gateway, request};
use crate::filter::{GroupBy, HoldFilter, JobFilter, Measure};
use crate::findings::{Findings, RuleFile, Rulebook};
use crate::freshness::Freshness;
use crate::groups::{Bin, Group, wanted_statistics};
use crate::holds::HoldGroup;
use crate::incidents::Incident;
use crate::job::Job;
use crate::limits::{REPORT, SEARCH, page_cost};
use crate::nodes::Node;
use crate::notices::Notice;
use crate::notifications::Notifications;
use crate::report_types::{Choice, Drawing, Report};
use crate::scalars::{Retries, Time, convert};
use crate::search::Hit;
use crate::series::Metric;
use crate::sites::{Capacity, CapacityStep, Delivery, Site};
use crate::sort::AttemptSort;
use crate::task::{Task, TaskOrder, TaskPage};
use crate::timeline::Moment;
use crate::usage::{Interval, UsageReport};

pub struct Query;

/// Every answer covers only what the caller may see, and all time unless a filter says otherwise.
#[Object]
impl Query {
    /// The caller.
    async fn me(&self, context: &Context<'_>) -> Me {
        request(context).identity.clone().into()
    }

    /// How old the searchable data is.
    async fn freshness(&self, context: &Context<'_>) -> Freshness {
        gridscope_service::freshness::Freshness::of(request(context)).await.into()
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
    ) -> Result<TaskPage> {
        let paging = Paging { first, skip: 0, after };
        let list = TaskListRequest { filter: filter.into(), only_own: mine, order: order.into(), paging };
        Ok(tasks::list(request(context), list).await?.into())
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
        Ok(tasks::find(request(context), &name, &filter.into()).await?.map(Task::from))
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
    ) -> Result<AttemptPage> {
        Ok(paging::attempts(
            request(context),
            filter.attempts(Retries::Last),
            convert(sort),
            Paging { first, skip, after },
        )
        .await?
        .into())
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
    ) -> Result<AttemptPage> {
        Ok(paging::attempts(
            request(context),
            filter.attempts(Retries::All),
            convert(sort),
            Paging { first, skip, after },
        )
        .await?
        .into())
    }

    /// One job, by its id or by the scheduler id of any of its attempts. Of several, the one submitted last.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn job(
        &self,
        context: &Context<'_>,
        id: String,
        #[graphql(default)] filter: JobFilter,
    ) -> Result<Option<Job>> {
        Ok(jobs::find(request(context), &id, &filter.into()).await?.map(|id| Job { id }))
    }

    /// The report of one of a job's attempts. `id` is as for `job`. Null if there is no such job.
    #[graphql(complexity = "REPORT + child_complexity")]
    async fn job_report(
        &self,
        context: &Context<'_>,
        id: String,
        #[graphql(default)] choice: Choice,
    ) -> Result<Option<Report>> {
        let Some(job_id) = jobs::find(request(context), &id, &Default::default()).await? else { return Ok(None) };
        Ok(reports::job::report(request(context), &job_id, &choice.into(), Reader::Caller).await?.map(Report))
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
        Ok(reports::nodes::report(request(context), site, node, choice.into()).await?.map(Report))
    }

    /// What a task, a project, a site or any other selection used between the filter's `since` and `until`.
    #[graphql(complexity = "REPORT + child_complexity")]
    async fn period_report(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default = "UTC", desc = "An IANA name, which sets where days and months begin.")] time_zone: String,
    ) -> Result<Report> {
        Ok(Report(reports::period::report(request(context), filter.into(), time_zone).await?))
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
        Ok(cluster::of_site(request(context), site, &metric.unwrap_or_default()).await?.map(Cluster))
    }

    /// How many attempts lie where in a roofline plot, by their footprints. Null if none has both figures.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn roofline(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] retries: Retries,
    ) -> Result<Option<Drawing<'static>>> {
        Ok(histogram::roofline(request(context), filter.attempts(retries)).await?.map(Drawing::from))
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
        let grouping = GroupRequest {
            attempts: filter.attempts(retries),
            by: convert(by),
            wanted: wanted_statistics(context),
            has_cms_exit_codes: false,
        };
        Ok(convert(groups::list(request(context), grouping).await?))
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
    ) -> Result<HoldPage> {
        Ok(paging::holds(request(context), cause.holds(filter), Paging { first, skip: 0, after }).await?.into())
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
        Ok(convert(holds::groups(request(context), cause.holds(filter), &convert(by)).await?))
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
        Ok(convert(totals::list(request(context), name, since.map(Time::seconds), until.map(Time::seconds)).await?))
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
        let range = since.map_or(i64::MIN, Time::seconds)..until.map_or(i64::MAX, Time::seconds);
        Ok(convert(capacity::samples(request(context), site, range).await?))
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
        let zone = usage::time_zone(&time_zone)?;
        let split = interval.map(|interval| (interval.into(), zone));
        Ok(usage::report(request(context), &filter.into(), &convert(by), split).await?.into())
    }

    /// The address under which others reach the gateway. Null until one has served this store.
    async fn address(&self, context: &Context<'_>) -> Result<Option<String>> {
        Ok(access::gateway_url(request(context)).await?)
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
        Ok(convert(timeline::of_jobs(request(context), &filter.into(), since.0..until.0).await?))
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
        Ok(convert(histogram::bins(request(context), of.into(), filter.attempts(retries)).await?))
    }

    /// The tasks, jobs, accounts, sites and machines with `text` in their names: the best few of each kind.
    #[graphql(complexity = "5 * SEARCH + 30 * child_complexity")]
    async fn search(&self, context: &Context<'_>, text: String) -> Result<Vec<Hit>> {
        Ok(convert(search::search(request(context), &text).await?))
    }

    /// Every site with its health, by name. It counts everyone's jobs, and names no one.
    #[graphql(complexity = "3 * SEARCH + child_complexity")]
    async fn board(&self, context: &Context<'_>, site: Option<String>) -> Result<Vec<BoardSite>> {
        Ok(convert(board::list(request(context), site).await?))
    }

    /// Downtimes and announcements that last past `since`, which is by default now. The earliest first.
    #[graphql(complexity = "SEARCH + 100 * child_complexity")]
    async fn notices(&self, context: &Context<'_>, since: Option<Time>) -> Result<Vec<Notice>> {
        Ok(convert(notices::list(request(context), since.map(Time::seconds)).await?))
    }

    /// The open incidents, and with `since` also those that were last seen after it. The open ones first, then the latest.
    #[graphql(complexity = "SEARCH + 100 * child_complexity")]
    async fn incidents(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "A site or an origin.")] place: Option<String>,
        since: Option<Time>,
    ) -> Result<Vec<Incident>> {
        Ok(Incident::all(
            request(context),
            incidents::list(request(context), place.as_deref(), since.map(Time::seconds)).await?,
        ))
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
        let attempts = filter.attempts(Retries::All);
        let wanted =
            WasteRequest { attempts, rules: rule, trial: trial.map(Into::into), max_attempts: most, max_tasks: first };
        Ok(waste::report(request(context), wanted).await?.into())
    }

    /// The rules that are in force.
    async fn rulebook(&self, context: &Context<'_>) -> Result<Rulebook> {
        Ok(findings::rule_list(request(context))?.into())
    }

    /// What the caller is told of by mail.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn notifications(&self, context: &Context<'_>) -> Result<Notifications> {
        Ok(gateway(context).subscriptions(request(context)).list().await?.into())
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
        let intervals = Intervals::new(since.0..until.0, interval.into(), usage::time_zone(&time_zone)?)?;
        Ok(convert(capacity::by_interval(request(context), site, &intervals).await?))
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
        let intervals = Intervals::new(since.0..until.0, interval.into(), usage::time_zone(&time_zone)?)?;
        Ok(convert(pledges::delivered(request(context), &intervals).await?))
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
        Ok(convert(
            nodes::list(request(context), NodeFilter { sites: site, names: name }).await?.into_iter().take(first),
        ))
    }

    /// What can be measured on nodes. A site's own collectors can add others.
    async fn metrics(&self) -> Vec<Metric> {
        convert(gridscope_schema::metrics::METRICS)
    }

    /// The agents that the caller looks after: all for support and admins, and their sites' for a site admin.
    #[graphql(complexity = "SEARCH + 100 * child_complexity")]
    async fn agents(&self, context: &Context<'_>) -> Result<Vec<Agent>> {
        Ok(convert(agents::list(request(context)).await?))
    }

    /// The gateway's tokens and invited certificates. For admins.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn tokens(&self, context: &Context<'_>) -> Result<Vec<Token>> {
        Ok(convert(access::list_tokens(gateway(context), request(context)).await?))
    }

    /// The imports that can be withdrawn. For admins.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn imports(&self, context: &Context<'_>) -> Result<Vec<Import>> {
        Ok(convert(imports::list(request(context)).await?))
    }
}
