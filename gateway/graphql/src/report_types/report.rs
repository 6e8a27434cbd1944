//! A report, and the parts that come before its sections.

use async_graphql::{Context, Object, Result};
use gridscope_report::{description, export};
use gridscope_schema::UnixSeconds;
use tokio::task::block_in_place;

use super::section::Section;
use super::values::{Level, Numbers};

pub struct Fact<'a>(pub &'a description::Fact);

/// A labelled value at the top of a report, such as the job's user.
#[Object]
impl Fact<'_> {
    /// The name of the fact.
    async fn label(&self) -> &str {
        &self.0.label
    }

    /// The value, formatted as text.
    async fn value(&self) -> &str {
        &self.0.value
    }
}

pub struct Tile<'a>(pub &'a description::Tile);

/// A headline statistic, such as the job's peak memory.
#[Object]
impl Tile<'_> {
    /// The name of the statistic.
    async fn label(&self) -> &str {
        &self.0.label
    }

    /// The value, formatted as text. A dash if the value is unknown.
    async fn value(&self) -> &str {
        &self.0.value
    }

    /// A phrase that puts the value in context, such as the amount that was requested.
    async fn detail(&self) -> &str {
        &self.0.detail
    }

    /// The value as a fraction of what was allocated. Null if that is unknown or does not apply.
    async fn share(&self) -> Option<f64> {
        self.0.share
    }

    /// How the value compares with its thresholds. Null if no threshold applies.
    async fn level(&self) -> Option<Level> {
        self.0.level.map(Level::from)
    }
}

pub struct MetricName<'a>(pub &'a description::MetricName);

/// A metric that can be selected for a report.
#[Object]
impl MetricName<'_> {
    /// The metric's name, as the query `metrics` lists it.
    async fn name(&self) -> &str {
        &self.0.name
    }

    /// The metric's title, for display.
    async fn title(&self) -> &str {
        &self.0.title
    }

    /// The metric's unit. Empty for a plain number.
    async fn unit(&self) -> &str {
        &self.0.unit
    }
}

pub struct Report(pub description::Report);

/// The contents of a report, from which both the web page and the PDF are made. The wording and the order of the
/// contents may change between releases.
#[Object]
impl Report {
    /// The report's title, which names its subject.
    async fn title(&self) -> &str {
        &self.0.title
    }

    /// The job's name, or the period that the report covers.
    async fn subtitle(&self) -> Option<&str> {
        self.0.subtitle.as_deref()
    }

    /// The time at which the report was made, in seconds since 1970.
    async fn made(&self) -> UnixSeconds {
        self.0.made
    }

    /// The IANA name of the time zone that the report's texts use.
    async fn time_zone(&self) -> &str {
        &self.0.time_zone
    }

    /// Whether the report can still change, as the report of a running job does.
    async fn live(&self) -> bool {
        self.0.live
    }

    /// Whether the data comes from the demo's simulation.
    async fn simulated(&self) -> bool {
        self.0.simulated
    }

    /// Warnings about the report's data, each a sentence. Show them before the rest of the report.
    async fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// The labelled values at the top of the report, such as the job's user, site and start time.
    async fn facts(&self) -> Vec<Fact<'_>> {
        self.0.facts.iter().map(Fact).collect()
    }

    /// The headline statistics.
    async fn tiles(&self) -> Vec<Tile<'_>> {
        self.0.tiles.iter().map(Tile).collect()
    }

    /// The sections, in the order in which they are shown.
    async fn sections(&self) -> Vec<Section<'_>> {
        self.0.sections.iter().map(Section).collect()
    }

    /// The times at which a job's resource use changes to a new level, in seconds since 1970. Every chart should mark
    /// these times.
    async fn changes(&self) -> Numbers<'_> {
        Numbers(&self.0.changes)
    }

    /// The metrics that have samples.
    async fn metrics(&self) -> Vec<MetricName<'_>> {
        self.0.metrics.iter().map(MetricName).collect()
    }

    /// The time at which the job started, in seconds since 1970. Null unless the subject is a job that has started.
    async fn started(&self) -> Option<UnixSeconds> {
        self.0.started
    }

    /// The report as a PDF file, encoded in Base64.
    #[graphql(complexity = "crate::limits::REPORT_COST")]
    async fn pdf(&self, context: &Context<'_>) -> Result<String> {
        Ok(gridscope_service::reports::pdf(crate::context::request(context), &self.0).await?)
    }

    /// The lines of the report's charts as CSV. For a period's report, the usage by month, site and VO as CSV.
    #[graphql(complexity = "crate::limits::REPORT_COST")]
    async fn csv(&self) -> String {
        block_in_place(|| export::csv(&self.0))
    }
}
