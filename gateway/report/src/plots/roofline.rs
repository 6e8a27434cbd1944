//! Roofline plots: FLOP/s against FLOP per byte of memory traffic, on logarithmic axes.

use gridscope_runtime::format::{counted, quantity};

use super::axes::Scale;
use super::heat::{HeatCells, Shade, add_heat_legend};
use crate::description::{Anchor, Drawing, Point, Shape, rectangle};
use crate::resampling::RooflinePoint;

const HEIGHT: f64 = 244.0;
/// The edges of the plot area.
const LEFT: f64 = 84.0;
const RIGHT: f64 = Drawing::HALF_WIDTH - 14.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = 208.0;
const MIN_DECADES: f64 = 2.0;
const MAX_DECADES: f64 = 7.0;
const MARKER_RADIUS: f64 = 2.6;

/// The most that a node's hardware can reach.
#[derive(Clone, Copy)]
pub struct HardwarePeaks {
    /// The memory bandwidth, in bytes per second.
    pub bandwidth: f64,
    pub flops: f64,
}

/// A point of the plot, in base-10 logarithms.
#[derive(Clone, Copy)]
struct LogPoint {
    /// The arithmetic intensity, which is FLOP per byte.
    intensity: f64,
    flops: f64,
}

impl LogPoint {
    fn new(bandwidth: f64, flops: f64) -> LogPoint {
        LogPoint { intensity: (flops / bandwidth).log10(), flops: flops.log10() }
    }
}

/// Returns a scale of whole decades around some logarithms. A value far below the others is put at its edge.
fn decade_scale(logarithms: impl Iterator<Item = f64> + Clone, start: f64, end: f64) -> Scale {
    let highest = logarithms.clone().fold(f64::MIN, f64::max);
    let lowest = logarithms.fold(f64::MAX, f64::min);
    let max = (highest + 0.1).ceil();
    let min = (lowest - 0.1).floor().clamp(max - MAX_DECADES, max - MIN_DECADES);
    Scale { min, max, start, end }
}

fn intensity_label(decade: i32) -> String {
    if decade.abs() > 3 {
        return format!("1e{decade}");
    }
    let decimals = (-decade).max(0) as usize;
    format!("{:.decimals$}", 10f64.powi(decade))
}

struct LogAxes {
    intensity: Scale,
    flops: Scale,
}

impl LogAxes {
    fn around(points: impl Iterator<Item = LogPoint> + Clone) -> LogAxes {
        LogAxes {
            intensity: decade_scale(points.clone().map(|point| point.intensity), LEFT, RIGHT),
            flops: decade_scale(points.map(|point| point.flops), BOTTOM, TOP),
        }
    }

    fn position(&self, point: LogPoint) -> Point {
        [self.intensity.position(point.intensity), self.flops.position(point.flops)]
    }

    /// Returns a drawing with only the grid and the labels of the axes.
    fn empty_drawing(&self, title: &str) -> Drawing {
        let mut drawing = Drawing::new(title, Drawing::HALF_WIDTH, HEIGHT);
        for decade in self.intensity.min as i32..=self.intensity.max as i32 {
            let x = self.intensity.position(decade.into());
            drawing.shapes.push(Shape::line("line", 1.0, [vec![[x, BOTTOM], [x, TOP]]]));
            drawing.add_label([x, BOTTOM + 14.0], Anchor::Middle, intensity_label(decade));
        }
        for decade in self.flops.min as i32..=self.flops.max as i32 {
            let y = self.flops.position(decade.into());
            drawing.shapes.push(Shape::line("line", 1.0, [vec![[LEFT, y], [RIGHT, y]]]));
            drawing.add_label([LEFT - 5.0, y + 4.0], Anchor::End, quantity(10f64.powi(decade), "FLOP/s"));
        }
        drawing.add_label([(LEFT + RIGHT) / 2.0, BOTTOM + 29.0], Anchor::Middle, "FLOP per byte");
        drawing
    }

