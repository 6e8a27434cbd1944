//! The report of one attempt.

use gridscope_insight::Finding;
use gridscope_insight::measured::Allotment;
use gridscope_insight::rules::{Outcome, Rule};
use gridscope_runtime::format;
use gridscope_runtime::format::counted;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::facts::{Exit, Footprint, Step};
use gridscope_schema::series::Event;
use gridscope_schema::{UnixSeconds, hostlist};

use crate::choice::{By, Choice};
use crate::description::{Chart, Clock, Report, Section};
use crate::figures::{Bar, Lane};
use crate::gathering::Resampled;
use crate::sections::Nodes;
use crate::summary::Use;
use crate::table::Table;
use crate::thresholds::Thresholds;
use crate::{categories, figures, findings, sections};

const MAX_DRAWN_STEPS: usize = 24;
/// Beside what stands out.
const MAX_LEADING_CHARTS: usize = 4;

pub struct Job<'a> {
    pub attempt: &'a Attempt,
    /// Up to when it is known, if it runs.
    pub as_of: Option<UnixSeconds>,
    /// What ended it, or holds it back.
    pub finding: Option<Finding>,
    pub judged: Vec<(&'a Rule, Outcome)>,
    pub footprint: Footprint,
    pub gathered: Resampled,
    pub nodes: Nodes,
    pub thresholds: Thresholds,
    pub script: Option<String>,
}

fn outcome(state: &str, exit: Option<Exit>) -> String {
    match exit {
        Some(Exit::Code(code)) => format!("{state}, exit code {code}"),
        Some(Exit::Signal(signal)) => format!("{state}, signal {signal}"),
        None => state.into(),
    }
}

fn state_of(attempt: &Attempt) -> String {
    let state = if attempt.is_lost() { "outcome unknown" } else { attempt.state.into() };
    outcome(state, attempt.exit_code.map(Exit::Code).or(attempt.signal.map(Exit::Signal)))
}

fn step_state(step: &Step) -> String {
    outcome(&step.state.as_deref().unwrap_or("unknown").to_lowercase().replace('_', " "), step.exit)
}

fn step_lane(step: &Step) -> Option<Lane> {
    let (from, note) = (step.started?, step_state(step));
    let colour = match step.state.as_deref() {
        _ if step.has_failed() => "failed",
        Some("COMPLETED") => "succeeded",
        _ => "cancelled",
    };
    let label = format!("{} {}", step.id, step.name.as_deref().filter(|name| *name != step.id).unwrap_or_default());
    let bar = Bar { from, to: from + step.wall_seconds.unwrap_or(0), colour, hint: format!("{label}: {note}") };
    Some(Lane { label, note, bars: vec![bar] })
}

pub fn error_lane(events: &[(String, Event)]) -> Option<Lane> {
    let bar = |(host, event): &(String, Event)| Bar {
        from: event.at,
        to: event.at,
        colour: "failed",
        hint: format!("{host}: {}", sections::event_name(event.kind)),
    };
    let note = if let [(_, only)] = events {
        sections::event_name(only.kind).into()
    } else {
        counted(events.len() as u64, "error")
    };
    (!events.is_empty()).then(|| Lane { label: "system errors".into(), note, bars: events.iter().map(bar).collect() })
}

