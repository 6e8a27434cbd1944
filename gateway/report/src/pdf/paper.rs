//! Pages of shapes and text, and their bytes. Lengths are in points.

use krilla::color::rgb;
use krilla::destination::XyzDestination;
use krilla::geom;
use krilla::geom::{PathBuilder, Transform};
use krilla::metadata::Metadata;
use krilla::num::NormalizedF32;
use krilla::outline::{Outline, OutlineNode};
use krilla::page::PageSettings;
use krilla::paint::{Fill, LineJoin, Stroke, StrokeDash};
use krilla::surface::Surface;

use super::fonts::{Fonts, Style};
use crate::figures::{Anchor, Drawing, LABEL_SIZE, Point, Shape};

/// A4.
pub const SIZE: Point = [595.0, 842.0];
pub const MARGIN: f64 = 38.0;
pub const WIDTH: f64 = SIZE[0] - 2.0 * MARGIN;
const LAST_LINE: f64 = SIZE[1] - 48.0;
/// Those of the web pages' light theme.
#[rustfmt::skip]
const COLOURS: [(&str, u32); 20] = [
    ("text", 0x171b21), ("quiet", 0x59626e), ("line", 0xe1e4e9), ("raised", 0xf0f2f5), ("good", 0x00694c), ("good-tint", 0xe3f5ef),
    ("warn", 0x775200), ("warn-tint", 0xfdf3d7), ("bad", 0xa83c00), ("bad-tint", 0xfde9dd), ("succeeded", 0x009e73),
    ("failed", 0xd55e00), ("retrying", 0xf0a877), ("running", 0x0072b2), ("transferring", 0x56b4e9), ("pending", 0xc3cad4),
    ("held", 0xf0c828), ("evicted", 0xcc79a7), ("cancelled", 0x4b535e), ("other", 0xdfe3e8),
];

