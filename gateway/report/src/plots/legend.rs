//! The legend below a plot.

use crate::description::{Anchor, Drawing, Shape, rectangle};
use crate::text::truncate_to_width;

const MAX_TEXT_WIDTH: usize = 40;
const LINE_HEIGHT: f64 = 15.0;
/// The estimated width of a character. The actual fonts are not known here.
const CHARACTER_WIDTH: f64 = 6.0;
/// The width of an entry's colour sample and of the space around its text.
const ENTRY_PADDING: f64 = 26.0;

pub struct LegendEntry<'a> {
    pub colour: &'a str,
    pub opacity: f64,
    pub text: &'a str,
}

/// Adds a legend below everything else, in as many lines as it needs. The drawing grows by their height.
pub fn add_legend(drawing: &mut Drawing, left: f64, entries: &[LegendEntry]) {
    // The first entry starts a new line.
    let mut x = f64::MAX;
    for entry in entries {
        let text = truncate_to_width(entry.text, MAX_TEXT_WIDTH);
        let width = ENTRY_PADDING + CHARACTER_WIDTH * text.chars().count() as f64;
        if x + width > drawing.width {
            x = left;
            drawing.height += LINE_HEIGHT;
        }
        let baseline = drawing.height - 3.0;
        let sample = rectangle([x, baseline - 8.0], [x + 9.0, baseline + 1.0]);
        drawing.shapes.push(Shape { opacity: entry.opacity, ..Shape::area(entry.colour, [sample]) });
        drawing.add_label([x + 13.0, baseline], Anchor::Start, text);
        x += width;
    }
}