impl Job<'_> {
    fn add_facts(&self, report: &mut Report, clock: &Clock) {
        let (attempt, about) = (self.attempt, &self.attempt.description);
        let meaning = self.finding.as_ref().map(|finding| format!(": {}", finding.meaning)).unwrap_or_default();
        let nodes =
            attempt.request.nodes.filter(|nodes| *nodes > 1).map(|nodes| format!(" ({nodes})")).unwrap_or_default();
        let brief = |list: &String| if list.len() > 200 { figures::cut(list, 200) } else { list.clone() };
        report.add_facts([
            ("State", Some(state_of(attempt) + &meaning)),
            ("User", Some(about.user.clone())),
            ("Task", Some(about.task.clone()).filter(|task| *task != attempt.scheduler_id)),
            ("Scheduler id", Some(attempt.scheduler_id.clone()).filter(|id| *id != about.job)),
            ("Retry", (attempt.retry > 0 || !attempt.is_last).then(|| attempt.retry.to_string())),
            ("Project", about.project.clone()),
            ("Site", attempt.site.clone()),
            ("Partition", about.partition.clone()),
            ("Nodes", attempt.host.as_ref().map(|list| brief(list) + &nodes)),
            ("Submitted", Some(attempt.submitted).filter(|at| *at != 0).map(|at| clock.time(at))),
            ("Started", attempt.started.map(|at| clock.time(at))),
            ("Ended", attempt.ended.map(|at| clock.time(at))),
            ("Waited", attempt.wait_seconds().map(format::duration)),
        ]);
    }

    fn history(&self, clock: &Clock) -> Section {
        let (attempt, steps, events) = (self.attempt, &self.attempt.accounts.steps, &self.gathered.events);
        let table = Table::of("Steps", steps)
            .text("Step", |step| Some(step.id.clone()))
            .text("Name", |step| step.name.clone())
            .text("Outcome", |step| Some(step_state(step)))
            .text("Started", |step| Some(clock.time(step.started?)))
            .number("Wall time", "s", |step| Some(step.wall_seconds? as f64))
            .number("CPU time", "s", |step| Some(step.cpu_millis? as f64 / 1000.0))
            .number("Memory", "B", |step| Some(step.memory_bytes? as f64));
        let mut section = Section::of_tables("Steps and errors", [table.done(), sections::errors(events, clock)]);
        let end = if attempt.is_open { self.as_of } else { attempt.ended };
        if let Some((from, to)) = attempt.started.zip(end).filter(|_| !section.is_empty() && !attempt.is_implausible) {
            let bar = Bar { from, to, colour: attempt.state.into(), hint: state_of(attempt) };
            let job = Lane { label: "the job".into(), note: state_of(attempt), bars: vec![bar] };
            let drawn = steps.iter().enumerate().filter(|(place, step)| *place < MAX_DRAWN_STEPS || step.has_failed());
            let steps = drawn.filter_map(|(_, step)| step_lane(step)).take(2 * MAX_DRAWN_STEPS);
            let lanes = Vec::from_iter([job].into_iter().chain(steps).chain(error_lane(events)));
            section.drawings.push(figures::timeline(
                "The job, its steps and its nodes' errors",
                &lanes,
                from,
                to,
                clock,
            ));
        }
        let left_out = u64::from(attempt.accounts.step_count).saturating_sub(steps.len() as u64);
        section.note = (left_out > 0).then(|| format!("Not kept: {}.", counted(left_out, "further step")));
        section
    }

    /// What was asked for that it does not have.
    fn lacking(&self, choice: &Choice) -> Vec<String> {
        let is_read = |metric: &String| self.footprint.metrics.iter().any(|it| it.metric == *metric);
        let metrics = Vec::from_iter(choice.metrics.iter().flatten().filter(|metric| !is_read(metric)).cloned());
        let mut hosts = choice.hosts.as_deref().and_then(|list| hostlist::expand(list).ok()).unwrap_or_default();
        hosts.retain(|host| !self.nodes.contains_key(&hostlist::short_name(host)));
        let lists = [
            ("It has no readings of", metrics.join(", ")),
            ("It did not run on", hostlist::compress(hosts.iter().map(String::as_str))),
        ];
        lists
            .iter()
            .filter(|(_, list)| !list.is_empty())
            .map(|(words, list)| format!("{words} {}.", figures::cut(list, 200)))
            .collect()
    }

    fn at_a_glance(&self) -> Section {
        let observations = self.gathered.observations.clone();
        let mut charts: Vec<Chart> = Vec::new();
        for metric in observations.iter().flat_map(|it| &it.metrics) {
            let is_new = charts.len() < MAX_LEADING_CHARTS && charts.iter().all(|chart| chart.metric != *metric);
            charts.extend(self.gathered.charts.iter().find(|chart| is_new && chart.metric == *metric).cloned());
        }
        Section { leads: true, observations, charts, ..Section::new("At a glance") }
    }

    /// `report` has what is not the job's: when it is made, and for which zone.
    pub fn describe(mut self, mut report: Report, choice: &Choice) -> Report {
        let (attempt, clock, mut charts) = (self.attempt, report.clock(), std::mem::take(&mut self.gathered.charts));
        let wall_seconds = attempt.wall_seconds_at(self.as_of);
        let used = Use { attempt, wall_seconds, footprint: &self.footprint, thresholds: &self.thresholds };
        for chart in charts.iter_mut().filter(|chart| chart.limit.is_none() && choice.by != Some(By::Job)) {
            chart.limit = used.given(&chart.metric);
        }
        sections::fix_scales(&mut charts, choice);
        self.gathered.charts = charts;
        let allotment = Allotment::new(attempt, self.nodes.len());
        for node in self.gathered.nodes.iter_mut().filter(|node| node.gpus.is_empty()) {
            node.gpus = allotment.gpus_on(&node.name).unwrap_or_default().iter().map(u32::to_string).collect();
        }

        report.title = format!("Job {}", attempt.description.job);
        (report.subtitle, report.started) = (attempt.description.name.clone(), attempt.started);
        report.live = attempt.is_last && attempt.state.is_active();
        report.metrics = categories::names(self.footprint.metrics.iter().map(|summary| &summary.metric));
        report.changes = self.gathered.phases.iter().skip(1).map(|phase| Some(phase.start as f64)).collect();
        self.add_facts(&mut report, &clock);
        let has_readings = !self.footprint.metrics.is_empty();
        let caveats = [
            (attempt.is_estimated, "Only the scheduler's counters show this attempt, so its times are estimates."),
            (attempt.is_implausible, "One of its dates or figures cannot be right."),
            (
                has_readings && self.gathered.metrics().is_empty(),
                "Nothing was read on the chosen nodes in the chosen time.",
            ),
        ];
        report.warnings.extend(caveats.iter().filter(|(holds, _)| *holds).map(|(_, text)| (*text).into()));
        report.warnings.extend(self.lacking(choice));
        report.warnings.extend(self.gathered.omissions.iter().cloned());
        if attempt.started.is_none() && attempt.run.is_none() {
            report.warnings.push("Its program has not started, so nothing was measured.".into());
            report.add_facts([("On machines without starting", wall_seconds.map(format::duration))]);
            return report;
        }
        report.tiles = used.tiles();
        report.add_facts([("Tags", findings::tags(&self.judged))]);

        let roofline = figures::roofline(&self.gathered.roofline, used.roofs());
        let lacks_peaks = used.spider().is_none() || (roofline.is_some() && used.roofs().is_none());
        let peaks = if lacks_peaks { " Plots against the hardware need its peaks (node.types)." } else { "" };
        let footprint = Section {
            note: has_readings.then(|| format!("Over the whole run: of each node, or of each GPU.{peaks}")),
            drawings: used.spider().into_iter().chain(roofline).collect(),
            ..Section::of_tables("Footprint", [used.table()])
        };
        let metrics = self.footprint.metrics.iter().map(|summary| &summary.metric);
        let mut missing = sections::not_measured(metrics, attempt.request.gpus > Some(0));
        if !has_readings && wall_seconds.is_some_and(|seconds| seconds < 60) {
            missing.note = Some("A job this short can fall between two samples.".into());
        }
        let (glance, history) = (self.at_a_glance(), self.history(&clock));
        let phases = sections::phases(&self.gathered.phases, &clock);
        let nodes = sections::nodes(&self.gathered, &self.nodes, choice, &self.thresholds);
        report.add_sections([findings::section(&self.judged), glance, footprint, phases]);
        report.add_sections(sections::by_category(self.gathered.charts, choice));
        report.add_sections([missing, nodes, history, Section { listing: self.script, ..Section::new("Job script") }]);
        report
    }
}
