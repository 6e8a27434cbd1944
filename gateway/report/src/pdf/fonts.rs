//! Text as glyphs. DejaVu is built in; for the scripts that it lacks, the host's fonts are used.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use krilla::text::{Font, GlyphId, KrillaGlyph};
use parking_lot::Mutex;
use rustybuzz::ttf_parser;
use unicode_bidi::ParagraphBidiInfo;

/// One stays in memory once it has been needed.
const MAX_BORROWED: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Style {
    Regular,
    Bold,
    Code,
}

pub struct Typeface {
    pub font: Font,
    face: rustybuzz::Face<'static>,
}

impl Typeface {
    fn new(data: &'static [u8], index: u32) -> Option<Typeface> {
        Some(Typeface { font: Font::new(data.into(), index)?, face: rustybuzz::Face::from_slice(data, index)? })
    }

    fn has(&self, c: char) -> bool {
        self.face.glyph_index(c).is_some()
    }
}

/// By style, and then one that has more scripts.
static BUILT_IN: LazyLock<[Typeface; 4]> = LazyLock::new(|| {
    [
        dejavu::sans_condensed::regular(),
        dejavu::sans_condensed::bold(),
        dejavu::sans_mono::regular(),
        dejavu::sans::regular(),
    ]
    .map(|data| Typeface::new(data, 0).expect("DejaVu is a font"))
});
static OF_HOST: LazyLock<fontdb::Database> = LazyLock::new(|| {
    let mut fonts = fontdb::Database::new();
    fonts.load_system_fonts();
    fonts
});
static BORROWED: Mutex<Vec<&'static Typeface>> = Mutex::new(Vec::new());

fn borrow(c: char) -> Option<&'static Typeface> {
    let mut borrowed = BORROWED.lock();
    let known = borrowed.iter().copied().find(|typeface| typeface.has(c));
    if known.is_some() || borrowed.len() == MAX_BORROWED {
        return known;
    }
    let take = |data: &[u8], index: u32| {
        let face = ttf_parser::Face::parse(data, index).ok()?;
        let is_outlined = face.tables().colr.is_none() && face.glyph_bounding_box(face.glyph_index(c)?).is_some();
        is_outlined.then(|| Typeface::new(data.to_vec().leak(), index)).flatten()
    };
    let mut faces = Vec::from_iter(OF_HOST.faces());
    faces.sort_by_key(|it| {
        (it.style != fontdb::Style::Normal, it.weight.0.abs_diff(400), !it.post_script_name.contains("Sans"))
    });
    let found: &'static Typeface = Box::leak(faces.iter().find_map(|it| OF_HOST.with_face_data(it.id, take)?)?.into());
    borrowed.push(found);
    Some(found)
}

/// Some text in one font and direction.
pub struct Run {
    pub typeface: &'static Typeface,
    pub text: String,
    pub glyphs: Vec<KrillaGlyph>,
    /// At size 1.
    pub width: f64,
}

fn shape(typeface: &'static Typeface, text: &str, is_right_to_left: bool) -> Run {
    let mut buffer = rustybuzz::UnicodeBuffer::new();
    buffer.push_str(text);
    buffer.set_direction(if is_right_to_left {
        rustybuzz::Direction::RightToLeft
    } else {
        rustybuzz::Direction::LeftToRight
    });
    // Without ligatures, a search finds "fi" in any viewer.
    let plain = rustybuzz::Feature::new(ttf_parser::Tag::from_bytes(b"liga"), 0, ..);
    let (shaped, em) = (rustybuzz::shape(&typeface.face, &[plain], buffer), typeface.font.units_per_em());
    let mut starts = Vec::from_iter(shaped.glyph_infos().iter().map(|glyph| glyph.cluster as usize));
    starts.sort_unstable();
    let stand_in = typeface.face.glyph_index('\u{fffd}').map_or(0, |glyph| glyph.0.into());
    let glyph = |(glyph, place): (&rustybuzz::GlyphInfo, &rustybuzz::GlyphPosition)| {
        let start = glyph.cluster as usize;
        let end = starts.get(starts.partition_point(|other| *other <= start)).copied().unwrap_or(text.len());
        let (id, advance) =
            if glyph.glyph_id == 0 { (stand_in, 1.0) } else { (glyph.glyph_id, place.x_advance as f32 / em) };
        KrillaGlyph::new(
            GlyphId::new(id),
            advance,
            place.x_offset as f32 / em,
            place.y_offset as f32 / em,
            0.0,
            start..end,
            None,
        )
    };
    let glyphs = Vec::from_iter(shaped.glyph_infos().iter().zip(shaped.glyph_positions()).map(glyph));
    Run { typeface, text: text.into(), width: glyphs.iter().map(|glyph| f64::from(glyph.x_advance)).sum(), glyphs }
}

