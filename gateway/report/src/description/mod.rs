//! The contents of a report, without any layout.
//!
//! The field names are those of the API: a share link returns a report as JSON, and GraphQL has the same fields.

mod chart;
mod drawing;
mod table;
mod time_format;
mod values;

use gridscope_schema::UnixSeconds;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

pub use self::chart::{Chart, ChartKind, Line};
pub use self::drawing::{Anchor, Drawing, Label, Point, Shape, rectangle};
pub use self::table::{Column, Table};
pub use self::time_format::TimeFormatter;
pub use self::values::{Level, Numbers, UNKNOWN};

/// A labelled value at the top of a report, such as the job's user.
#[derive(Serialize)]
pub struct Fact {
    pub label: String,
    pub value: String,
}

/// A headline statistic, such as the job's peak memory.
#[derive(Default, Serialize)]
pub struct Tile {
    pub label: String,
    /// The formatted value, or [`UNKNOWN`].
    pub value: String,
    /// A phrase that puts the value in context, such as the amount that was requested.
    pub detail: String,
    /// The value as a fraction of what was allocated.
    pub share: Option<f64>,
    /// How the value compares with its thresholds, if it has any.
    pub level: Option<Level>,
}

impl Tile {
    pub fn new(label: &str, value: Option<String>, detail: impl Into<String>) -> Tile {
        Tile { label: label.into(), value: value.unwrap_or(UNKNOWN.into()), detail: detail.into(), ..Tile::default() }
    }
}

/// A notable pattern in a job's metrics, such as an idle GPU, or a rule's finding.
#[derive(Clone, Serialize, Deserialize)]
pub struct Observation {
    /// A sentence that states the observation, with its numbers.
    pub text: String,
    /// The metrics whose charts show the observation.
    pub metrics: Vec<String>,
}

impl Observation {
    pub(crate) fn new(text: String, metrics: &[&str]) -> Observation {
        Observation { text, metrics: metrics.iter().map(|metric| metric.to_string()).collect() }
    }
}

/// A part of a report. Its contents are shown in the order of these fields.
#[derive(Default, Serialize)]
pub struct Section {
    pub title: String,
    /// Whether the section is shown with the tiles, before all other sections.
    pub leads: bool,
    /// A sentence below the title.
    pub note: Option<String>,
    pub observations: Vec<Observation>,
    pub charts: Vec<Chart>,
    pub drawings: Vec<Drawing>,
    pub tables: Vec<Table>,
    /// Preformatted text, such as a job script.
    pub listing: Option<String>,
}

impl Section {
    pub fn new(title: &str) -> Section {
        Section { title: title.into(), ..Section::default() }
    }

    /// Returns a section with those of the tables that have rows.
    pub fn with_tables(title: &str, tables: impl IntoIterator<Item = Table>) -> Section {
        let tables = tables.into_iter().filter(|table| table.row_count() > 0).collect();
        Section { tables, ..Section::new(title) }
    }

    pub fn is_empty(&self) -> bool {
        self.note.is_none()
            && self.observations.is_empty()
            && self.charts.is_empty()
            && self.drawings.is_empty()
            && self.tables.is_empty()
            && self.listing.is_none()
    }
}

/// A metric that a reader can select.
#[derive(Serialize)]
pub struct MetricName {
    pub name: String,
    pub title: String,
    /// The metric's unit. It is empty for a plain number.
    pub unit: String,
}

/// Everything that a report shows. The web page and the PDF are both made from it.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub title: String,
    /// The job's name, or the period that the report covers.
    pub subtitle: Option<String>,
    /// The time at which the report was made.
    pub made: UnixSeconds,
    /// The IANA name of the time zone that the report's texts use.
    pub time_zone: String,
    /// Whether the report can still change, as that of a running job does.
    pub live: bool,
    /// Whether the data comes from the demo's simulation.
    pub simulated: bool,
    /// Warnings about the report's data, which are shown before the rest of the report.
    pub warnings: Vec<String>,
    pub facts: Vec<Fact>,
    pub tiles: Vec<Tile>,
    pub sections: Vec<Section>,
    /// The times at which a job's phases change, in seconds since 1970. Every chart marks them.
    pub changes: Numbers,
    /// The metrics that have samples.
    pub metrics: Vec<MetricName>,
    /// The time at which the job started.
    pub started: Option<UnixSeconds>,
    /// The table that is the report's CSV. It can have more columns than fit on a page.
    #[serde(skip)]
    pub export: Option<Table>,
    /// Says which nodes, time and metrics the reader chose, if not all. A page shows this in its controls, and a PDF
    /// must state it.
    #[serde(skip)]
    pub selection: Option<String>,
}

impl Report {
    /// Adds the facts that have a value, each given as its label and its value.
    pub fn add_facts<'a>(&mut self, facts: impl IntoIterator<Item = (&'a str, Option<String>)>) {
        for (label, value) in facts {
            if let Some(value) = value {
                self.facts.push(Fact { label: label.into(), value });
            }
        }
    }

    /// Adds the sections that are not empty.
    pub fn add_sections(&mut self, sections: impl IntoIterator<Item = Section>) {
        self.sections.extend(sections.into_iter().filter(|section| !section.is_empty()));
    }

    /// Returns a formatter for times in the report's time zone.
    pub fn time_formatter(&self) -> TimeFormatter {
        TimeFormatter(TimeZone::get(&self.time_zone).unwrap_or(TimeZone::UTC))
    }
}
