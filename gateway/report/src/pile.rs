//! One chart in the making: a row for each node, GPU, socket or core.

use gridscope_insight::binning::Grid;
use gridscope_runtime::format;
use gridscope_schema::metrics;
use gridscope_schema::metrics::Combine;
use gridscope_schema::series::TimeSeries;

use crate::categories;
use crate::description::{Chart, ChartKind, Line, Numbers};

/// With more, a chart has bands and a heat map.
const MAX_LINES: usize = 8;
const HEAT_ROWS: usize = 40;
/// The heat map always has this many of the highest rows, and of the lowest.
const EXTREMES: usize = 8;

struct Row {
    label: String,
    limit: Option<f64>,
    /// NaN is a gap.
    means: Vec<f32>,
    /// Each bin's least and greatest reading, for a row that may become a line.
    ranges: Vec<[f32; 2]>,
}

pub struct ChartBuilder {
    grid: Grid,
    rows: Vec<Row>,
    /// Over all the rows.
    ranges: Vec<[f32; 2]>,
    most_lines: usize,
    hosts: usize,
    is_shared: bool,
    /// What a row is of.
    noun: &'static str,
    /// How a row was made of a node's parts, if it was.
    made_by: Option<Combine>,
}

fn known(value: f32) -> Option<f64> {
    (!value.is_nan()).then_some(value.into())
}

fn numbers(values: impl Iterator<Item = f32>) -> Numbers {
    Numbers::rounded(values.map(known), 6)
}

fn band(label: &str, ranges: &[[f32; 2]]) -> Line {
    let [low, high] = [0, 1].map(|end| numbers(ranges.iter().map(|range| range[end])));
    Line { label: label.into(), low, high, ..Line::default() }
}

fn word(combine: Combine) -> &'static str {
    match combine {
        Combine::Sum => "sum",
        Combine::Mean => "mean",
        Combine::Max => "greatest",
    }
}

impl ChartBuilder {
    pub fn new(grid: Grid, noun: &'static str, has_every_line: bool) -> ChartBuilder {
        let (ranges, most_lines) =
            (vec![[f32::NAN; 2]; grid.count], if has_every_line { usize::MAX } else { MAX_LINES });
        ChartBuilder { grid, rows: Vec::new(), ranges, most_lines, hosts: 0, is_shared: false, noun, made_by: None }
    }

    /// Takes one host's rows. Returns how many values they are.
    pub fn add(&mut self, rows: &[(String, &TimeSeries)], made_by: Option<Combine>) -> usize {
        for (label, track) in rows {
            let bins =
                Vec::from_iter(self.grid.bin(track).iter().map(|it| it.unwrap_or([f64::NAN; 3]).map(|it| it as f32)));
            for (range, [least, _, most]) in self.ranges.iter_mut().zip(&bins) {
                *range = [range[0].min(*least), range[1].max(*most)];
            }
            let has_ranges = self.grid.is_thinned && self.rows.len() < self.most_lines;
            self.rows.push(Row {
                label: label.clone(),
                limit: track.limit,
                means: bins.iter().map(|[_, mean, _]| *mean).collect(),
                ranges: bins.iter().filter(|_| has_ranges).map(|[least, _, most]| [*least, *most]).collect(),
            });
            self.is_shared |= track.is_shared;
        }
        (self.hosts, self.made_by) = (self.hosts + 1, made_by.or(self.made_by));
        rows.len() * self.grid.count
    }

    fn column(&self, bin: usize) -> impl Iterator<Item = f32> {
        self.rows.iter().map(move |row| row.means[bin])
    }

    fn bands(&self) -> Vec<Line> {
        let quartiles = |bin| {
            let mut values = Vec::from_iter(self.column(bin).filter(|value| !value.is_nan()));
            values.sort_unstable_by(f32::total_cmp);
            [0.25, 0.5, 0.75].map(|share| {
                let Some(last) = values.len().checked_sub(1) else { return f32::NAN };
                let place = share * last as f32;
                values[place as usize] * (1.0 - place.fract()) + values[place.ceil() as usize] * place.fract()
            })
        };
        let quartiles = Vec::from_iter((0..self.grid.count).map(quartiles));
        vec![
            band("least to greatest", &self.ranges),
            band("middle half", &Vec::from_iter(quartiles.iter().map(|[low, _, high]| [*low, *high]))),
            Line { label: "median".into(), values: numbers(quartiles.iter().map(|it| it[1])), ..Line::default() },
        ]
    }

