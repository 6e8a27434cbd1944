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
use gridscope_service::reports::period::PeriodRequest;
use gridscope_service::sites::{board, capacity, notices, pledges, totals};
use gridscope_service::tasks::TaskListRequest;
use gridscope_service::usage::timeline;
use gridscope_service::{access, agents, budgets, incidents, jobs, reports, tasks, usage};

use crate::access::{Import, Me, Token};
use crate::agents::Agent;
use crate::attempt::{AttemptPage, HoldPage};
use crate::board::BoardSite;
use crate::budgets::Budget;
use crate::cluster::Cluster;
use crate::context::{gateway, request};
use crate::filter::{GroupBy, HoldFilter, JobFilter, Measure};
use crate::findings::{Findings, RuleFile, Rulebook};
use crate::freshness::Freshness;
use crate::groups::{Bin, Group, wanted_statistics};
use crate::holds::HoldGroup;
use crate::incidents::Incident;
use crate::job::Job;
use crate::limits::{REPORT_COST, SEARCH_COST, page_cost};
use crate::nodes::Node;
use crate::notices::Notice;
use crate::notifications::Notifications;
use crate::report_types::{Choice, Drawing, Report};
use crate::scalars::{LocalTime, Retries, Time, convert};
use crate::search::Hit;
use crate::series::Metric;
use crate::sites::{Capacity, CapacityStep, Delivery, Site};
use crate::sort::AttemptSort;
use crate::task::{Task, TaskOrder, TaskPage};
use crate::timeline::Moment;
use crate::usage::{Interval, UsageReport};

pub struct Query;

/// The root of all queries. A response covers only what the caller may see, and covers all time unless a filter says
/// otherwise.
#[Object]
impl Query {
    /// The caller's identity and roles.
    async fn me(&self, context: &Context<'_>) -> Me {
        request(context).identity.clone().into()
    }

    /// How old and how complete the searchable data is.
    async fn freshness(&self, context: &Context<'_>) -> Freshness {
        gridscope_service::freshness::Freshness::of(request(context)).await.into()
    }

