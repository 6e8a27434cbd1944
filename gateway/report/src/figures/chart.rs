//! A chart over time, for paper. The web pages draw their own, which has a cursor.

use gridscope_runtime::format::quantity;

use super::axes::{scale, value_ticks};
use super::{Anchor, Drawing, HALF, Point, Shape, cut, rectangle, shade};
use crate::description::{Chart, ChartKind, Clock, Line, Numbers};

/// Okabe and Ito's, as on the web.
const PALETTE: [&str; 8] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7f6bc4", "#b8b12a"];
const LEFT: f64 = 76.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = 124.0;

/// The stretches without a gap. One of a single interval is as wide as that.
fn stretches(edges: &[f64], x: impl Fn(f64) -> f64, value: impl Fn(usize) -> Option<Point>) -> Vec<Vec<(f64, Point)>> {
    let values = Vec::from_iter(edges.windows(2).enumerate().map(|(place, ends)| (ends, value(place))));
    let stretch = |run: &[(&[f64], Option<Point>)]| match run {
        [(ends, Some(only))] => Some(vec![(x(ends[0]), *only), (x(ends[1]), *only)]),
        _ => run.iter().map(|(ends, value)| Some((x((ends[0] + ends[1]) / 2.0), (*value)?))).collect(),
    };
    values.chunk_by(|a, b| a.1.is_some() && b.1.is_some()).filter_map(stretch).collect()
}

/// A line's colour, and the opacity of its range.
fn look<'a>(chart: &Chart, place: usize, line: &'a Line) -> (&'a str, f64) {
    match chart.kind {
        ChartKind::Bands => (PALETTE[0], [0.18, 0.4, 1.0][place.min(2)]),
        _ => (line.colour.as_deref().unwrap_or(PALETTE[place % PALETTE.len()]), 0.16),
    }
}

fn add_heat(drawing: &mut Drawing, chart: &Chart, x: impl Fn(f64) -> f64, [least, most]: [f64; 2]) {
    let (top, share) = (drawing.height + 4.0, scale([least, most], [0.0, 1.0]));
    let height = (110.0 / chart.heat.len() as f64).min(11.0);
    let mut cells = Vec::new();
    for (row, line) in chart.heat.iter().enumerate() {
        let y = top + row as f64 * height;
        let values = Vec::from_iter(
            chart.edges.0.windows(2).enumerate().map(|(at, ends)| (ends, line.values.get(at).map(share))),
        );
        for run in values.chunk_by(|a, b| a.1.map(shade) == b.1.map(shade)) {
            let (from, to) = (x(run[0].0[0]), x(run[run.len() - 1].0[1]));
            cells.extend(run[0].1.map(|share| (share, rectangle([from, y], [to + 0.2, y + height + 0.2]))));
        }
        let is_last = row + 1 == chart.heat.len();
        if row == 0 || is_last || height >= 11.0 {
            let y = y + if is_last { height } else { height.max(9.0) };
            drawing.label(
                [LEFT - 5.0, y - 1.0],
                Anchor::End,
                cut(&line.label.replace(" GPU ", "/").replace(" core ", "/"), 11),
            );
        }
    }
    drawing.heat(cells.into_iter(), 1.0);
    drawing.height = top + height * chart.heat.len() as f64;
    drawing.heat_legend(&quantity(least, &chart.unit), &quantity(most, &chart.unit));
}

pub fn chart(chart: &Chart, changes: &Numbers, clock: &Clock, width: f64) -> Drawing {
    let (mut drawing, edges) = (Drawing::new(&chart.title, width.max(HALF), BOTTOM + 18.0), &chart.edges.0);
    let (span, places) =
        ([edges.first(), edges.last()].map(|at| at.copied().unwrap_or(0.0)), [LEFT, drawing.width - 6.0]);
    let piled =
        |place: usize, lines: usize| chart.lines[..lines].iter().filter_map(|line| line.values.get(place)).sum::<f64>();
    let piles = (0..edges.len()).filter(|_| chart.kind == ChartKind::Bars).map(|place| piled(place, chart.lines.len()));
    let most = chart.numbers().chain(piles).chain(chart.top).fold(0.0, f64::max);
    let ticks = value_ticks(chart.numbers().fold(0.0, f64::min), most, &chart.unit);
    let range = [ticks[0], ticks[ticks.len() - 1]];
    let (x, y) = (scale(span, places), scale(range, [BOTTOM, TOP]));
    let across = |value: f64| places.map(|x| [x, y(value)]).to_vec();
    drawing.shapes.push(Shape::line("line", 1.0, ticks.iter().map(|tick| across(*tick))));
    for tick in &ticks {
        let (unit, decimals) = (
            chart.unit.replace("cores", ""),
            (-((range[1] - range[0]) / (ticks.len() - 1) as f64).log10() - 1e-9).ceil().max(0.0) as usize,
        );
        let text =
            if decimals > 2 { format!("{tick:.decimals$} {unit}").trim_end().into() } else { quantity(*tick, &unit) };
        drawing.label([LEFT - 5.0, y(*tick) + 4.0], Anchor::End, text);
    }
    drawing.time_axis(span.map(|at| at as i64), places, BOTTOM, clock);
    for (place, line) in chart.lines.iter().enumerate() {
        let (colour, opacity) = look(chart, place, line);
        if chart.kind == ChartKind::Bars {
            let bar = |(at, ends): (usize, &[f64])| {
                rectangle([x(ends[0]), y(piled(at, place + 1))], [x(ends[1]), y(piled(at, place))])
            };
            drawing.shapes.push(Shape::area(colour, edges.windows(2).enumerate().map(bar)));
            continue;
        }
        let side =
            |stretch: &[(f64, Point)], end: usize| Vec::from_iter(stretch.iter().map(|(x, ends)| [*x, y(ends[end])]));
        let ranges = stretches(edges, x, |at| Some([line.low.get(at)?, line.high.get(at)?]));
        let outlines = ranges.iter().map(|it| side(it, 1).into_iter().chain(side(it, 0).into_iter().rev()).collect());
        drawing.shapes.push(Shape { opacity, ..Shape::area(colour, outlines) });
        let values = stretches(edges, x, |at| Some([line.values.get(at)?; 2]));
        drawing.shapes.push(Shape::line(colour, 1.3, values.iter().map(|stretch| side(stretch, 0))));
    }
    let limit = chart.limit.filter(|limit| *limit <= range[1]);
    drawing.shapes.push(Shape { dash: Some(4.0), ..Shape::line("text", 1.0, limit.map(across)) });
    let marks = changes.0.iter().map(|at| vec![[x(*at), TOP], [x(*at), BOTTOM]]);
    drawing.shapes.push(Shape { dash: Some(1.5), ..Shape::line("quiet", 1.0, marks) });
    let entries = chart.lines.iter().enumerate().map(|(place, line)| {
        let (colour, opacity) = look(chart, place, line);
        (colour, if chart.kind == ChartKind::Bands { opacity } else { 1.0 }, line.label.as_str())
    });
    drawing.legend(LEFT, entries.take(24).chain(limit.map(|_| ("text", 1.0, "limit, dashed"))));
    if !chart.heat.is_empty() {
        add_heat(&mut drawing, chart, x, range);
    }
    drawing
}
