//! Draws a chart over time for the PDF. The web pages draw their own charts, which have a cursor.

use gridscope_runtime::format::quantity;

use super::axes::{Scale, TimeAxis, value_ticks};
use super::heat::{HeatCells, Shade, add_heat_legend};
use super::legend::{LegendEntry, add_legend};
use crate::description::{Anchor, Chart, ChartKind, Drawing, Line, Numbers, Point, Shape, TimeFormatter, rectangle};
use crate::text::truncate_to_width;

/// The colour-blind-safe palette of Okabe and Ito, as on the web pages.
const PALETTE: [&str; 8] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7f6bc4", "#b8b12a"];
/// The opacities of the full range, the middle half and the median in a chart of bands.
const BAND_OPACITIES: [f64; 3] = [0.18, 0.4, 1.0];
/// The opacity of the range around an ordinary line.
const RANGE_OPACITY: f64 = 0.16;
/// The edges of the plot area.
const LEFT: f64 = 76.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = 124.0;
const MAX_LEGEND_LINES: usize = 24;
const MAX_HEAT_MAP_HEIGHT: f64 = 110.0;
/// A row of the heat map is at most this high. Only rows of this height all get a label.
const MAX_HEAT_ROW_HEIGHT: f64 = 11.0;
const MAX_HEAT_LABEL_WIDTH: usize = 11;

/// Returns the sum of the lines' values in one interval.
fn stack_height(lines: &[Line], interval: usize) -> f64 {
    lines.iter().filter_map(|line| line.values.get(interval)).sum()
}

/// Returns the ticks of a vertical axis that includes zero and all that the chart shows.
fn vertical_ticks(chart: &Chart) -> Vec<f64> {
    let min = chart.known_values().fold(0.0, f64::min);
    let mut max = chart.known_values().fold(0.0, f64::max);
    if chart.kind == ChartKind::Bars {
        max = (0..chart.edges.0.len()).map(|interval| stack_height(&chart.lines, interval)).fold(max, f64::max);
    }
    if let Some(top) = chart.top {
        max = max.max(top);
    }
    value_ticks(min, max, &chart.unit)
}

/// A chart with the scales of its plot area.
struct Plot<'a> {
    chart: &'a Chart,
    x: Scale,
    y: Scale,
}

