//! Timelines: horizontal lanes of bars over a common time axis.

use gridscope_schema::UnixSeconds;

use super::axes::{Scale, TimeAxis};
use crate::description::{Anchor, Drawing, Shape, TimeFormatter, rectangle};
use crate::text::truncate_to_width;

const WIDTH: f64 = 2.0 * Drawing::HALF_WIDTH;
const LANE_HEIGHT: f64 = 19.0;
/// The edges of the area for the bars.
const LEFT: f64 = 130.0;
const RIGHT: f64 = WIDTH - 170.0;
const MIN_BAR_WIDTH: f64 = 3.0;
const MAX_LABEL_WIDTH: usize = 19;
const MAX_NOTE_WIDTH: usize = 27;

/// A period, or a moment, in a lane.
pub struct Bar {
    pub from: UnixSeconds,
    pub to: UnixSeconds,
    pub colour: &'static str,
    /// The bar's tooltip.
    pub hint: String,
}

/// One row of a timeline.
#[derive(Default)]
pub struct Lane {
    /// The text to the left of the bars.
    pub label: String,
    /// The text to the right of the bars.
    pub note: String,
    pub bars: Vec<Bar>,
}

fn draw_lane(drawing: &mut Drawing, lane: &Lane, top: f64, scale: Scale) {
    let baseline = top + 13.0;
    drawing.add_label([LEFT - 8.0, baseline], Anchor::End, truncate_to_width(&lane.label, MAX_LABEL_WIDTH));
    drawing.add_label([RIGHT + 10.0, baseline], Anchor::Start, truncate_to_width(&lane.note, MAX_NOTE_WIDTH));
    for bar in &lane.bars {
        let left = scale.position(bar.from as f64);
        let right = (scale.position(bar.to as f64) - 1.0).max(left + MIN_BAR_WIDTH);
        let polygon = rectangle([left, top + 2.0], [right, top + LANE_HEIGHT - 2.0]);
        drawing.shapes.push(Shape { hint: Some(bar.hint.clone()), ..Shape::area(bar.colour, [polygon]) });
    }
}

pub fn timeline(title: &str, lanes: &[Lane], from: UnixSeconds, to: UnixSeconds, formatter: &TimeFormatter) -> Drawing {
    let axis = TimeAxis { from, to: to.max(from + 1), left: LEFT, right: RIGHT };
    let axis_y = LANE_HEIGHT * lanes.len() as f64 + 2.0;
    let mut drawing = Drawing::new(title, WIDTH, axis_y + 20.0);
    drawing.description = "The tables below say the same.".into();
    for (index, lane) in lanes.iter().enumerate() {
        draw_lane(&mut drawing, lane, LANE_HEIGHT * index as f64, axis.scale());
    }
    drawing.shapes.push(Shape::line("line", 1.0, [vec![[LEFT, axis_y], [RIGHT, axis_y]]]));
    axis.draw(&mut drawing, axis_y, formatter);
    drawing
}
