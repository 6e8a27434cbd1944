//! Polygons that are coloured by a value, as in a heat map.

use crate::description::{Anchor, Drawing, Point, Shape, rectangle};

/// The Viridis colour map, from low to high.
const COLOURS: [&str; 10] =
    ["#440154", "#482878", "#3e4989", "#31688e", "#26828e", "#1f9e89", "#35b779", "#6ece58", "#b5de2b", "#fde725"];
const LEGEND_CELL_WIDTH: f64 = 10.0;

/// One of the colours of the colour map.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shade(usize);

impl Shade {
    /// Returns the shade for a position from 0 to 1 in the range of values.
    pub fn of(fraction: f64) -> Shade {
        Shade(((fraction * COLOURS.len() as f64) as usize).min(COLOURS.len() - 1))
    }
}

/// Collects polygons by their shade, so that each shade needs only one shape.
#[derive(Default)]
pub struct HeatCells([Vec<Vec<Point>>; COLOURS.len()]);

impl HeatCells {
    pub fn add(&mut self, Shade(index): Shade, polygon: Vec<Point>) {
        self.0[index].push(polygon);
    }

    pub fn draw(self, drawing: &mut Drawing, opacity: f64) {
        for (colour, polygons) in COLOURS.into_iter().zip(self.0) {
            if !polygons.is_empty() {
                drawing.shapes.push(Shape { opacity, ..Shape::area(colour, polygons) });
            }
        }
    }
}

/// Adds the colour map below everything else, with a label at each end. The drawing grows by its height.
pub fn add_heat_legend(drawing: &mut Drawing, low_label: &str, high_label: &str) {
    drawing.height += 16.0;
    let left = drawing.width / 2.0 - 50.0;
    let baseline = drawing.height - 3.0;
    let mut cells = HeatCells::default();
    for index in 0..COLOURS.len() {
        let x = left + LEGEND_CELL_WIDTH * index as f64;
        cells.add(Shade(index), rectangle([x, baseline - 8.0], [x + LEGEND_CELL_WIDTH, baseline]));
    }
    cells.draw(drawing, 1.0);
    drawing.add_label([left - 5.0, baseline], Anchor::End, low_label);
    drawing.add_label([left + 105.0, baseline], Anchor::Start, high_label);
}
