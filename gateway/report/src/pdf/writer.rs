//! Places shapes and text on pages, and writes the pages as a PDF. Lengths are in points.

use krilla::destination::XyzDestination;
use krilla::geom::{self, Path, PathBuilder, Transform};
use krilla::metadata::Metadata;
use krilla::num::NormalizedF32;
use krilla::outline::{Outline, OutlineNode};
use krilla::page::PageSettings;
use krilla::paint::{Fill, LineJoin, Stroke, StrokeDash};
use krilla::surface::Surface;

use super::shaping::Shaper;
use super::style::{CONTENT_WIDTH, FontStyle, MARGIN, PAGE_HEIGHT, PAGE_WIDTH, TextStyle, rgb_colour};
use crate::description::{Anchor, Drawing, Label, Numbers, Point, Shape};

/// The lower edge of a page's contents. The footer is below it.
const CONTENT_BOTTOM: f64 = PAGE_HEIGHT - 48.0;
const DASH_GAP: f32 = 3.0;

/// Something that has been placed on a page.
enum Element {
    Shapes {
        shapes: Vec<Shape>,
        origin: Point,
        scale: f64,
    },
    Text {
        text: String,
        /// The left end of the baseline.
        start: Point,
        style: TextStyle,
    },
}

fn fill(colour: &str, opacity: f64) -> Fill {
    Fill {
        paint: rgb_colour(colour).into(),
        opacity: NormalizedF32::new(opacity as f32).unwrap_or(NormalizedF32::ONE),
        ..Fill::default()
    }
}

/// Converts a shape's points to a path. Returns `None` if there is nothing to draw.
fn path(points: &Numbers) -> Option<Path> {
    let mut builder = PathBuilder::new();
    let mut starts_polygon = true;
    let (pairs, _) = points.0.as_chunks::<2>();
    for &[x, y] in pairs {
        if !x.is_finite() || !y.is_finite() {
            starts_polygon = true;
        } else if starts_polygon {
            builder.move_to(x as f32, y as f32);
            starts_polygon = false;
        } else {
            builder.line_to(x as f32, y as f32);
        }
    }
    builder.finish()
}

fn draw_shape(surface: &mut Surface, shape: &Shape) {
    let Some(path) = path(&shape.points) else { return };
    surface.set_fill(shape.fill.as_deref().map(|colour| fill(colour, shape.opacity)));
    surface.set_stroke(shape.stroke.as_deref().map(|colour| Stroke {
        paint: rgb_colour(colour).into(),
        width: shape.width as f32,
        line_join: LineJoin::Round,
        dash: shape.dash.map(|length| StrokeDash { array: vec![length as f32, DASH_GAP], offset: 0.0 }),
        ..Stroke::default()
    }));
    surface.draw_path(&path);
}

impl Element {
    fn draw(self, surface: &mut Surface, shaper: &mut Shaper) {
        match self {
            Element::Shapes { shapes, origin: [x, y], scale } => {
                let scale = scale as f32;
                surface.push_transform(&Transform::from_row(scale, 0.0, 0.0, scale, x as f32, y as f32));
                for shape in &shapes {
                    draw_shape(surface, shape);
                }
                surface.pop();
            }
            Element::Text { text, start: [mut x, y], style } => {
                surface.set_stroke(None);
                surface.set_fill(Some(fill(style.colour, 1.0)));
                for run in shaper.runs(&text, style.font).iter() {
                    let start = geom::Point::from_xy(x as f32, y as f32);
                    let font = run.typeface.font.clone();
                    surface.draw_glyphs(start, &run.glyphs, font, &run.text, style.size as f32, false);
                    x += run.width * style.size;
                }
            }
        }
    }
}

/// A document that is filled from top to bottom. Its pages are kept until the end, when the footers can be numbered.
pub struct PageWriter {
    pub shaper: Shaper,
    pages: Vec<Vec<Element>>,
    /// The index of the page that is being written on.
    pub page: usize,
    /// How far down the current page is filled.
    pub y: f64,
    bookmarks: Outline,
}

