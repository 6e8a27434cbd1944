//! Builds the report of one attempt of a job.

mod findings;
mod history;
mod usage;

use gridscope_insight::job_metrics::Allocation;
use gridscope_insight::rules::{Rule, RuleResult};
use gridscope_insight::{Cause, Finding};
use gridscope_runtime::format;
use gridscope_schema::applications;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::facts::Footprint;
use gridscope_schema::facts::ProcessUsage;
use gridscope_schema::{UnixSeconds, hostlist};

pub use self::findings::causes_section;
pub use self::history::error_lane;
use self::usage::{Usage, requested_per_node};
use crate::choice::{By, Choice};
use crate::description::{Report, Section, TimeFormatter};
use crate::resampling::Resampled;
use crate::sections::NodeFactsByName;
use crate::table::Table;
use crate::text::truncate_to_width;
use crate::thresholds::Thresholds;
use crate::{categories, sections};

/// The maximum width of a list of hosts or metrics, in columns.
const MAX_LIST_WIDTH: usize = 200;
/// A job that is shorter than this may have ended before its first sample.
const SHORT_JOB_SECONDS: i64 = 60;

/// Everything from which the report of one attempt is built.
pub struct JobReportInput<'a> {
    pub attempt: &'a Attempt,
    /// The time at which a running attempt was last reported.
    pub as_of: Option<UnixSeconds>,
    /// The cause that ended the attempt, or that holds it back.
    pub cause: Option<Finding>,
    /// The attempt's diagnosis.
    pub causes: Vec<Cause>,
    /// Each rule, with its outcome for the attempt.
    pub rule_outcomes: Vec<(&'a Rule, RuleResult)>,
    pub footprint: Footprint,
    pub resampled: Resampled,
    pub nodes: NodeFactsByName,
    pub thresholds: Thresholds,
    pub script: Option<String>,
}

/// Returns an attempt's host list, with the number of its nodes if it has several.
fn node_list(attempt: &Attempt) -> Option<String> {
    let hosts = attempt.host.as_ref()?;
    let list = if hosts.len() > MAX_LIST_WIDTH { truncate_to_width(hosts, MAX_LIST_WIDTH) } else { hosts.clone() };
    match attempt.request.nodes {
        Some(count) if count > 1 => Some(format!("{list} ({count})")),
        _ => Some(list),
    }
}

