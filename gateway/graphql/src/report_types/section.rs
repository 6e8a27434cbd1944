//! The sections of a report.

use async_graphql::Object;
use gridscope_report::description;

use super::chart::Chart;
use super::drawing::Drawing;
use super::table::Table;

pub struct Observation<'a>(pub &'a description::Observation);

/// A notable pattern in a job's metrics, or a rule's finding. An example is "1 of 4 GPUs is idle: n01 GPU 3."
#[Object]
impl Observation<'_> {
    /// A sentence that states the observation, with its numbers.
    async fn text(&self) -> &str {
        &self.0.text
    }

    /// The names of the metrics whose charts show the observation.
    async fn metrics(&self) -> &[String] {
        &self.0.metrics
    }
}

pub struct Section<'a>(pub &'a description::Section);

/// A section of a report. Its contents are shown in the order of this type's fields.
#[Object]
impl Section<'_> {
    /// The section's heading.
    async fn title(&self) -> &str {
        &self.0.title
    }

    /// Whether the section is shown next to the report's headline statistics (`Report.tiles`), before all other
    /// sections.
    async fn leads(&self) -> bool {
        self.0.leads
    }

    /// A sentence to show below the heading.
    async fn note(&self) -> Option<&str> {
        self.0.note.as_deref()
    }

    /// The notable patterns in the job's metrics, such as an idle GPU, or the findings of rules.
    async fn observations(&self) -> Vec<Observation<'_>> {
        self.0.observations.iter().map(Observation).collect()
    }

    /// The charts over time, which a client draws from their values.
    async fn charts(&self) -> Vec<Chart<'_>> {
        self.0.charts.iter().map(Chart).collect()
    }

    /// The plots that are already drawn, as shapes and labels.
    async fn drawings(&self) -> Vec<Drawing<'_>> {
        self.0.drawings.iter().map(Drawing::from).collect()
    }

    /// The section's tables.
    async fn tables(&self) -> Vec<Table<'_>> {
        self.0.tables.iter().map(Table).collect()
    }

    /// Preformatted text, such as a job script.
    async fn listing(&self) -> Option<&str> {
        self.0.listing.as_deref()
    }
}