impl<'a> Plot<'a> {
    fn colour(&self, line_index: usize) -> &'a str {
        if self.chart.kind == ChartKind::Bands {
            return PALETTE[0];
        }
        self.chart.lines[line_index].colour.as_deref().unwrap_or(PALETTE[line_index % PALETTE.len()])
    }

    /// Returns a line's opacity if the chart has bands.
    fn band_opacity(&self, line_index: usize) -> Option<f64> {
        (self.chart.kind == ChartKind::Bands).then(|| BAND_OPACITIES[line_index.min(BAND_OPACITIES.len() - 1)])
    }

    fn horizontal_line(&self, value: f64) -> Vec<Point> {
        let y = self.y.position(value);
        vec![[self.x.start, y], [self.x.end, y]]
    }

    fn draw_vertical_axis(&self, drawing: &mut Drawing, ticks: &[f64]) {
        drawing.shapes.push(Shape::line("line", 1.0, ticks.iter().map(|tick| self.horizontal_line(*tick))));
        let unit = self.chart.unit.replace("cores", "");
        let step = (self.y.max - self.y.min) / (ticks.len() - 1) as f64;
        let decimals = (-step.log10() - 1e-9).ceil().max(0.0) as usize;
        for &tick in ticks {
            // `quantity` shows at most two decimals, which would give several ticks the same label.
            let label = if decimals > 2 {
                format!("{tick:.decimals$} {unit}").trim_end().into()
            } else {
                quantity(tick, &unit)
            };
            drawing.add_label([LEFT - 5.0, self.y.position(tick) + 4.0], Anchor::End, label);
        }
    }

    /// Returns a polyline for each run of intervals that have a value, through the intervals' middles. A run of a
    /// single interval spans that interval's width, as one point would be invisible.
    fn polylines(&self, value_at: impl Fn(usize) -> Option<f64>) -> Vec<Vec<Point>> {
        let edges = &self.chart.edges.0;
        let intervals = 0..edges.len().saturating_sub(1);
        let known: Vec<(usize, f64)> = intervals.filter_map(|index| Some((index, value_at(index)?))).collect();
        let point = |time: f64, value: f64| [self.x.position(time), self.y.position(value)];
        let polyline = |run: &[(usize, f64)]| match *run {
            [(index, value)] => vec![point(edges[index], value), point(edges[index + 1], value)],
            _ => run.iter().map(|&(index, value)| point((edges[index] + edges[index + 1]) / 2.0, value)).collect(),
        };
        known.chunk_by(|(earlier, _), (later, _)| earlier + 1 == *later).map(polyline).collect()
    }

    /// Draws a line's range as an area, and its values over that.
    fn draw_line(&self, drawing: &mut Drawing, line_index: usize) {
        let line = &self.chart.lines[line_index];
        let range_at = |index: usize| line.low.get(index).zip(line.high.get(index));
        let lower_edges = self.polylines(|index| range_at(index).map(|(low, _)| low));
        let mut outlines = self.polylines(|index| range_at(index).map(|(_, high)| high));
        for (outline, lower_edge) in outlines.iter_mut().zip(lower_edges) {
            outline.extend(lower_edge.into_iter().rev());
        }
        let colour = self.colour(line_index);
        let opacity = self.band_opacity(line_index).unwrap_or(RANGE_OPACITY);
        drawing.shapes.push(Shape { opacity, ..Shape::area(colour, outlines) });
        drawing.shapes.push(Shape::line(colour, 1.3, self.polylines(|index| line.values.get(index))));
    }

    /// Draws a line as bars, on top of the bars of the lines before it.
    fn draw_bars(&self, drawing: &mut Drawing, line_index: usize) {
        let lines = &self.chart.lines;
        let bar = |(interval, edges): (usize, &[f64])| {
            let top = self.y.position(stack_height(&lines[..=line_index], interval));
            let bottom = self.y.position(stack_height(&lines[..line_index], interval));
            rectangle([self.x.position(edges[0]), top], [self.x.position(edges[1]), bottom])
        };
        let bars = self.chart.edges.0.windows(2).enumerate().map(bar);
        drawing.shapes.push(Shape::area(self.colour(line_index), bars));
    }

    /// Returns the chart's limit, if it lies within the vertical axis.
    fn visible_limit(&self) -> Option<f64> {
        self.chart.limit.filter(|limit| *limit <= self.y.max)
    }

    fn draw_limit(&self, drawing: &mut Drawing) {
        let line = self.visible_limit().map(|limit| self.horizontal_line(limit));
        drawing.shapes.push(Shape { dash: Some(4.0), ..Shape::line("text", 1.0, line) });
    }

    fn draw_phase_changes(&self, drawing: &mut Drawing, times: &Numbers) {
        let lines = times.0.iter().map(|time| self.x.position(*time)).map(|x| vec![[x, TOP], [x, BOTTOM]]);
        drawing.shapes.push(Shape { dash: Some(1.5), ..Shape::line("quiet", 1.0, lines) });
    }

    fn draw_legend(&self, drawing: &mut Drawing) {
        let mut entries = Vec::new();
        for (index, line) in self.chart.lines.iter().enumerate().take(MAX_LEGEND_LINES) {
            let opacity = self.band_opacity(index).unwrap_or(1.0);
            entries.push(LegendEntry { colour: self.colour(index), opacity, text: &line.label });
        }
        if self.visible_limit().is_some() {
            entries.push(LegendEntry { colour: "text", opacity: 1.0, text: "limit, dashed" });
        }
        add_legend(drawing, LEFT, &entries);
    }

    /// Adds the cells of one row of the heat map. Neighbouring intervals of one shade become one cell.
    fn add_heat_row(&self, cells: &mut HeatCells, row: &Line, top: f64, height: f64) {
        let edges = &self.chart.edges.0;
        let shade_at = |interval: usize| row.values.get(interval).map(|value| Shade::of(self.y.fraction(value)));
        let shades: Vec<Option<Shade>> = (0..edges.len().saturating_sub(1)).map(shade_at).collect();
        let mut start = 0;
        for run in shades.chunk_by(|a, b| a == b) {
            let end = start + run.len();
            if let Some(shade) = run[0] {
                // Cells overlap slightly, so that no hairline shows between them.
                let bottom_right = [self.x.position(edges[end]) + 0.2, top + height + 0.2];
                cells.add(shade, rectangle([self.x.position(edges[start]), top], bottom_right));
            }
            start = end;
        }
    }

    /// Draws the heat map below everything else, with the range of the vertical axis as its range of colours.
    fn draw_heat_map(&self, drawing: &mut Drawing) {
        let rows = &self.chart.heat;
        let top = drawing.height + 4.0;
        let row_height = (MAX_HEAT_MAP_HEIGHT / rows.len() as f64).min(MAX_HEAT_ROW_HEIGHT);
        let mut cells = HeatCells::default();
        for (index, row) in rows.iter().enumerate() {
            let row_top = top + index as f64 * row_height;
            self.add_heat_row(&mut cells, row, row_top, row_height);
            let is_last = index + 1 == rows.len();
            if index == 0 || is_last || row_height >= MAX_HEAT_ROW_HEIGHT {
                let label_bottom = row_top + if is_last { row_height } else { row_height.max(9.0) };
                let short_label = row.label.replace(" GPU ", "/").replace(" core ", "/");
                let label = truncate_to_width(&short_label, MAX_HEAT_LABEL_WIDTH);
                drawing.add_label([LEFT - 5.0, label_bottom - 1.0], Anchor::End, label);
            }
        }
        cells.draw(drawing, 1.0);
        drawing.height = top + row_height * rows.len() as f64;
        add_heat_legend(drawing, &quantity(self.y.min, &self.chart.unit), &quantity(self.y.max, &self.chart.unit));
    }
}

