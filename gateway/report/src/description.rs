//! What a report shows, with no word on where.

use async_graphql::{Enum, InputValueError, InputValueResult, Number, Scalar, ScalarType, SimpleObject, Value};
use gridscope_schema::UnixSeconds;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::figures::Drawing;
use crate::table::Table;

/// NaN is a gap.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Numbers(pub Vec<f64>);

/// A list of numbers, in which null is a gap. It is one value, as a report has very many.
#[Scalar]
impl ScalarType for Numbers {
    fn parse(value: Value) -> InputValueResult<Self> {
        Err(InputValueError::expected_type(value))
    }

    fn to_value(&self) -> Value {
        Value::List(self.0.iter().map(|number| Number::from_f64(*number).map_or(Value::Null, Value::Number)).collect())
    }
}

impl FromIterator<Option<f64>> for Numbers {
    fn from_iter<I: IntoIterator<Item = Option<f64>>>(values: I) -> Self {
        Numbers(values.into_iter().map(|value| value.unwrap_or(f64::NAN)).collect())
    }
}

impl Numbers {
    pub fn get(&self, place: usize) -> Option<f64> {
        self.0.get(place).copied().filter(|number| !number.is_nan())
    }

    /// To this many significant digits.
    pub fn rounded(values: impl Iterator<Item = Option<f64>>, digits: i32) -> Numbers {
        let round = |value: f64| {
            let exponent = value.abs().max(1e-9).log10().floor() as i32 + 1 - digits;
            let factor = 10f64.powi(exponent.abs());
            if exponent < 0 { (value * factor).round() / factor } else { (value / factor).round() * factor }
        };
        values.map(|value| value.map(round)).collect()
    }
}

/// How a figure stands against its thresholds.
#[derive(Enum, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[graphql(rename_items = "camelCase")]
#[serde(rename_all = "camelCase")]
pub enum Level {
    /// Within them.
    Good,
    /// Past the first.
    Caution,
    /// Past both.
    Alert,
}

/// A named value.
#[derive(SimpleObject, Serialize)]
pub struct Fact {
    /// What it is.
    pub label: String,
    /// In words.
    pub value: String,
}

/// A figure to be seen first.
#[derive(SimpleObject, Default, Serialize)]
pub struct Tile {
    /// What it is.
    pub label: String,
    /// In words. A dash where it is unknown.
    pub value: String,
    /// What it is to be held against.
    pub detail: String,
    /// How much that is of what was given, as a fraction.
    pub share: Option<f64>,
    /// Null if it is not judged.
    pub level: Option<Level>,
}

impl Tile {
    pub fn new(label: &str, value: Option<String>, detail: impl Into<String>) -> Tile {
        Tile { label: label.into(), value: value.unwrap_or(UNKNOWN.into()), detail: detail.into(), ..Tile::default() }
    }
}

/// Something that stands out in the readings.
#[derive(SimpleObject, Clone, Serialize, Deserialize)]
pub struct Observation {
    /// In a sentence, with its figures.
    pub text: String,
    /// The metrics whose charts show it.
    pub metrics: Vec<String>,
}

/// How a chart's lines are drawn.
#[derive(Enum, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[graphql(rename_items = "camelCase")]
#[serde(rename_all = "camelCase")]
pub enum ChartKind {
    /// Each in its own colour.
    #[default]
    Lines,
    /// They are quantiles of many, in one colour.
    Bands,
    /// Piled up.
    Bars,
}

/// A value, a range or both for each of a chart's intervals. What it lacks is empty.
#[derive(SimpleObject, Clone, Default, Serialize, Deserialize)]
pub struct Line {
    /// What it is of.
    pub label: String,
    /// As in a drawing. Null for the next of the usual ones.
    pub colour: Option<String>,
    /// The mean of each interval's readings.
    pub values: Numbers,
    /// The least of them.
    pub low: Numbers,
    /// The greatest, so that no peak is lost.
    pub high: Numbers,
}

/// One metric over time.
#[derive(SimpleObject, Clone, Default, Serialize, Deserialize)]
pub struct Chart {
    /// Its name in `metrics`. Empty for what is not measured on nodes.
    pub metric: String,
    /// In plain words.
    pub title: String,
    /// What its lines are of.
    pub note: String,
    /// Empty for a plain number.
    pub unit: String,
    /// How it is drawn.
    pub kind: ChartKind,
    /// Where each interval begins, and the last ends, in seconds since 1970.
    pub edges: Numbers,
    /// What is drawn.
    pub lines: Vec<Line>,
    /// The rows of a heat map below it. Where they are a choice, the highest mean comes first.
    pub heat: Vec<Line>,
    /// The most that a line can reach.
    pub limit: Option<f64>,
    /// With a fixed scale, the least that the axis reaches.
    pub top: Option<f64>,
}

