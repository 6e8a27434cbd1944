//! Finds a typeface for each character. DejaVu is built in, and the host's fonts supply the scripts that it lacks.

use std::sync::LazyLock;

use krilla::text::Font;
use parking_lot::Mutex;
use rustybuzz::ttf_parser;

use super::style::FontStyle;

/// The maximum number of typefaces that are loaded from the host. Each stays in memory for the life of the process.
const MAX_SYSTEM_TYPEFACES: usize = 8;
const NORMAL_WEIGHT: u16 = 400;

/// One font, parsed both for embedding and for shaping.
pub struct Typeface {
    pub font: Font,
    pub face: rustybuzz::Face<'static>,
}

impl Typeface {
    fn parse(data: &'static [u8], index: u32) -> Option<Typeface> {
        Some(Typeface { font: Font::new(data.into(), index)?, face: rustybuzz::Face::from_slice(data, index)? })
    }

    fn has(&self, character: char) -> bool {
        self.face.glyph_index(character).is_some()
    }
}

struct BuiltInTypefaces {
    regular: Typeface,
    bold: Typeface,
    monospace: Typeface,
    /// A wider typeface that covers more scripts than the others.
    fallback: Typeface,
}

static BUILT_IN: LazyLock<BuiltInTypefaces> = LazyLock::new(|| {
    let parse = |data| Typeface::parse(data, 0).expect("DejaVu is a font");
    BuiltInTypefaces {
        regular: parse(dejavu::sans_condensed::regular()),
        bold: parse(dejavu::sans_condensed::bold()),
        monospace: parse(dejavu::sans_mono::regular()),
        fallback: parse(dejavu::sans::regular()),
    }
});

static SYSTEM_FONTS: LazyLock<fontdb::Database> = LazyLock::new(|| {
    let mut fonts = fontdb::Database::new();
    fonts.load_system_fonts();
    fonts
});

static LOADED_SYSTEM_TYPEFACES: Mutex<Vec<&'static Typeface>> = Mutex::new(Vec::new());

/// Returns the typeface for characters that no font has.
pub fn fallback() -> &'static Typeface {
    &BUILT_IN.fallback
}

/// Returns a built-in typeface that has the character, in the given style if possible.
pub fn built_in_for(character: char, style: FontStyle) -> Option<&'static Typeface> {
    let preferred = match style {
        FontStyle::Regular => &BUILT_IN.regular,
        FontStyle::Bold => &BUILT_IN.bold,
        FontStyle::Monospace => &BUILT_IN.monospace,
    };
    [preferred, fallback()].into_iter().find(|typeface| typeface.has(character))
}

/// Copies a font into memory if it has a plain outline for the character. Colour and bitmap fonts are skipped.
fn load_if_suitable(data: &[u8], index: u32, character: char) -> Option<Typeface> {
    let face = ttf_parser::Face::parse(data, index).ok()?;
    if face.tables().colr.is_some() || face.glyph_bounding_box(face.glyph_index(character)?).is_none() {
        return None;
    }
    Typeface::parse(data.to_vec().leak(), index)
}

/// Searches the host's fonts for the character. Upright sans-serif fonts of normal weight are preferred.
fn load_system_typeface(character: char) -> Option<Typeface> {
    let mut faces: Vec<&fontdb::FaceInfo> = SYSTEM_FONTS.faces().collect();
    faces.sort_by_key(|face| {
        let is_slanted = face.style != fontdb::Style::Normal;
        let is_sans_serif = face.post_script_name.contains("Sans");
        (is_slanted, face.weight.0.abs_diff(NORMAL_WEIGHT), !is_sans_serif)
    });
    let load = |data: &[u8], index: u32| load_if_suitable(data, index, character);
    faces.iter().find_map(|face| SYSTEM_FONTS.with_face_data(face.id, load).flatten())
}

/// Returns one of the host's typefaces that has the character.
pub fn system_for(character: char) -> Option<&'static Typeface> {
    let mut loaded = LOADED_SYSTEM_TYPEFACES.lock();
    if let Some(typeface) = loaded.iter().copied().find(|typeface| typeface.has(character)) {
        return Some(typeface);
    }
    if loaded.len() == MAX_SYSTEM_TYPEFACES {
        return None;
    }
    let typeface: &'static Typeface = Box::leak(Box::new(load_system_typeface(character)?));
    loaded.push(typeface);
    Some(typeface)
}
