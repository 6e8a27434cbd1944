//! Finished plots, as shapes and labels.

use std::borrow::Cow;

use async_graphql::{Enum, Object};
use gridscope_report::description;

use super::values::Numbers;

pub struct Shape<'a>(pub &'a description::Shape);

/// Polygons or lines that share one style. A colour is `#rrggbb` or the name of a theme colour: a job state such as
/// `running`, or `text`, `quiet` or `line`.
#[Object]
impl Shape<'_> {
    /// The x and y of each point, measured from the top left. A pair of nulls ends a polygon.
    async fn points(&self) -> Numbers<'_> {
        Numbers(&self.0.points)
    }

    /// The fill colour. Null for a line.
    async fn fill(&self) -> Option<&str> {
        self.0.fill.as_deref()
    }

    /// The colour of the outline. Null if there is no outline.
    async fn stroke(&self) -> Option<&str> {
        self.0.stroke.as_deref()
    }

    /// The width of the outline.
    async fn width(&self) -> f64 {
        self.0.width
    }

    /// The opacity of the fill, from 0 to 1.
    async fn opacity(&self) -> f64 {
        self.0.opacity
    }

    /// The length of the outline's dashes. Null for a solid outline.
    async fn dash(&self) -> Option<f64> {
        self.0.dash
    }

    /// A tooltip that says what the shape stands for.
    async fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }
}

/// The part of a label that is placed at the label's position.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "description::Anchor", rename_items = "camelCase")]
pub enum Anchor {
    /// The left end of the text.
    Start,
    /// The middle of the text.
    Middle,
    /// The right end of the text.
    End,
}

pub struct Label<'a>(pub &'a description::Label);

/// A line of text in a drawing.
#[Object]
impl Label<'_> {
    /// The distance from the left edge of the drawing.
    async fn x(&self) -> f64 {
        self.0.x
    }

    /// The distance from the top of the drawing to the text's baseline.
    async fn y(&self) -> f64 {
        self.0.y
    }

    /// The part of the text that is placed at `x`.
    async fn anchor(&self) -> Anchor {
        self.0.anchor.into()
    }

    /// The text to show.
    async fn text(&self) -> &str {
        &self.0.text
    }
}

/// Borrows a drawing that is part of a report, or owns a drawing that a root resolver returns.
pub struct Drawing<'a>(Cow<'a, description::Drawing>);

impl<'a> From<&'a description::Drawing> for Drawing<'a> {
    fn from(drawing: &'a description::Drawing) -> Self {
        Drawing(Cow::Borrowed(drawing))
    }
}

impl From<description::Drawing> for Drawing<'static> {
    fn from(drawing: description::Drawing) -> Self {
        Drawing(Cow::Owned(drawing))
    }
}

/// A finished plot. Labels are drawn over the shapes, with a font size of 11.
#[Object]
impl Drawing<'_> {
    /// The plot's title.
    async fn title(&self) -> &str {
        &self.0.title
    }

    /// A text alternative to the plot, for screen readers.
    async fn description(&self) -> &str {
        &self.0.description
    }

    /// The width of the drawing, in the units of its coordinates.
    async fn width(&self) -> f64 {
        self.0.width
    }

    /// The height of the drawing, in the units of its coordinates.
    async fn height(&self) -> f64 {
        self.0.height
    }

    /// The shapes, from back to front.
    async fn shapes(&self) -> Vec<Shape<'_>> {
        self.0.shapes.iter().map(Shape).collect()
    }

    /// The texts in the drawing.
    async fn labels(&self) -> Vec<Label<'_>> {
        self.0.labels.iter().map(Label).collect()
    }
}
