//! Shapes text into glyphs, measures it, and breaks it into lines.

use std::collections::HashMap;
use std::rc::Rc;

use krilla::text::{GlyphId, KrillaGlyph};
use rustybuzz::{Direction, ttf_parser};
use unicode_bidi::ParagraphBidiInfo;

use super::style::{FontStyle, TextStyle};
use super::typefaces::{self, Typeface};

/// The glyph that a font gives for a character that it lacks.
const MISSING_GLYPH: u32 = 0;

/// The glyphs of some text in one typeface and one direction.
pub struct GlyphRun {
    pub typeface: &'static Typeface,
    pub text: String,
    pub glyphs: Vec<KrillaGlyph>,
    /// The width at font size 1.
    pub width: f64,
}

impl GlyphRun {
    fn shape(typeface: &'static Typeface, text: String, direction: Direction) -> GlyphRun {
        let mut buffer = rustybuzz::UnicodeBuffer::new();
        buffer.push_str(&text);
        buffer.set_direction(direction);
        // Without ligatures, a search for "fi" works in any viewer.
        let no_ligatures = rustybuzz::Feature::new(ttf_parser::Tag::from_bytes(b"liga"), 0, ..);
        let shaped = rustybuzz::shape(&typeface.face, &[no_ligatures], buffer);

        let units_per_em = typeface.font.units_per_em();
        let replacement_glyph = typeface.face.glyph_index('\u{fffd}').map_or(MISSING_GLYPH, |glyph| glyph.0.into());
        let mut cluster_starts: Vec<usize> = shaped.glyph_infos().iter().map(|glyph| glyph.cluster as usize).collect();
        cluster_starts.sort_unstable();
        let mut glyphs = Vec::with_capacity(shaped.len());
        for (glyph, position) in shaped.glyph_infos().iter().zip(shaped.glyph_positions()) {
            let start = glyph.cluster as usize;
            let next_cluster = cluster_starts.partition_point(|other| *other <= start);
            let end = cluster_starts.get(next_cluster).copied().unwrap_or(text.len());
            let is_missing = glyph.glyph_id == MISSING_GLYPH;
            let id = GlyphId::new(if is_missing { replacement_glyph } else { glyph.glyph_id });
            let advance = if is_missing { 1.0 } else { position.x_advance as f32 / units_per_em };
            let x_offset = position.x_offset as f32 / units_per_em;
            let y_offset = position.y_offset as f32 / units_per_em;
            glyphs.push(KrillaGlyph::new(id, advance, x_offset, y_offset, 0.0, start..end, None));
        }
        let width = glyphs.iter().map(|glyph| f64::from(glyph.x_advance)).sum();
        GlyphRun { typeface, text, glyphs, width }
    }
}

/// Shapes the text of one document, and caches the results.
#[derive(Default)]
pub struct Shaper {
    runs_by_text: HashMap<(String, FontStyle), Rc<[GlyphRun]>>,
    /// The result of looking in the host's fonts, for each character that the built-in fonts lack.
    system_typefaces: HashMap<char, Option<&'static Typeface>>,
}

impl Shaper {
    /// Returns whether any text had a character that no font has. It is shown as U+FFFD, and can still be copied.
    pub fn has_missing_glyphs(&self) -> bool {
        self.system_typefaces.values().any(Option::is_none)
    }

    fn typeface_for(&mut self, character: char, style: FontStyle) -> &'static Typeface {
        if let Some(typeface) = typefaces::built_in_for(character, style) {
            return typeface;
        }
        let system = self.system_typefaces.entry(character).or_insert_with(|| typefaces::system_for(character));
        system.unwrap_or_else(typefaces::fallback)
    }

    /// Shapes text of one direction, with a new run wherever the typeface changes. The runs are from left to right.
    fn shape_in_direction(&mut self, text: &str, style: FontStyle, direction: Direction) -> Vec<GlyphRun> {
        let characters: Vec<(char, &'static Typeface)> =
            text.chars().map(|character| (character, self.typeface_for(character, style))).collect();
        let mut runs = Vec::new();
        for group in characters.chunk_by(|(_, a), (_, b)| std::ptr::eq(*a, *b)) {
            let (_, typeface) = group[0];
            let text = group.iter().map(|(character, _)| character).collect();
            runs.push(GlyphRun::shape(typeface, text, direction));
        }
        if direction == Direction::RightToLeft {
            runs.reverse();
        }
        runs
    }

    fn shape_bidirectional(&mut self, text: &str, style: FontStyle) -> Vec<GlyphRun> {
        if text.is_empty() {
            return Vec::new();
        }
        let paragraph = ParagraphBidiInfo::new(text, Some(unicode_bidi::Level::ltr()));
        let (levels, ranges) = paragraph.visual_runs(0..text.len());
        let mut runs = Vec::new();
        for range in ranges {
            let direction = if levels[range.start].is_rtl() { Direction::RightToLeft } else { Direction::LeftToRight };
            runs.extend(self.shape_in_direction(&text[range], style, direction));
        }
        runs
    }

    /// Returns the glyph runs of one line, from left to right. Control characters become spaces.
    pub fn runs(&mut self, text: &str, style: FontStyle) -> Rc<[GlyphRun]> {
        let key = (text.replace(char::is_control, " "), style);
        if let Some(runs) = self.runs_by_text.get(&key) {
            return runs.clone();
        }
        let (printable, _) = &key;
        let runs: Rc<[GlyphRun]> = self.shape_bidirectional(printable, style).into();
        self.runs_by_text.insert(key, runs.clone());
        runs
    }

    pub fn width(&mut self, text: &str, style: TextStyle) -> f64 {
        self.runs(text, style.font).iter().map(|run| run.width * style.size).sum()
    }

    /// Splits text at the places where a line may break: after each space, and within a word that is too long for a
    /// line. Such a word is split after its commas, and into single characters where that is not enough.
    fn unbreakable_pieces<'a>(&mut self, text: &'a str, style: TextStyle, max_width: f64) -> Vec<&'a str> {
        let mut is_too_long = |piece: &str| self.width(piece.trim_end(), style) > max_width;
        let mut pieces = Vec::new();
        for word in text.split_inclusive(' ') {
            if !is_too_long(word) {
                pieces.push(word);
                continue;
            }
            for part in word.split_inclusive(',') {
                if is_too_long(part) {
                    pieces.extend(part.split_inclusive(|_| true));
                } else {
                    pieces.push(part);
                }
            }
        }
        pieces
    }

    /// Breaks text into lines of at most `max_width`. Empty text gives one empty line.
    pub fn wrap(&mut self, text: &str, style: TextStyle, max_width: f64) -> Vec<String> {
        let mut lines = Vec::new();
        let mut line = String::new();
        let mut line_width = 0.0;
        for piece in self.unbreakable_pieces(text, style, max_width) {
            if line_width + self.width(piece.trim_end(), style) > max_width && !line.is_empty() {
                lines.push(line.trim_end().into());
                line.clear();
                line_width = 0.0;
            }
            line += piece;
            line_width += self.width(piece, style);
        }
        lines.push(line.trim_end().into());
        lines
    }
}