/// Draws a chart, with a dotted line at each of the times in `phase_changes`.
pub fn chart(chart: &Chart, phase_changes: &Numbers, formatter: &TimeFormatter, width: f64) -> Drawing {
    let mut drawing = Drawing::new(&chart.title, width.max(Drawing::HALF_WIDTH), BOTTOM + 18.0);
    let right = drawing.width - 6.0;
    let from = chart.edges.0.first().copied().unwrap_or(0.0);
    let to = chart.edges.0.last().copied().unwrap_or(0.0);
    let ticks = vertical_ticks(chart);
    let plot = Plot {
        chart,
        x: Scale { min: from, max: to, start: LEFT, end: right },
        y: Scale { min: ticks[0], max: ticks[ticks.len() - 1], start: BOTTOM, end: TOP },
    };

    plot.draw_vertical_axis(&mut drawing, &ticks);
    TimeAxis { from: from as i64, to: to as i64, left: LEFT, right }.draw(&mut drawing, BOTTOM, formatter);
    for line_index in 0..chart.lines.len() {
        match chart.kind {
            ChartKind::Bars => plot.draw_bars(&mut drawing, line_index),
            ChartKind::Lines | ChartKind::Bands => plot.draw_line(&mut drawing, line_index),
        }
    }
    plot.draw_limit(&mut drawing);
    plot.draw_phase_changes(&mut drawing, phase_changes);
    plot.draw_legend(&mut drawing);
    if !chart.heat.is_empty() {
        plot.draw_heat_map(&mut drawing);
    }
    drawing
}