impl PageWriter {
    pub fn new() -> PageWriter {
        PageWriter { shaper: Shaper::default(), pages: vec![Vec::new()], page: 0, y: MARGIN, bookmarks: Outline::new() }
    }

    pub fn page_count(&self) -> usize {
        self.pages.len()
    }

    /// Starts a new page, unless `height` fits on the current page or that page is empty. Returns whether it did.
    pub fn break_page_unless_fits(&mut self, height: f64) -> bool {
        let needs_break = self.y + height > CONTENT_BOTTOM && self.y > MARGIN;
        if needs_break {
            self.pages.push(Vec::new());
            self.page += 1;
            self.y = MARGIN;
        }
        needs_break
    }

    /// Adds the current position to the PDF's outline.
    pub fn bookmark(&mut self, title: &str) {
        let destination = XyzDestination::new(self.page, geom::Point::from_xy(0.0, self.y as f32));
        self.bookmarks.push_child(OutlineNode::new(title.into(), destination));
    }

    pub fn shape(&mut self, shape: Shape) {
        self.pages[self.page].push(Element::Shapes { shapes: vec![shape], origin: [0.0, 0.0], scale: 1.0 });
    }

    /// Places one line of text, with its anchor at `x`.
    pub fn text(&mut self, text: &str, [x, baseline]: Point, anchor: Anchor, style: TextStyle) {
        let width = self.shaper.width(text, style);
        let left = match anchor {
            Anchor::Start => x,
            Anchor::Middle => x - width / 2.0,
            Anchor::End => x - width,
        };
        self.pages[self.page].push(Element::Text { text: text.into(), start: [left, baseline], style });
    }

    /// Places lines of text below each other, and returns the y of their lower edge.
    pub fn lines(&mut self, lines: &[String], [x, top]: Point, anchor: Anchor, style: TextStyle) -> f64 {
        for (index, line) in lines.iter().enumerate() {
            let baseline = top + style.size + style.line_height() * index as f64;
            self.text(line, [x, baseline], anchor, style);
        }
        top + style.line_height() * lines.len() as f64
    }

    /// Adds text at the current position, wrapped to the page's width and continued on new pages as needed.
    pub fn paragraph(&mut self, text: &str, style: TextStyle) {
        for line in self.shaper.wrap(text, style, CONTENT_WIDTH) {
            self.break_page_unless_fits(style.line_height());
            self.y = self.lines(&[line], [MARGIN, self.y], Anchor::Start, style);
        }
    }

    pub fn drawing(&mut self, drawing: &Drawing, [left, top]: Point, scale: f64) {
        self.pages[self.page].push(Element::Shapes { shapes: drawing.shapes.clone(), origin: [left, top], scale });
        let style = TextStyle { font: FontStyle::Regular, size: Label::FONT_SIZE * scale, colour: "quiet" };
        for label in &drawing.labels {
            self.text(&label.text, [left + label.x * scale, top + label.y * scale], label.anchor, style);
        }
    }

    /// Returns the bytes of the PDF. `title` goes into its metadata.
    pub fn finish(mut self, title: &str) -> Result<Vec<u8>, String> {
        let mut document = krilla::Document::new();
        document.set_metadata(Metadata::new().title(title.into()).creator("gridscope".into()).language("en".into()));
        for elements in self.pages {
            let settings = PageSettings::from_wh(PAGE_WIDTH as f32, PAGE_HEIGHT as f32).unwrap_or_default();
            let mut page = document.start_page_with(settings);
            let mut surface = page.surface();
            for element in elements {
                element.draw(&mut surface, &mut self.shaper);
            }
            surface.finish();
            page.finish();
        }
        document.set_outline(self.bookmarks);
        document.finish().map_err(|error| format!("cannot write the PDF: {error:?}"))
    }
}
