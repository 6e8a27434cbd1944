//! The spider plot, which compares a job's footprint with its limits.

use std::f64::consts::TAU;

use super::legend::{LegendEntry, add_legend};
use crate::description::{Anchor, Drawing, Point, Shape};

const HEIGHT: f64 = 244.0;
const RADIUS: f64 = 96.0;
const CENTRE_X: f64 = Drawing::HALF_WIDTH / 2.0;
const CENTRE_Y: f64 = 122.0;
const GRID_SHARES: [f64; 4] = [0.25, 0.5, 0.75, 1.0];
const PEAK_AREA_OPACITY: f64 = 0.14;

/// One metric, with its mean and its maximum as shares of its limit.
pub struct SpiderAxis {
    pub title: &'static str,
    pub mean_share: f64,
    pub max_share: f64,
}

/// Returns the point on an axis at a share of the radius. The first axis points up, and the others follow clockwise.
fn point_on_axis(index: usize, axis_count: usize, share: f64) -> Point {
    let (sine, cosine) = (TAU * index as f64 / axis_count as f64).sin_cos();
    [CENTRE_X + RADIUS * share * sine, CENTRE_Y - RADIUS * share * cosine]
}

/// Returns the closed polygon through a share of each axis.
fn ring(axes: &[SpiderAxis], share: impl Fn(&SpiderAxis) -> f64) -> Vec<Point> {
    let point = |index: usize| point_on_axis(index, axes.len(), share(&axes[index % axes.len()]).clamp(0.0, 1.0));
    (0..=axes.len()).map(point).collect()
}

/// Returns the anchor that makes a label at `x` extend away from the plot.
fn outward_anchor(x: f64) -> Anchor {
    match x - CENTRE_X {
        ..-8.0 => Anchor::End,
        8.0.. => Anchor::Start,
        _ => Anchor::Middle,
    }
}

pub fn spider(axes: &[SpiderAxis]) -> Drawing {
    let mut drawing = Drawing::new("Use of the hardware's peak, or of what was given", Drawing::HALF_WIDTH, HEIGHT);
    let spokes = (0..axes.len()).map(|index| vec![[CENTRE_X, CENTRE_Y], point_on_axis(index, axes.len(), 1.0)]);
    let grid_rings = GRID_SHARES.map(|share| ring(axes, |_| share));
    drawing.shapes.push(Shape::line("line", 1.0, spokes.chain(grid_rings)));

    let means = ring(axes, |axis| axis.mean_share);
    let maxima = ring(axes, |axis| axis.max_share);
    drawing.shapes.push(Shape { opacity: PEAK_AREA_OPACITY, ..Shape::area("running", [maxima]) });
    drawing.shapes.push(Shape { opacity: 0.45, ..Shape::area("running", [means.clone()]) });
    drawing.shapes.push(Shape::line("running", 1.5, [means]));

    let labels: Vec<String> =
        axes.iter().map(|axis| format!("{} {:.0} %", axis.title, axis.mean_share * 100.0)).collect();
    for (index, label) in labels.iter().enumerate() {
        let [x, y] = point_on_axis(index, axes.len(), 1.1);
        drawing.add_label([x, y + 4.0], outward_anchor(x), label);
    }
    let legend = [
        LegendEntry { colour: "running", opacity: 0.55, text: "mean" },
        LegendEntry { colour: "running", opacity: PEAK_AREA_OPACITY, text: "greatest" },
    ];
    add_legend(&mut drawing, CENTRE_X - 60.0, &legend);
    drawing.description = format!("The means are: {}.", labels.join(", "));
    drawing
}
