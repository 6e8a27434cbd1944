//! Finished plots, as polygons and labels. The web pages show them as SVG, and the PDF as vector graphics.

use serde::Serialize;

use super::values::Numbers;

/// The x and y of a position, measured from the top left.
pub type Point = [f64; 2];

/// Polygons or lines that share one style. A colour is `#rrggbb`, a state's name, `text`, `quiet` or `line`.
#[derive(Clone, Serialize)]
pub struct Shape {
    /// The x and y of each point. A pair of gaps ends a polygon.
    pub points: Numbers,
    /// The fill colour, or `None` for a line.
    pub fill: Option<String>,
    /// The colour of the outline.
    pub stroke: Option<String>,
    /// The width of the outline.
    pub width: f64,
    /// The opacity of the fill.
    pub opacity: f64,
    /// The length of the outline's dashes.
    pub dash: Option<f64>,
    /// A tooltip that says what the shape stands for.
    pub hint: Option<String>,
}

impl Shape {
    /// Returns a shape without a fill or an outline. Its coordinates are rounded to one decimal.
    fn unstyled(polygons: impl IntoIterator<Item = Vec<Point>>) -> Shape {
        let mut coordinates = Vec::new();
        for polygon in polygons {
            coordinates.extend(polygon.into_iter().flatten().map(|coordinate| (coordinate * 10.0).round() / 10.0));
            coordinates.extend([f64::NAN, f64::NAN]);
        }
        let points = Numbers(coordinates);
        Shape { points, fill: None, stroke: None, width: 1.0, opacity: 1.0, dash: None, hint: None }
    }

    pub fn area(colour: &str, polygons: impl IntoIterator<Item = Vec<Point>>) -> Shape {
        Shape { fill: Some(colour.into()), ..Shape::unstyled(polygons) }
    }

    pub fn line(colour: &str, width: f64, lines: impl IntoIterator<Item = Vec<Point>>) -> Shape {
        Shape { stroke: Some(colour.into()), width, ..Shape::unstyled(lines) }
    }
}

/// Returns the polygon of the rectangle between two opposite corners.
pub fn rectangle([left, top]: Point, [right, bottom]: Point) -> Vec<Point> {
    vec![[left, top], [right, top], [right, bottom], [left, bottom]]
}

/// The part of a label that is at the label's position.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Anchor {
    Start,
    Middle,
    End,
}

/// A line of text in a drawing.
#[derive(Clone, Serialize)]
pub struct Label {
    pub x: f64,
    /// The distance from the top of the drawing to the text's baseline.
    pub y: f64,
    pub anchor: Anchor,
    pub text: String,
}

impl Label {
    pub const FONT_SIZE: f64 = 11.0;
}

/// A finished plot. Its labels are drawn over its shapes.
#[derive(Clone, Default, Serialize)]
pub struct Drawing {
    pub title: String,
    /// A text alternative, for screen readers.
    pub description: String,
    pub width: f64,
    pub height: f64,
    /// The shapes, from back to front.
    pub shapes: Vec<Shape>,
    pub labels: Vec<Label>,
}

impl Drawing {
    /// Two drawings of this width fit side by side.
    pub const HALF_WIDTH: f64 = 440.0;

    pub(crate) fn new(title: &str, width: f64, height: f64) -> Drawing {
        Drawing { title: title.into(), width, height, ..Drawing::default() }
    }

    pub(crate) fn add_label(&mut self, [x, y]: Point, anchor: Anchor, text: impl Into<String>) {
        self.labels.push(Label { x: x.round(), y: y.round(), anchor, text: text.into() });
    }
}
