//! FLOP/s against FLOP per byte of memory traffic, on logarithmic axes.

use gridscope_runtime::format;
use gridscope_runtime::format::quantity;

use super::axes::scale;
use super::{Anchor, Drawing, HALF, Point, Shape, rectangle};

const ACROSS: [f64; 2] = [84.0, HALF - 14.0];
const UP: [f64; 2] = [208.0, 8.0];
const MAX_DECADES: f64 = 7.0;

/// The logarithms of the intensity and the rate.
fn logarithms(bandwidth: f64, flops: f64) -> Point {
    [(flops / bandwidth).log10(), flops.log10()]
}

/// Draws axes of whole decades around these logarithms, and returns their ranges. A point far below is at the edge.
fn frame(drawing: &mut Drawing, points: impl Iterator<Item = Point> + Clone) -> [[f64; 2]; 2] {
    let ranges = [0, 1].map(|axis| {
        let values = || points.clone().map(|point| point[axis]);
        let high = (values().fold(f64::MIN, f64::max) + 0.1).ceil();
        [(values().fold(f64::MAX, f64::min) - 0.1).floor().clamp(high - MAX_DECADES, high - 2.0), high]
    });
    let (x, y) = (scale(ranges[0], ACROSS), scale(ranges[1], UP));
    for decade in ranges[0][0] as i32..=ranges[0][1] as i32 {
        drawing.shapes.push(Shape::line("line", 1.0, [UP.map(|y| [x(decade.into()), y]).into()]));
        let text = if decade.abs() > 3 {
            format!("1e{decade}")
        } else {
            format!("{:.*}", (-decade).max(0) as usize, 10f64.powi(decade))
        };
        drawing.label([x(decade.into()), UP[0] + 14.0], Anchor::Middle, text);
    }
    for decade in ranges[1][0] as i32..=ranges[1][1] as i32 {
        drawing.shapes.push(Shape::line("line", 1.0, [ACROSS.map(|x| [x, y(decade.into())]).into()]));
        drawing.label([ACROSS[0] - 5.0, y(decade.into()) + 4.0], Anchor::End, quantity(10f64.powi(decade), "FLOP/s"));
    }
    drawing.label([(ACROSS[0] + ACROSS[1]) / 2.0, UP[0] + 29.0], Anchor::Middle, "FLOP per byte");
    ranges
}

/// Each point is a bandwidth, a rate, and how far into the job that was. `roofs` are the first two at their peaks.
pub fn roofline(points: &[[f64; 3]], roofs: Option<[f64; 2]>) -> Option<Drawing> {
    points.first()?;
    let mut drawing = Drawing::new("Roofline of a node, coloured by time", HALF, 244.0);
    let knee = roofs.map(|[bandwidth, flops]| logarithms(bandwidth, flops));
    let [across, up] = frame(&mut drawing, points.iter().map(|it| logarithms(it[0], it[1])).chain(knee));
    let (x, y) = (scale(across, ACROSS), scale(up, UP));
    let dot = |&[bandwidth, flops, time]: &[f64; 3]| {
        let [intensity, rate] = logarithms(bandwidth, flops);
        let (x, y) = (x(intensity), y(rate));
        (time, vec![[x - 2.6, y], [x, y - 2.6], [x + 2.6, y], [x, y + 2.6]])
    };
    drawing.heat(points.iter().map(dot), 0.75);
    if let Some([intensity, rate]) = knee {
        let fall = (intensity - across[0]).min(rate - up[0]);
        let roof = [[intensity - fall, rate - fall], [intensity, rate], [across[1], rate]];
        drawing.shapes.push(Shape::line("text", 1.5, [roof.map(|[across, up]| [x(across), y(up)]).into()]));
    }
    drawing.heat_legend("start", "end");
    let [bandwidth, flops] = [0, 1].map(|part| points.iter().map(|it| it[part]).sum::<f64>() / points.len() as f64);
    let description =
        format!("About {}, at {} FLOP per byte.", quantity(flops, "FLOP/s"), quantity(flops / bandwidth, ""));
    Some(Drawing { description, ..drawing })
}

/// Each cell has the middle of its bandwidths and of its rates, and its count of jobs. `steps` of them make a decade.
pub fn density(cells: &[(f64, f64, u64)], steps: f64) -> Option<Drawing> {
    let most = cells.iter().map(|(.., count)| *count).max()?;
    let mut drawing = Drawing::new("Jobs by their nodes' mean FLOP/s and memory traffic", HALF, 244.0);
    let [across, up] = frame(&mut drawing, cells.iter().map(|it| logarithms(it.0, it.1)));
    let (x, y, half) = (scale(across, ACROSS), scale(up, UP), 0.5 / steps);
    let cell = |&(bandwidth, flops, count): &(f64, f64, u64)| {
        let [intensity, rate] = logarithms(bandwidth, flops);
        let [intensity, rate] = [intensity.max(across[0] + half), rate.max(up[0] + half)];
        let corner = |side: f64| [x(intensity + side), y(rate + side)];
        ((count as f64).ln() / (most.max(2) as f64).ln(), rectangle(corner(-half), corner(half)))
    };
    drawing.heat(cells.iter().map(cell), 1.0);
    drawing.heat_legend("1 job", &format::counted(most.max(2), "job"));
    Some(Drawing {
        description: format!("{} with both.", format::counted(cells.iter().map(|it| it.2).sum(), "job")),
        ..drawing
    })
}