    /// Each row is a real one, as a mean of many would hide the odd one out.
    fn heat(&self) -> Vec<Line> {
        let mean = |row: &Row| Combine::Mean.of(row.means.iter().map(|value| known(*value))).unwrap_or(0.0);
        let mut ranked = Vec::from_iter(self.rows.iter().map(|row| (mean(row), row)));
        if ranked.len() > HEAT_ROWS {
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        }
        let place = |shown: usize| match shown {
            _ if ranked.len() <= HEAT_ROWS || shown < EXTREMES => shown,
            _ if shown >= HEAT_ROWS - EXTREMES => ranked.len() - (HEAT_ROWS - shown),
            _ => EXTREMES + (shown - EXTREMES) * (ranked.len() - 2 * EXTREMES) / (HEAT_ROWS - 2 * EXTREMES),
        };
        let line = |row: &Row| {
            let values = Numbers::rounded(row.means.iter().map(|value| known(*value)), 3);
            Line { label: row.label.clone(), values, ..Line::default() }
        };
        (0..ranked.len().min(HEAT_ROWS)).map(|shown| line(ranked[place(shown)].1)).collect()
    }

    /// With `into_one`, the rows become one line. `hosts` is how many there should be.
    pub fn finish(self, metric: &str, device: &str, into_one: Option<Combine>, hosts: usize) -> Chart {
        let (count, title) = (format::counted(self.rows.len() as u64, self.noun), categories::title(metric));
        let mut chart = Chart {
            metric: metric.into(),
            title: if device.is_empty() { title.into() } else { format!("{title}: {device}") },
            unit: categories::unit(metric).into(),
            edges: self.grid.edges().map(|at| Some(at as f64)).collect(),
            limit: into_one.unwrap_or(Combine::Max).of(self.rows.iter().map(|row| row.limit)),
            ..Chart::default()
        };
        let mut notes = Vec::new();
        if let Some(combine) = into_one.filter(|_| self.rows.len() > 1) {
            let values = Numbers::rounded((0..self.grid.count).map(|bin| combine.of(self.column(bin).map(known))), 6);
            chart.lines = vec![Line { label: word(combine).into(), values, ..Line::default() }];
            let has_gaps = combine == Combine::Sum && chart.numbers().count() < self.grid.count;
            notes.push(format!(
                "the {} of {count}{}",
                word(combine),
                if has_gaps { ", with a gap where any is missing" } else { "" }
            ));
        } else if self.rows.len() > self.most_lines {
            (chart.kind, chart.lines, chart.heat) = (ChartKind::Bands, self.bands(), self.heat());
            let cut = (self.rows.len() > HEAT_ROWS)
                .then(|| format!(", of which the map has {HEAT_ROWS} by their means, with the extremes"));
            notes.push(format!("{count}{}", cut.unwrap_or_default()));
        } else {
            let line = |row: &Row| Line { values: numbers(row.means.iter().copied()), ..band(&row.label, &row.ranges) };
            chart.lines = self.rows.iter().map(line).collect();
            notes.push(format!("by {}", self.noun));
        }
        let is_unusual = |combine: &Combine| *combine != metrics::combine(metric) || metric.starts_with("gpu_");
        notes.extend(self.made_by.filter(is_unusual).map(|combine| format!("each the {} of its parts", word(combine))));
        notes.extend((self.hosts < hosts).then(|| format!("read on {} of {hosts} nodes", self.hosts)));
        notes.extend(self.is_shared.then(|| "whole nodes, perhaps with other jobs".to_owned()));
        Chart { note: notes.join("; "), ..chart }
    }
}
