//! Charts over time.

use async_graphql::{Enum, Object};
use gridscope_report::description;

use super::values::Numbers;

/// How a chart's lines are drawn.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "description::ChartKind", rename_items = "camelCase")]
pub enum ChartKind {
    /// Each line is drawn in its own colour.
    Lines,
    /// The lines are quantiles of many series, and are drawn in one colour.
    Bands,
    /// The lines are drawn as stacked bars.
    Bars,
}

pub struct Line<'a>(pub &'a description::Line);

/// One series of a chart, with a value, a range or both for each interval. A list that does not apply is empty.
#[Object]
impl Line<'_> {
    /// The name of the series, such as a node's name.
    async fn label(&self) -> &str {
        &self.0.label
    }

    /// The line's colour, in the format that the type `Shape` describes. Null means the next colour of the default
    /// palette.
    async fn colour(&self) -> Option<&str> {
        self.0.colour.as_deref()
    }

    /// The mean of the samples in each interval.
    async fn values(&self) -> Numbers<'_> {
        Numbers(&self.0.values)
    }

    /// The lower end of the line's range in each interval, which is usually the minimum of the samples.
    async fn low(&self) -> Numbers<'_> {
        Numbers(&self.0.low)
    }

    /// The upper end of the line's range in each interval, which is usually the maximum of the samples.
    async fn high(&self) -> Numbers<'_> {
        Numbers(&self.0.high)
    }
}

pub struct Chart<'a>(pub &'a description::Chart);

/// A chart of one metric over time.
#[Object]
impl Chart<'_> {
    /// The metric's name, as the query `metrics` lists it. Empty if the chart shows something that is not measured on
    /// nodes.
    async fn metric(&self) -> &str {
        &self.0.metric
    }

    /// The chart's title.
    async fn title(&self) -> &str {
        &self.0.title
    }

    /// A phrase that says what the lines stand for, such as "by node".
    async fn note(&self) -> &str {
        &self.0.note
    }

    /// The unit of the values. Empty for a plain number.
    async fn unit(&self) -> &str {
        &self.0.unit
    }

    /// How the lines are drawn.
    async fn kind(&self) -> ChartKind {
        self.0.kind.into()
    }

    /// The start of each interval and the end of the last interval, in seconds since 1970.
    async fn edges(&self) -> Numbers<'_> {
        Numbers(&self.0.edges)
    }

    /// The series that the chart shows.
    async fn lines(&self) -> Vec<Line<'_>> {
        self.0.lines.iter().map(Line).collect()
    }

    /// The rows of a heat map below the chart, one for each series. If there are too many series to include all, the
    /// rows are sorted by their mean, highest first.
    async fn heat(&self) -> Vec<Line<'_>> {
        self.0.heat.iter().map(Line).collect()
    }

    /// The highest value that the metric can reach, such as the job's memory limit. Null if no limit is known.
    async fn limit(&self) -> Option<f64> {
        self.0.limit
    }

    /// The value that the vertical axis must at least reach. Null if the axis is fitted to the values.
    async fn top(&self) -> Option<f64> {
        self.0.top
    }
}
