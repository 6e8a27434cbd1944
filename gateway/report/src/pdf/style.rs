//! The page size, text styles and colours of a PDF. Lengths are in points.

use krilla::color::rgb;

use crate::description::Level;

/// The width of an A4 page.
pub const PAGE_WIDTH: f64 = 595.0;
pub const PAGE_HEIGHT: f64 = 842.0;
pub const MARGIN: f64 = 38.0;
pub const CONTENT_WIDTH: f64 = PAGE_WIDTH - 2.0 * MARGIN;

/// The colours of the web pages' light theme.
const NAMED_COLOURS: [(&str, u32); 20] = [
    ("text", 0x171b21),
    ("quiet", 0x59626e),
    ("line", 0xe1e4e9),
    ("raised", 0xf0f2f5),
    ("good", 0x00694c),
    ("good-tint", 0xe3f5ef),
    ("warn", 0x775200),
    ("warn-tint", 0xfdf3d7),
    ("bad", 0xa83c00),
    ("bad-tint", 0xfde9dd),
    ("succeeded", 0x009e73),
    ("failed", 0xd55e00),
    ("retrying", 0xf0a877),
    ("running", 0x0072b2),
    ("transferring", 0x56b4e9),
    ("pending", 0xc3cad4),
    ("held", 0xf0c828),
    ("evicted", 0xcc79a7),
    ("cancelled", 0x4b535e),
    ("other", 0xdfe3e8),
];

/// Converts `#rrggbb`, or the name of a colour. Anything else gives black.
pub fn rgb_colour(colour: &str) -> rgb::Color {
    let number = match colour.strip_prefix('#') {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => NAMED_COLOURS.iter().find(|(name, _)| *name == colour).map(|(_, number)| *number),
    };
    let [_, red, green, blue] = number.unwrap_or(0).to_be_bytes();
    rgb::Color::new(red, green, blue)
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FontStyle {
    Regular,
    Bold,
    Monospace,
}

#[derive(Clone, Copy)]
pub struct TextStyle {
    pub font: FontStyle,
    pub size: f64,
    pub colour: &'static str,
}

impl TextStyle {
    pub const TITLE: TextStyle = TextStyle { font: FontStyle::Bold, size: 18.0, colour: "text" };
    pub const SUBTITLE: TextStyle = TextStyle { font: FontStyle::Regular, size: 11.0, colour: "quiet" };
    pub const HEADING: TextStyle = TextStyle { font: FontStyle::Bold, size: 11.5, colour: "text" };
    pub const CAPTION: TextStyle = TextStyle { font: FontStyle::Bold, size: 8.0, colour: "text" };
    pub const BODY: TextStyle = TextStyle { font: FontStyle::Regular, size: 9.0, colour: "text" };
    pub const SMALL: TextStyle = TextStyle { font: FontStyle::Regular, size: 7.0, colour: "quiet" };
    pub const TILE_VALUE: TextStyle = TextStyle { font: FontStyle::Bold, size: 14.0, colour: "text" };
    pub const TABLE_HEADER: TextStyle = TextStyle { font: FontStyle::Bold, size: 7.0, colour: "quiet" };
    pub const TABLE_CELL: TextStyle = TextStyle { font: FontStyle::Regular, size: 7.5, colour: "text" };
    pub const LISTING: TextStyle = TextStyle { font: FontStyle::Monospace, size: 7.0, colour: "text" };

    pub fn line_height(self) -> f64 {
        self.size * 1.35
    }
}

/// How a value with a threshold level is shown.
pub struct LevelStyle {
    pub colour: &'static str,
    pub background: &'static str,
    /// A prefix for readers who cannot tell the colours apart.
    pub marker: &'static str,
}

impl LevelStyle {
    pub fn of(level: Option<Level>) -> LevelStyle {
        match level {
            None => LevelStyle { colour: "text", background: "raised", marker: "" },
            Some(Level::Good) => LevelStyle { colour: "good", background: "good-tint", marker: "" },
            Some(Level::Caution) => LevelStyle { colour: "warn", background: "warn-tint", marker: "! " },
            Some(Level::Alert) => LevelStyle { colour: "bad", background: "bad-tint", marker: "!! " },
        }
    }
}