    /// Returns the roof. It rises with the bandwidth limit up to the ridge point, and is flat from there.
    fn roof(&self, ridge: LogPoint) -> Vec<Point> {
        let decades_to_edge = (ridge.intensity - self.intensity.min).min(ridge.flops - self.flops.min);
        let start = LogPoint { intensity: ridge.intensity - decades_to_edge, flops: ridge.flops - decades_to_edge };
        let end = LogPoint { intensity: self.intensity.max, flops: ridge.flops };
        vec![self.position(start), self.position(ridge), self.position(end)]
    }
}

fn diamond([x, y]: Point) -> Vec<Point> {
    vec![[x - MARKER_RADIUS, y], [x, y - MARKER_RADIUS], [x + MARKER_RADIUS, y], [x, y + MARKER_RADIUS]]
}

/// Draws a job's roofline, with its points coloured by time. Returns `None` if there are no points.
pub fn roofline(points: &[RooflinePoint], peaks: Option<HardwarePeaks>) -> Option<Drawing> {
    if points.is_empty() {
        return None;
    }
    let ridge = peaks.map(|peaks| LogPoint::new(peaks.bandwidth, peaks.flops));
    let axes = LogAxes::around(points.iter().map(|point| LogPoint::new(point.bandwidth, point.flops)).chain(ridge));
    let mut drawing = axes.empty_drawing("Roofline of a node, coloured by time");

    let mut markers = HeatCells::default();
    for point in points {
        let centre = axes.position(LogPoint::new(point.bandwidth, point.flops));
        markers.add(Shade::of(point.progress), diamond(centre));
    }
    markers.draw(&mut drawing, 0.75);
    if let Some(ridge) = ridge {
        drawing.shapes.push(Shape::line("text", 1.5, [axes.roof(ridge)]));
    }
    add_heat_legend(&mut drawing, "start", "end");

    let mean_bandwidth = points.iter().map(|point| point.bandwidth).sum::<f64>() / points.len() as f64;
    let mean_flops = points.iter().map(|point| point.flops).sum::<f64>() / points.len() as f64;
    let intensity = quantity(mean_flops / mean_bandwidth, "");
    drawing.description = format!("About {}, at {intensity} FLOP per byte.", quantity(mean_flops, "FLOP/s"));
    Some(drawing)
}

/// Draws how many jobs lie in each cell of the roofline plane. Returns `None` if there are no cells.
///
/// Each cell is given as its middle bandwidth, its middle FLOP/s and its number of jobs.
pub fn roofline_density(cells: &[(f64, f64, u64)], cells_per_decade: f64) -> Option<Drawing> {
    let job_counts = cells.iter().map(|&(_, _, job_count)| job_count);
    // The colours follow the logarithm of the count, which needs a top above 1.
    let top_count = job_counts.clone().max()?.max(2);
    let axes = LogAxes::around(cells.iter().map(|&(bandwidth, flops, _)| LogPoint::new(bandwidth, flops)));
    let mut drawing = axes.empty_drawing("Jobs by their nodes' mean FLOP/s and memory traffic");

    let half_cell = 0.5 / cells_per_decade;
    let mut squares = HeatCells::default();
    for &(bandwidth, flops, job_count) in cells {
        let centre = LogPoint::new(bandwidth, flops);
        // A cell below or left of the plot area is moved just inside it.
        let intensity = centre.intensity.max(axes.intensity.min + half_cell);
        let flops = centre.flops.max(axes.flops.min + half_cell);
        let corner = |offset: f64| axes.position(LogPoint { intensity: intensity + offset, flops: flops + offset });
        let shade = Shade::of((job_count as f64).ln() / (top_count as f64).ln());
        squares.add(shade, rectangle(corner(-half_cell), corner(half_cell)));
    }
    squares.draw(&mut drawing, 1.0);
    add_heat_legend(&mut drawing, "1 job", &counted(top_count, "job"));
    drawing.description = format!("{} with both.", counted(job_counts.sum(), "job"));
    Some(drawing)
}