    /// The tasks that have a job whose last attempt matches the filter. A task's totals still cover all its jobs.
    #[graphql(complexity = "page_cost(first, child_complexity)")]
    #[allow(clippy::too_many_arguments, reason = "these are the field's arguments in GraphQL")]
    async fn tasks(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default, desc = "Lists only the caller's own tasks.")] mine: bool,
        #[graphql(default, desc = "Leaves out the caller's own tasks.")] others: bool,
        #[graphql(default)] order: TaskOrder,
        #[graphql(default = 20, desc = "The maximum number of items on the page, up to 5,000.")] first: usize,
        #[graphql(desc = "The `endCursor` of the previous page.")] after: Option<String>,
    ) -> Result<TaskPage> {
        let paging = Paging { first, skip: 0, after };
        let list =
            TaskListRequest { filter: filter.into(), only_own: mine, only_others: others, order: order.into(), paging };
        Ok(tasks::list(request(context), list).await?.into())
    }

    /// One task. Null if no task matches. If several tasks match, the error lists them.
    #[graphql(complexity = "SEARCH_COST + child_complexity")]
    async fn task(
        &self,
        context: &Context<'_>,
        #[graphql(
            desc = "The task's id, its name, or a unique start or part of its name. A scheduler's id, such as `12`, `12.3` \
                          or `1001_5`, selects only the jobs that it names."
        )]
        name: String,
        #[graphql(default)] filter: JobFilter,
    ) -> Result<Option<Task>> {
        Ok(tasks::find(request(context), &name, &filter.into()).await?.map(Task::from))
    }

    /// The jobs whose last attempt matches the filter, each as that attempt. The default order is by task and job.
    #[graphql(complexity = "page_cost(first, child_complexity)")]
    async fn jobs(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] sort: Vec<AttemptSort>,
        #[graphql(default = 100, desc = "The maximum number of items on the page, up to 5,000.")] first: usize,
        #[graphql(default, desc = "The number of items to skip, up to 500,000, to jump into the list.")] skip: usize,
        #[graphql(desc = "The `endCursor` of the previous page.")] after: Option<String>,
    ) -> Result<AttemptPage> {
        let attempts = filter.attempts(Retries::Last);
        let page = paging::attempts(request(context), attempts, convert(sort), Paging { first, skip, after }).await?;
        Ok(page.into())
    }

    /// All attempts that match the filter. The default order is by task, job and retry.
    #[graphql(complexity = "page_cost(first, child_complexity)")]
    async fn attempts(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] sort: Vec<AttemptSort>,
        #[graphql(default = 100, desc = "The maximum number of items on the page, up to 5,000.")] first: usize,
        #[graphql(default, desc = "The number of items to skip, up to 500,000, to jump into the list.")] skip: usize,
        #[graphql(desc = "The `endCursor` of the previous page.")] after: Option<String>,
    ) -> Result<AttemptPage> {
        let attempts = filter.attempts(Retries::All);
        let page = paging::attempts(request(context), attempts, convert(sort), Paging { first, skip, after }).await?;
        Ok(page.into())
    }

    /// One job. If several jobs match, the job that was submitted last. Null if no job matches.
    #[graphql(complexity = "SEARCH_COST + child_complexity")]
    async fn job(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The job's id, or the scheduler id of any of its attempts.")] id: String,
        #[graphql(default)] filter: JobFilter,
    ) -> Result<Option<Job>> {
        Ok(jobs::find(request(context), &id, &filter.into()).await?.map(|id| Job { id }))
    }

    /// The report on one attempt of a job. Null if there is no such job.
    #[graphql(complexity = "REPORT_COST + child_complexity")]
    async fn job_report(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The job's id, or the scheduler id of any of its attempts.")] id: String,
        #[graphql(default)] choice: Choice,
    ) -> Result<Option<Report>> {
        let Some(job_id) = jobs::find(request(context), &id, &Default::default()).await? else { return Ok(None) };
        Ok(reports::job::report(request(context), &job_id, &choice.into(), Reader::Caller).await?.map(Report))
    }

    /// The report on one node's metrics over time, by default for the last day. The query `cluster` lists the nodes.
    /// Without `node`, the report shows one metric on all of a site's nodes, by default for the last six hours. Null if
    /// no node matches that the caller may see.
    #[graphql(complexity = "REPORT_COST + child_complexity")]
    async fn node_report(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The site's name. By default the first site with a matching node.")] site: Option<String>,
        #[graphql(desc = "The node's host name.")] node: Option<String>,
        #[graphql(default)] choice: Choice,
    ) -> Result<Option<Report>> {
        Ok(reports::nodes::report(request(context), site, node, choice.into()).await?.map(Report))
    }

    /// The report on what a task, a project, a site or any other selection of jobs used between the filter's `since`
    /// and `until`.
    #[graphql(complexity = "REPORT_COST + child_complexity")]
    async fn period_report(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default = "UTC", desc = "The IANA name of the time zone in which days and months begin.")]
        time_zone: String,
        #[graphql(
            default_with = "vec![GroupBy::Site, GroupBy::Vo]",
            desc = "The fields that divide each month's usage, in the CSV too."
        )]
        by: Vec<GroupBy>,
        #[graphql(default = true, desc = "False leaves out people's names.")] names: bool,
    ) -> Result<Report> {
        let filter = filter.in_zone(&usage::time_zone(&time_zone)?);
        let period = PeriodRequest { filter, time_zone, by: convert(by), with_names: names };
        Ok(Report(reports::period::report(request(context), period).await?))
    }

    /// The current state of a site's nodes. For the site's admins, and for people who have jobs at the site. Null if
    /// the caller may see no node of the site.
    #[graphql(complexity = "REPORT_COST + child_complexity")]
    async fn cluster(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The site's name. By default the first site in `Cluster.sites`.")] site: Option<String>,
        #[graphql(desc = "The metric to return as the `value` of each node and GPU.")] metric: Option<String>,
    ) -> Result<Option<Cluster>> {
        Ok(cluster::of_site(request(context), site, &metric.unwrap_or_default()).await?.map(Cluster))
    }

    /// A roofline plot of the density of the matching attempts, from the FLOP rate and the memory bandwidth in their
    /// footprints. Null if no attempt has both values.
    #[graphql(complexity = "SEARCH_COST + child_complexity")]
    async fn roofline(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] retries: Retries,
    ) -> Result<Option<Drawing<'static>>> {
        Ok(histogram::roofline(request(context), filter.attempts(retries)).await?.map(Drawing::from))
    }

    /// Counts and statistics of the matching attempts by group, with the largest group first. Without `by`, all
    /// attempts form one group.
    #[graphql(complexity = "SEARCH_COST + 100 * child_complexity")]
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

    /// The matching holds, including holds that were released, with the latest first. The filter's `since` and `until`
    /// apply to the time of the hold itself.
    #[graphql(complexity = "page_cost(first, child_complexity)")]
    async fn holds(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] cause: HoldFilter,
        #[graphql(default = 100, desc = "The maximum number of items on the page, up to 5,000.")] first: usize,
        #[graphql(desc = "The `endCursor` of the previous page.")] after: Option<String>,
    ) -> Result<HoldPage> {
        Ok(paging::holds(request(context), cause.holds(filter), Paging { first, skip: 0, after }).await?.into())
    }

    /// Counts of the matching holds by group, with the largest group first.
    #[graphql(complexity = "20 * SEARCH_COST + 100 * child_complexity")]
    async fn hold_groups(
        &self,
        context: &Context<'_>,
        #[graphql(default_with = "vec![GroupBy::Code, GroupBy::Subcode]")] by: Vec<GroupBy>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] cause: HoldFilter,
    ) -> Result<Vec<HoldGroup>> {
        Ok(convert(holds::groups(request(context), cause.holds(filter), &convert(by)).await?))
    }

    /// Each site's attempts, usage and capacity, sorted by name. The totals count everyone's jobs, and name no person.
    #[graphql(complexity = "4 * SEARCH_COST + 100 * child_complexity")]
    async fn sites(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The names of the sites to include. By default all sites.")] name: Option<Vec<String>>,
        #[graphql(desc = "The start of the period. By default there is no limit.")] since: Option<Time>,
        #[graphql(desc = "The end of the period, which is not included. By default there is no limit.")] until: Option<
            Time,
        >,
    ) -> Result<Vec<Site>> {
        Ok(convert(totals::list(request(context), name, since.map(Time::seconds), until.map(Time::seconds)).await?))
    }

    /// Samples of the sites' slots, oldest first. Each site and origin has at most one sample in five minutes.
    #[graphql(complexity = "SEARCH_COST + 1000 * child_complexity")]
    async fn capacity(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The names of the sites to include. By default all sites.")] site: Option<Vec<String>>,
        #[graphql(desc = "The start of the period. By default there is no limit.")] since: Option<Time>,
        #[graphql(desc = "The end of the period, which is not included. By default there is no limit.")] until: Option<
            Time,
        >,
    ) -> Result<Vec<Capacity>> {
        let range = since.map_or(i64::MIN, Time::seconds)..until.map_or(i64::MAX, Time::seconds);
        Ok(convert(capacity::samples(request(context), site, range).await?))
    }

    /// The core time and GPU time that were used and wasted between the filter's `since` and `until`, by group and
    /// interval.
    #[graphql(complexity = "4 * SEARCH_COST + 1000 * child_complexity")]
    async fn usage(
        &self,
        context: &Context<'_>,
        #[graphql(default)] by: Vec<GroupBy>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(desc = "The intervals into which to split the period. By default it is not split.")] interval: Option<
            Interval,
        >,
        #[graphql(default = "UTC", desc = "The IANA name of the time zone in which days and months begin.")]
        time_zone: String,
    ) -> Result<UsageReport> {
        let zone = usage::time_zone(&time_zone)?;
        let filter = filter.in_zone(&zone);
        let split = interval.map(|interval| (interval.into(), zone));
        Ok(usage::report(request(context), &filter, &convert(by), split).await?.into())
    }

    /// The budgets of the projects that the caller leads or has jobs in, sorted by origin and project. Managers,
    /// support and admins get all budgets, and site admins get those of the origin that has their site's name.
    #[graphql(complexity = "4 * SEARCH_COST + 100 * child_complexity")]
    async fn budgets(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The projects to include. By default all projects.")] project: Option<Vec<String>>,
        #[graphql(default, desc = "Also lists the budgets whose period is over.")] ended: bool,
    ) -> Result<Vec<Budget>> {
        Ok(convert(budgets::list(request(context), project, ended).await?))
    }

    /// The time on the gateway's clock.
    async fn time(&self, context: &Context<'_>) -> Time {
        Time(request(context).now)
    }

    /// The URL at which others reach the gateway. Null until a gateway has served this store.
    async fn address(&self, context: &Context<'_>) -> Result<Option<String>> {
        Ok(access::gateway_url(request(context)).await?)
    }

    /// The number of matching attempts that ran, waited or were held, at evenly spaced moments of a period.
    #[graphql(complexity = "10 * SEARCH_COST + 200 * child_complexity")]
    async fn timeline(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(desc = "The start of the period.")] since: Time,
        #[graphql(desc = "The end of the period.")] until: Time,
    ) -> Result<Vec<Moment>> {
        Ok(convert(timeline::of_jobs(request(context), &filter.into(), since.0..until.0).await?))
    }

    /// A histogram of one value over the matching attempts that have the value, in up to about 30 bins.
    #[graphql(complexity = "2 * SEARCH_COST + 30 * child_complexity")]
    async fn histogram(
        &self,
        context: &Context<'_>,
        of: Measure,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] retries: Retries,
    ) -> Result<Vec<Bin>> {
        Ok(convert(histogram::bins(request(context), of.into(), filter.attempts(retries)).await?))
    }

    /// The tasks, accounts, sites and machines whose names contain `text`, and the jobs whose id is `text`. Returns the
    /// best five matches of each kind.
    #[graphql(complexity = "5 * SEARCH_COST + 30 * child_complexity")]
    async fn search(&self, context: &Context<'_>, text: String) -> Result<Vec<Hit>> {
        Ok(convert(search::search(request(context), &text).await?))
    }

    /// The status board: every site with its health, sorted by name. The board counts everyone's jobs, and names no
    /// person.
    #[graphql(complexity = "3 * SEARCH_COST + child_complexity")]
    async fn board(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The only site to return. By default all sites.")] site: Option<String>,
    ) -> Result<Vec<BoardSite>> {
        Ok(convert(board::list(request(context), site).await?))
    }

    /// The downtimes and announcements that have not ended, with the earliest start first.
    #[graphql(complexity = "SEARCH_COST + 100 * child_complexity")]
    async fn notices(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "Lists the notices that last past this time. By default now.")] since: Option<Time>,
    ) -> Result<Vec<Notice>> {
        Ok(convert(notices::list(request(context), since.map(Time::seconds)).await?))
    }

    /// The open incidents, and with `since` also recently closed incidents. Open incidents come first, then incidents
    /// that are not silenced, and then the latest.
    #[graphql(complexity = "SEARCH_COST + 100 * child_complexity")]
    async fn incidents(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "Lists only the incidents of this site or origin.")] place: Option<String>,
        #[graphql(desc = "Also lists closed incidents that were last detected at or after this time.")] since: Option<
            Time,
        >,
    ) -> Result<Vec<Incident>> {
        let incidents = incidents::list(request(context), place.as_deref(), since.map(Time::seconds)).await?;
        Ok(Incident::all(request(context), incidents))
    }

    /// The results of applying the rules to the matching attempts, including running attempts, by task and by rule.
    #[graphql(complexity = "REPORT_COST + first.min(5000) * child_complexity")]
    async fn findings(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(desc = "Reports only the rules with these names or tags.")] rule: Option<Vec<String>>,
        #[graphql(
            desc = "For admins, support and site admins: rules and overrides to add for this query. Without `rule`, \
                    only the rules that the file adds or changes are reported."
        )]
        trial: Option<RuleFile>,
        #[graphql(default = 20_000, desc = "The maximum number of attempts to examine, up to 200,000.")] most: usize,
        #[graphql(default = 50, desc = "The maximum number of tasks to list.")] first: usize,
    ) -> Result<Findings> {
        let attempts = filter.attempts(Retries::All);
        let waste_request =
            WasteRequest { attempts, rules: rule, trial: trial.map(Into::into), max_attempts: most, max_tasks: first };
        Ok(waste::report(request(context), waste_request).await?.into())
    }

    /// The rules that are in force at the gateway.
    async fn rulebook(&self, context: &Context<'_>) -> Result<Rulebook> {
        Ok(findings::rule_list(request(context))?.into())
    }

    /// The caller's subscription to notifications by mail, and whether the gateway can send mail.
    #[graphql(complexity = "SEARCH_COST + child_complexity")]
    async fn notifications(&self, context: &Context<'_>) -> Result<Notifications> {
        Ok(gateway(context).subscriptions(request(context)).list().await?.into())
    }

    /// The combined cores and GPUs of the sites in each interval of a period. An interval without a sample is left out.
    #[graphql(complexity = "SEARCH_COST + 1000 * child_complexity")]
    async fn capacity_over_time(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The names of the sites to include. By default all sites.")] site: Option<Vec<String>>,
        #[graphql(desc = "The start of the period.")] since: LocalTime,
        #[graphql(desc = "The end of the period, which is not included.")] until: LocalTime,
        interval: Interval,
        #[graphql(default = "UTC", desc = "The IANA name of the time zone in which days and months begin.")]
        time_zone: String,
    ) -> Result<Vec<CapacityStep>> {
        let intervals = interval.split(since, until, &time_zone)?;
        Ok(convert(capacity::by_interval(request(context), site, &intervals).await?))
    }

    /// The work that each site delivered and the work that it pledged, by site and interval. Only sites with a
    /// benchmark score are listed. Managers, support and admins get every site, and site admins get their own sites.
    #[graphql(complexity = "2 * SEARCH_COST + 1000 * child_complexity")]
    async fn deliveries(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The start of the period.")] since: LocalTime,
        #[graphql(desc = "The end of the period, which is not included.")] until: LocalTime,
        interval: Interval,
        #[graphql(default = "UTC", desc = "The IANA name of the time zone in which days and months begin.")]
        time_zone: String,
    ) -> Result<Vec<Delivery>> {
        let intervals = interval.split(since, until, &time_zone)?;
        Ok(convert(pledges::delivered(request(context), &intervals).await?))
    }

    /// The nodes that the caller administers, sorted by site and name. Support and admins get all nodes, and site
    /// admins get the nodes of their sites.
    #[graphql(complexity = "SEARCH_COST + first.min(100_000) * child_complexity")]
    async fn nodes(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The names of the sites to include. By default all sites.")] site: Option<Vec<String>>,
        #[graphql(desc = "The host names of the nodes to list. By default all nodes.")] name: Option<Vec<String>>,
        #[graphql(default = 100, desc = "The maximum number of nodes to list.")] first: usize,
    ) -> Result<Vec<Node>> {
        let nodes = nodes::list(request(context), NodeFilter { sites: site, names: name }).await?;
        Ok(convert(nodes.into_iter().take(first)))
    }

    /// The catalogue of metrics that gridscope can measure on nodes. A site's own collectors can add other metrics.
    async fn metrics(&self) -> Vec<Metric> {
        convert(gridscope_schema::metrics::METRICS)
    }

    /// The agents that the caller administers, sorted by origin and host. Support and admins get all agents, and site
    /// admins get the agents of their sites.
    #[graphql(complexity = "SEARCH_COST + 100 * child_complexity")]
    async fn agents(&self, context: &Context<'_>) -> Result<Vec<Agent>> {
        Ok(convert(agents::list(request(context)).await?))
    }

    /// The tokens that the gateway has issued and the certificates that were invited, oldest first. For admins.
    #[graphql(complexity = "SEARCH_COST + child_complexity")]
    async fn tokens(&self, context: &Context<'_>) -> Result<Vec<Token>> {
        Ok(convert(access::list_tokens(gateway(context), request(context)).await?))
    }

    /// The imports that can be withdrawn. For admins.
    #[graphql(complexity = "SEARCH_COST + child_complexity")]
    async fn imports(&self, context: &Context<'_>) -> Result<Vec<Import>> {
        Ok(convert(imports::list(request(context)).await?))
    }
}
