//! Charts over time. The web pages and the PDF each draw them from these values.

use serde::{Deserialize, Serialize};

use super::values::Numbers;

/// How a chart's lines are drawn.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ChartKind {
    /// Each line has its own colour.
    #[default]
    Lines,
    /// The lines are quantiles of many series, and are drawn in one colour.
    Bands,
    /// The lines are stacked bars.
    Bars,
}

/// One series of a chart, with a value, a range or both for each interval. A list that does not apply is empty.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Line {
    pub label: String,
    /// A colour as in a [`Shape`](super::Shape), or `None` for the next colour of the palette.
    pub colour: Option<String>,
    /// The mean of each interval's samples.
    pub values: Numbers,
    /// The minimum of each interval's samples.
    pub low: Numbers,
    /// The maximum of each interval's samples, which keeps short peaks visible.
    pub high: Numbers,
}

/// One metric over time.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Chart {
    /// The metric's name. It is empty if the chart shows something that is not measured on nodes.
    pub metric: String,
    pub title: String,
    /// A phrase that says what the lines stand for.
    pub note: String,
    /// The unit of the values. It is empty for a plain number.
    pub unit: String,
    pub kind: ChartKind,
    /// The start of each interval and the end of the last, in seconds since 1970.
    pub edges: Numbers,
    pub lines: Vec<Line>,
    /// The rows of a heat map below the chart. If they are a selection, the row with the highest mean comes first.
    pub heat: Vec<Line>,
    /// The highest value that a line can reach.
    pub limit: Option<f64>,
    /// The value that the vertical axis must at least reach, if its scale is fixed.
    pub top: Option<f64>,
}

impl Chart {
    /// Returns the values and range ends of all lines, without the gaps.
    pub fn known_values(&self) -> impl Iterator<Item = f64> {
        let lists = self.lines.iter().flat_map(|line| [&line.values, &line.low, &line.high]);
        lists.flat_map(|numbers| &numbers.0).copied().filter(|number| !number.is_nan())
    }
}