impl JobReportInput<'_> {
    /// Completes `report`, which must already have the time at which it is made and its time zone.
    pub fn into_report(mut self, mut report: Report, choice: &Choice) -> Report {
        let attempt = self.attempt;
        let formatter = report.time_formatter();
        let wall_seconds = attempt.wall_seconds_at(self.as_of);
        self.set_chart_limits(choice);
        self.fill_in_allocated_gpus();

        report.title = format!("Job {}", attempt.description.job);
        report.subtitle = attempt.description.name.clone();
        report.started = attempt.started;
        report.live = attempt.is_last && attempt.state.is_active();
        report.metrics = categories::metric_names(self.measured_metrics());
        report.changes = self.resampled.phases.iter().skip(1).map(|phase| Some(phase.start as f64)).collect();
        self.add_facts(&mut report, &formatter);
        report.warnings.extend(self.warnings(choice));
        if attempt.started.is_none() && attempt.run.is_none() {
            report.warnings.push("Its program has not started, so nothing was measured.".into());
            report.add_facts([("On machines without starting", wall_seconds.map(format::duration))]);
            return report;
        }

        let usage = Usage { attempt, wall_seconds, footprint: &self.footprint, thresholds: &self.thresholds };
        report.tiles = usage.tiles();
        report.selection = self.selection(choice, &formatter);
        report.add_facts([("Tags", findings::tags(&self.rule_outcomes))]);
        report.add_sections([
            causes_section(&self.causes, &self.resampled.charts),
            findings::rules_section(&self.rule_outcomes),
            usage.footprint_section(&self.resampled.roofline),
            process_section(&self.footprint.processes),
            sections::phase_section(&self.resampled.phases, &formatter),
        ]);
        let charts = std::mem::take(&mut self.resampled.charts);
        report.add_sections(sections::chart_sections(charts, choice));
        report.add_sections([
            self.not_measured_section(wall_seconds),
            sections::node_section(&self.resampled, &self.nodes, choice, &self.thresholds),
            history::section(attempt, self.as_of, &self.resampled.events, &formatter),
            Section { listing: self.script, ..Section::new("Job script") },
        ]);
        report
    }

    fn measured_metrics(&self) -> impl Iterator<Item = &String> + Clone {
        self.footprint.metrics.iter().map(|summary| &summary.metric)
    }

    /// Gives a chart without a measured limit the attempt's request as its limit, and then fixes the charts' scales.
    fn set_chart_limits(&mut self, choice: &Choice) {
        // The request is for one node, so it does not limit a line that combines all nodes.
        if choice.by != Some(By::Job) {
            for chart in self.resampled.charts.iter_mut().filter(|chart| chart.limit.is_none()) {
                chart.limit = requested_per_node(self.attempt, &self.footprint, &chart.metric);
            }
        }
        sections::fix_scales(&mut self.resampled.charts, choice);
    }

    /// Takes the GPUs of a node without GPU samples from the scheduler's allocation.
    fn fill_in_allocated_gpus(&mut self) {
        let allotment = Allocation::new(self.attempt, self.nodes.len());
        for node in self.resampled.nodes.iter_mut().filter(|node| node.gpus.is_empty()) {
            node.gpus = allotment.gpus_on(&node.name).unwrap_or_default().iter().map(u32::to_string).collect();
        }
    }

    fn add_facts(&self, report: &mut Report, formatter: &TimeFormatter) {
        let attempt = self.attempt;
        let description = &attempt.description;
        let outcome = history::attempt_outcome(attempt);
        let state = match &self.cause {
            Some(cause) => format!("{outcome}: {}", cause.meaning),
            None => outcome,
        };
        let has_other_attempts = attempt.retry > 0 || !attempt.is_last;
        report.add_facts([
            ("State", Some(state)),
            ("User", Some(description.user.clone())),
            ("Task", (description.task != attempt.scheduler_id).then(|| description.task.clone())),
            ("Scheduler id", (attempt.scheduler_id != description.job).then(|| attempt.scheduler_id.clone())),
            ("Retry", has_other_attempts.then(|| attempt.retry.to_string())),
            ("Project", description.project.clone()),
            ("Site", attempt.site.clone()),
            ("Partition", description.partition.clone()),
            ("QOS", description.qos.clone()),
            ("Application", applications::of_attempt(attempt).map(String::from)),
            ("Nodes", node_list(attempt)),
            ("Submitted", (attempt.submitted != 0).then(|| formatter.format(attempt.submitted))),
            ("Started", attempt.started.map(|time| formatter.format(time))),
            ("Ended", attempt.ended.map(|time| formatter.format(time))),
            ("Waited", attempt.wait_seconds().map(format::duration)),
        ]);
    }

    /// Says which part of the run the report shows. Returns `None` if it shows all of it.
    fn selection(&self, choice: &Choice, formatter: &TimeFormatter) -> Option<String> {
        let mut parts = Vec::new();
        if choice.hosts.is_some() {
            let names = hostlist::compress(self.resampled.nodes.iter().map(|node| node.name.as_str()));
            let names = truncate_to_width(&names, MAX_LIST_WIDTH);
            parts.push(format!("{} of {} nodes ({names})", self.resampled.nodes.len(), self.nodes.len()));
        }
        if choice.since.is_some() || choice.until.is_some() {
            let run = self.attempt.started.unwrap_or(0)..=self.attempt.ended.or(self.as_of).unwrap_or(i64::MAX);
            let (start, end) = choice.select_span(&run).into_inner();
            let end = if end == i64::MAX { "now".into() } else { formatter.format(end) };
            parts.push(format!("the time from {} to {end}", formatter.format(start)));
        }
        if let Some(metrics) = &choice.metrics {
            parts.push(format::counted(metrics.len() as u64, "chosen metric"));
        }
        (!parts.is_empty()).then(|| {
            format!(
                "This is an excerpt. The charts and the statistics by node show only {}. The headline numbers, the \
                 findings and the footprint table cover the whole run.",
                parts.join(", and ")
            )
        })
    }

    /// Lists the selected metrics that the attempt has no samples of.
    fn unavailable_metrics(&self, choice: &Choice) -> String {
        let selected = choice.metrics.iter().flatten();
        let unavailable = selected.filter(|metric| !self.measured_metrics().any(|measured| measured == *metric));
        unavailable.map(String::as_str).collect::<Vec<_>>().join(", ")
    }

    /// Lists the selected hosts that the attempt did not run on.
    fn unavailable_hosts(&self, choice: &Choice) -> String {
        let mut hosts = choice.hosts.as_deref().and_then(|list| hostlist::expand(list).ok()).unwrap_or_default();
        hosts.retain(|host| !self.nodes.contains_key(&hostlist::short_name(host)));
        hostlist::compress(hosts.iter().map(String::as_str))
    }

    fn warnings(&self, choice: &Choice) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.attempt.is_estimated {
            warnings.push("Only the scheduler's counters show this attempt, so its times are estimates.".into());
        }
        if self.attempt.is_implausible {
            warnings.push("One of the attempt's dates or numbers is implausible.".into());
        }
        if !self.footprint.metrics.is_empty() && self.resampled.metrics().is_empty() {
            warnings.push("There are no samples from the chosen nodes in the chosen time.".into());
        }
        let metrics = self.unavailable_metrics(choice);
        if !metrics.is_empty() {
            warnings.push(format!("The job has no samples of {}.", truncate_to_width(&metrics, MAX_LIST_WIDTH)));
        }
        let hosts = self.unavailable_hosts(choice);
        if !hosts.is_empty() {
            warnings.push(format!("The job did not run on {}.", truncate_to_width(&hosts, MAX_LIST_WIDTH)));
        }
        warnings.extend(self.resampled.omissions.iter().cloned());
        warnings
    }

    fn not_measured_section(&self, wall_seconds: Option<i64>) -> Section {
        let has_gpus = self.attempt.request.gpus.is_some_and(|gpus| gpus > 0);
        let mut section = sections::not_measured_section(self.measured_metrics(), has_gpus);
        if self.footprint.metrics.is_empty() && wall_seconds.is_some_and(|seconds| seconds < SHORT_JOB_SECONDS) {
            section.note = Some("A job this short can fall between two samples.".into());
        }
        section
    }
}

fn process_section(processes: &[ProcessUsage]) -> Section {
    const TITLE: &str = "Busiest processes";
    let table = Table::builder(TITLE, processes).text("Name", |process| Some(process.name.clone())).number(
        "CPU time",
        "s",
        |process| Some(process.cpu_millis as f64 / 1000.0),
    );
    Section::with_tables(TITLE, [table.finish()])
}