/// For one document.
#[derive(Default)]
pub struct Fonts {
    shaped: HashMap<(String, Style), Rc<[Run]>>,
    borrowed: HashMap<char, Option<&'static Typeface>>,
}

impl Fonts {
    /// Whether a character was met that no font has. It is shown as U+FFFD, and can still be copied.
    pub fn lacks_some(&self) -> bool {
        self.borrowed.values().any(Option::is_none)
    }

    fn typeface(&mut self, c: char, style: Style) -> &'static Typeface {
        let own = [&BUILT_IN[style as usize], &BUILT_IN[3]].into_iter().find(|typeface| typeface.has(c));
        own.or_else(|| *self.borrowed.entry(c).or_insert_with(|| borrow(c))).unwrap_or(&BUILT_IN[3])
    }

    /// From left to right.
    pub fn runs(&mut self, text: &str, style: Style) -> Rc<[Run]> {
        let key = (text.replace(char::is_control, " "), style);
        if let Some(runs) = self.shaped.get(&key) {
            return runs.clone();
        }
        let (text, mut runs) = (&key.0, Vec::new());
        if !text.is_empty() {
            let (levels, parts) =
                ParagraphBidiInfo::new(text, Some(unicode_bidi::Level::ltr())).visual_runs(0..text.len());
            for part in parts {
                let is_right_to_left = levels[part.start].is_rtl();
                let characters = Vec::from_iter(text[part].chars().map(|c| (c, self.typeface(c, style))));
                let piece = |same: &[(char, &'static Typeface)]| {
                    shape(same[0].1, &String::from_iter(same.iter().map(|(c, _)| c)), is_right_to_left)
                };
                let pieces = characters.chunk_by(|a, b| std::ptr::eq(a.1, b.1)).map(piece);
                if is_right_to_left { runs.extend(pieces.rev()) } else { runs.extend(pieces) }
            }
        }
        self.shaped.entry(key).or_insert(runs.into()).clone()
    }

    pub fn width(&mut self, text: &str, style: Style, size: f64) -> f64 {
        self.runs(text, style).iter().map(|run| run.width * size).sum()
    }

    /// Breaks between words, and within one that is too long for a line, after a comma if it has any.
    pub fn wrap(&mut self, text: &str, style: Style, size: f64, room: f64) -> Vec<String> {
        let (mut lines, mut line, mut used) = (Vec::new(), String::new(), 0.0);
        let mut words = Vec::new();
        for word in text.split_inclusive(' ') {
            let is_long = self.width(word.trim_end(), style, size) > room;
            words.extend(word.split_inclusive(|c| is_long && c == ','));
        }
        for word in words {
            let is_long = self.width(word.trim_end(), style, size) > room;
            for piece in word.split_inclusive(|_| is_long) {
                if used + self.width(piece.trim_end(), style, size) > room && !line.is_empty() {
                    lines.push(std::mem::take(&mut line).trim_end().into());
                    used = 0.0;
                }
                line += piece;
                used += self.width(piece, style, size);
            }
        }
        lines.push(line.trim_end().into());
        lines
    }
}