/// A style, a size and a colour.
#[derive(Clone, Copy)]
pub struct Pen(pub Style, pub f64, pub &'static str);

impl Pen {
    pub fn line_height(self) -> f64 {
        self.1 * 1.35
    }
}

enum Mark {
    /// With where its origin is, and its scale.
    Shapes(Vec<Shape>, Point, f64),
    Text(String, Point, Pen),
}

pub struct Paper {
    pub fonts: Fonts,
    pages: Vec<Vec<Mark>>,
    /// The page that is written on.
    pub page: usize,
    /// How far down it is full.
    pub y: f64,
    bookmarks: Outline,
}

fn colour(name: &str) -> rgb::Color {
    let named = || COLOURS.iter().find(|(known, _)| *known == name).map(|(_, colour)| *colour);
    let number = name.strip_prefix('#').and_then(|digits| u32::from_str_radix(digits, 16).ok()).or_else(named);
    let [_, red, green, blue] = number.unwrap_or(0).to_be_bytes();
    rgb::Color::new(red, green, blue)
}

fn fill(name: &str, opacity: f64) -> Fill {
    Fill {
        paint: colour(name).into(),
        opacity: NormalizedF32::new(opacity as f32).unwrap_or(NormalizedF32::ONE),
        ..Fill::default()
    }
}

fn draw(surface: &mut Surface, shape: &Shape) {
    let (mut path, mut is_down) = (PathBuilder::new(), false);
    for &[x, y] in shape.points.0.as_chunks::<2>().0 {
        match (x.is_finite() && y.is_finite(), is_down) {
            (true, true) => path.line_to(x as f32, y as f32),
            (true, false) => path.move_to(x as f32, y as f32),
            (false, _) => {}
        }
        is_down = x.is_finite() && y.is_finite();
    }
    let Some(path) = path.finish() else { return };
    surface.set_fill(shape.fill.as_deref().map(|name| fill(name, shape.opacity)));
    surface.set_stroke(shape.stroke.as_deref().map(|name| Stroke {
        paint: colour(name).into(),
        width: shape.width as f32,
        line_join: LineJoin::Round,
        dash: shape.dash.map(|length| StrokeDash { array: vec![length as f32, 3.0], offset: 0.0 }),
        ..Stroke::default()
    }));
    surface.draw_path(&path);
}

impl Paper {
    pub fn new() -> Paper {
        Paper { fonts: Fonts::default(), pages: vec![Vec::new()], page: 0, y: MARGIN, bookmarks: Outline::new() }
    }

    /// Turns the page unless this much fits on it. Returns whether it did.
    pub fn make_room(&mut self, height: f64) -> bool {
        let is_full = self.y + height > LAST_LINE && self.y > MARGIN;
        if is_full {
            self.pages.push(Vec::new());
            (self.page, self.y) = (self.page + 1, MARGIN);
        }
        is_full
    }

    pub fn bookmark(&mut self, title: &str) {
        let place = XyzDestination::new(self.page, geom::Point::from_xy(0.0, self.y as f32));
        self.bookmarks.push_child(OutlineNode::new(title.into(), place));
    }

    pub fn shape(&mut self, shape: Shape) {
        self.pages[self.page].push(Mark::Shapes(vec![shape], [0.0; 2], 1.0));
    }

    /// `y` is its baseline.
    pub fn text(&mut self, text: &str, [x, y]: Point, anchor: Anchor, pen: Pen) {
        let x = x - self.fonts.width(text, pen.0, pen.1) * (anchor as u8 as f64) / 2.0;
        self.pages[self.page].push(Mark::Text(text.into(), [x, y], pen));
    }

    pub fn wrap(&mut self, text: &str, pen: Pen, room: f64) -> Vec<String> {
        self.fonts.wrap(text, pen.0, pen.1, room)
    }

    /// Downwards from `top`. Returns where they end.
    pub fn lines(&mut self, lines: &[String], [x, top]: Point, anchor: Anchor, pen: Pen) -> f64 {
        for (place, line) in lines.iter().enumerate() {
            self.text(line, [x, top + pen.1 + pen.line_height() * place as f64], anchor, pen);
        }
        top + pen.line_height() * lines.len() as f64
    }

    /// Across the page, and over as many as it takes.
    pub fn paragraph(&mut self, text: &str, pen: Pen) {
        for line in self.wrap(text, pen, WIDTH) {
            self.make_room(pen.line_height());
            self.y = self.lines(&[line], [MARGIN, self.y], Anchor::Start, pen);
        }
    }

    pub fn drawing(&mut self, drawing: &Drawing, [left, top]: Point, scale: f64) {
        self.pages[self.page].push(Mark::Shapes(drawing.shapes.clone(), [left, top], scale));
        let pen = Pen(Style::Regular, LABEL_SIZE * scale, "quiet");
        for label in &drawing.labels {
            self.text(&label.text, [left + label.x * scale, top + label.y * scale], label.anchor, pen);
        }
    }

    pub fn finish(mut self, title: &str) -> Result<Vec<u8>, String> {
        let mut document = krilla::Document::new();
        document.set_metadata(Metadata::new().title(title.into()).creator("gridscope".into()).language("en".into()));
        for marks in self.pages {
            let mut page =
                document.start_page_with(PageSettings::from_wh(SIZE[0] as f32, SIZE[1] as f32).unwrap_or_default());
            let mut surface = page.surface();
            for mark in marks {
                match mark {
                    Mark::Shapes(shapes, [x, y], scale) => {
                        let [x, y, scale] = [x, y, scale].map(|number| number as f32);
                        surface.push_transform(&Transform::from_row(scale, 0.0, 0.0, scale, x, y));
                        shapes.iter().for_each(|shape| draw(&mut surface, shape));
                        surface.pop();
                    }
                    Mark::Text(text, [mut x, y], Pen(style, size, colour)) => {
                        surface.set_stroke(None);
                        surface.set_fill(Some(fill(colour, 1.0)));
                        for run in self.fonts.runs(&text, style).iter() {
                            let (start, font) = (geom::Point::from_xy(x as f32, y as f32), run.typeface.font.clone());
                            surface.draw_glyphs(start, &run.glyphs, font, &run.text, size as f32, false);
                            x += run.width * size;
                        }
                    }
                }
            }
            surface.finish();
            page.finish();
        }
        document.set_outline(self.bookmarks);
        document.finish().map_err(|error| format!("cannot write the PDF: {error:?}"))
    }
}