impl Chart {
    pub fn numbers(&self) -> impl Iterator<Item = f64> {
        let all = self.lines.iter().flat_map(|line| [&line.values, &line.low, &line.high]);
        all.flat_map(|numbers| &numbers.0).copied().filter(|number| !number.is_nan())
    }
}

/// A part of a report. Its members come in this order.
#[derive(SimpleObject, Default, Serialize)]
pub struct Section {
    /// Its heading.
    pub title: String,
    /// Whether it belongs with the tiles, before all else.
    pub leads: bool,
    /// A sentence below the heading.
    pub note: Option<String>,
    /// What stands out.
    pub observations: Vec<Observation>,
    /// Series over time.
    pub charts: Vec<Chart>,
    /// Figures that are drawn already.
    pub drawings: Vec<Drawing>,
    /// Tables.
    pub tables: Vec<Table>,
    /// Text to be shown as it is.
    pub listing: Option<String>,
}

impl Section {
    pub fn new(title: &str) -> Section {
        Section { title: title.into(), ..Section::default() }
    }

    pub fn of_tables(title: &str, tables: impl IntoIterator<Item = Table>) -> Section {
        Section { tables: tables.into_iter().filter(|table| table.rows() > 0).collect(), ..Section::new(title) }
    }

    pub fn is_empty(&self) -> bool {
        self.charts.len() + self.drawings.len() + self.tables.len() + self.observations.len() == 0
            && self.note.is_none()
            && self.listing.is_none()
    }
}

/// A metric that can be chosen.
#[derive(SimpleObject, Serialize)]
pub struct MetricName {
    /// As in `metrics`.
    pub name: String,
    /// In plain words.
    pub title: String,
    /// Empty for a plain number.
    pub unit: String,
}

/// What the page and the PDF are both made from.
#[derive(SimpleObject, Default, Serialize)]
#[graphql(name = "ReportContent")]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// What it is of.
    pub title: String,
    /// A job's name, or a period.
    pub subtitle: Option<String>,
    /// When it was made, in seconds since 1970.
    pub made: UnixSeconds,
    /// The zone of the times in its texts.
    pub time_zone: String,
    /// Whether it will change, as a running job's does.
    pub live: bool,
    /// Whether its data is the demo's.
    pub simulated: bool,
    /// What a reader has to know before trusting it.
    pub warnings: Vec<String>,
    /// Who, where and when.
    pub facts: Vec<Fact>,
    /// The main figures.
    pub tiles: Vec<Tile>,
    /// The rest.
    pub sections: Vec<Section>,
    /// Where a job's phases change, to be marked in each chart. In seconds since 1970.
    pub changes: Numbers,
    /// The metrics that have readings.
    pub metrics: Vec<MetricName>,
    /// When a job started, in seconds since 1970.
    pub started: Option<UnixSeconds>,
}

impl Report {
    /// One whose value is unknown is left out.
    pub fn add_facts<'a>(&mut self, facts: impl IntoIterator<Item = (&'a str, Option<String>)>) {
        self.facts
            .extend(facts.into_iter().filter_map(|(label, value)| Some(Fact { label: label.into(), value: value? })));
    }

    pub fn add_sections(&mut self, sections: impl IntoIterator<Item = Section>) {
        self.sections.extend(sections.into_iter().filter(|section| !section.is_empty()));
    }

    pub fn clock(&self) -> Clock {
        Clock(TimeZone::get(&self.time_zone).unwrap_or(TimeZone::UTC))
    }
}

pub const UNKNOWN: &str = "–";

/// Writes times in a report's zone.
pub struct Clock(pub TimeZone);

impl Clock {
    pub fn write(&self, at: UnixSeconds, format: &str) -> String {
        Timestamp::from_second(at)
            .map_or(UNKNOWN.into(), |at| at.to_zoned_datetime(self.0.clone()).strftime(format).to_string())
    }

    pub fn time(&self, at: UnixSeconds) -> String {
        self.write(at, "%Y-%m-%d %H:%M:%S")
    }
}
