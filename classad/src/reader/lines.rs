//! The old syntax: `Name = value` on each line, with a blank line or a `***` banner after each ad.

use std::io;
use std::io::Read;
use std::ops::Range;

use wide::u8x16;

use super::{Next, Reader, find_next_ad_in_line};
use crate::ad::Entry;
use crate::parser::TOO_DEEP;
use crate::{Ad, Expr, Syntax, limits};

/// The length from which a value is parsed while it is read, so that absurd nesting is refused even in an unused value.
const MIN_PARSED_VALUE_BYTES: usize = 32 << 10;

/// The number of sorted attribute names that shows that a tool printed an ad. Fewer names may be sorted by chance.
const MIN_SORTED_ATTRIBUTES: usize = 10;

const IS_NAME_BYTE: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0u8;
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-' | b'\'');
        byte += 1;
    }
    table
};

/// Returns the positions of the name and the value in a line that has no white space around it.
#[inline]
pub(super) fn attribute(line: &[u8]) -> Option<(Range<usize>, Range<usize>)> {
    let name_end = line.iter().position(|byte| !IS_NAME_BYTE[usize::from(*byte)])?;
    let value = match &line[name_end..] {
        [b' ', b'=', b' ', value @ ..] => value,
        rest => rest.trim_ascii_start().strip_prefix(b"=")?,
    };
    let value = value.trim_ascii_start();
    (name_end > 0 && !value.is_empty()).then_some((0..name_end, line.len() - value.len()..line.len()))
}

/// For each byte, a bit for the kind of value that the byte can begin, and a bit for the kind that the byte can end.
const DELIMITER_KINDS: [(u8, u8); 256] = {
    let mut table = [(0, 0); 256];
    let mut byte = 0;
    while byte < 256 {
        table[byte] = match byte as u8 {
            b'"' => (1, 1),
            b'(' => (2, 0),
            b')' => (0, 2),
            b'[' => (4, 0),
            b']' => (0, 4),
            b'{' => (8, 0),
            b'}' => (0, 8),
            _ if IS_NAME_BYTE[byte] => (16, 16),
            _ => (0, 0),
        };
        byte += 1;
    }
    table
};

/// Whether a value is of modest length, and its last byte fits its first, as a closing bracket fits an opening bracket.
#[inline]
fn looks_complete(value: &[u8]) -> bool {
    let (Some(first), Some(last)) = (value.first(), value.last()) else { return false };
    let kind = DELIMITER_KINDS[usize::from(*first)].0 & DELIMITER_KINDS[usize::from(*last)].1;
    (kind != 0) & (value.len() + usize::from(kind >> 4) > 1) & (value.len() < MIN_PARSED_VALUE_BYTES)
}

/// Returns a message if the value is truncated or mangled. Most values look complete, and are not parsed.
#[inline]
pub(super) fn value_problem(name: &[u8], value: &[u8], syntax: Syntax) -> Option<String> {
    if looks_complete(value) { None } else { parse_problem(name, value, syntax) }
}

#[cold]
fn parse_problem(name: &[u8], value: &[u8], syntax: Syntax) -> Option<String> {
    let error = Expr::parse(value, syntax).err()?;
    // The value is complete, but has a syntax that we do not support. That matters only if the value is used.
    if error.offset < value.len() && error.problem != TOO_DEEP && !value.starts_with(b"\"") {
        return None;
    }
    Some(format!("the value of {} is not an expression: {error}", String::from_utf8_lossy(name)))
}

/// The progress of reading one ad. Positions count from the first pending byte.
#[derive(Default)]
struct Scan {
    bytes: usize,
    lines: u64,
    damage: Option<Next>,
    /// Where the first damaged line begins.
    damaged_at: usize,
}

/// Bit `n` of each result says whether byte `n` is a letter, a digit or `_`, and whether it is a newline.
#[inline]
fn words_and_newlines(window: &[u8; 64]) -> (u64, u64) {
    let (blocks, _) = window.as_chunks::<16>();
    let within = |bytes: u8x16, low, high| bytes.max(u8x16::splat(low)).min(u8x16::splat(high)).simd_eq(bytes);
    blocks.iter().rev().fold((0, 0), |(words, newlines), block| {
        let bytes = u8x16::new(*block);
        let is = |byte| bytes.simd_eq(u8x16::splat(byte));
        let is_word = within(bytes | u8x16::splat(0x20), b'a', b'z') | within(bytes, b'0', b'9') | is(b'_');
        (words << 16 | u64::from(is_word.to_bitmask()), newlines << 16 | u64::from(is(b'\n').to_bitmask()))
    })
}

/// Takes the lines that are exactly as HTCondor writes them, which is nearly all, without a loop over their bytes.
/// Stops at any other line, and never takes an ad's first line.
#[inline]
fn take_plain_lines(text: &[u8], ad: &mut Ad, scan: &mut Scan) {
    while (1..limits::AD_ATTRIBUTES).contains(&ad.entries.len())
        && let Some(window) = text[scan.bytes..].first_chunk::<64>()
    {
        let (words, newlines) = words_and_newlines(window);
        let name_end = words.trailing_ones() as usize;
        let length = match newlines {
            0 => memchr::memchr(b'\n', &text[scan.bytes..]).unwrap_or(0),
            _ => newlines.trailing_zeros() as usize,
        };
        let line = &text[scan.bytes..scan.bytes + length];
        let Some([b' ', b'=', b' ', value @ ..]) = line.get(name_end..) else { return };
        if name_end == 0 || !looks_complete(value) {
            return;
        }
        let (start, end) = (scan.bytes, scan.bytes + length);
        ad.entries.push(Entry::new(start..start + name_end, end - value.len()..end));
        (scan.bytes, scan.lines) = (end + 1, scan.lines + 1);
    }
}

impl<R: Read> Reader<R> {
    pub(super) fn read_lines(&mut self, ad: &mut Ad) -> io::Result<Next> {
        ad.reset(Syntax::Old);
        self.is_terminated = false;
        let mut scan = Scan::default();
        loop {
            take_plain_lines(self.pending(), ad, &mut scan);
            let end = match memchr::memchr(b'\n', &self.pending()[scan.bytes..]) {
                Some(length) => scan.bytes + length + 1,
                None if self.is_over_limit() => return self.skip_large_ad(ad),
                None if self.fill()? => continue,
                None if self.growing => return Ok(Next::End),
                None if scan.bytes < self.pending().len() => self.pending().len(),
                None if ad.entries.is_empty() && scan.damage.is_none() => return Ok(Next::End),
                None => {
                    if self.has_banners {
                        scan.damage.get_or_insert(self.damaged(self.ad_line, "the file ends before this ad's banner"));
                    }
                    return Ok(self.finish(ad, scan));
                }
            };
            if self.take_line(ad, &mut scan, end) {
                return Ok(self.finish(ad, scan));
            }
        }
    }

    /// Reads the line from `scan.bytes` to `end`. Returns whether it ends an ad.
    #[inline]
    fn take_line(&mut self, ad: &mut Ad, scan: &mut Scan, end: usize) -> bool {
        let line = self.buffer[self.start + scan.bytes..self.start + end].trim_ascii_start();
        let at = end - line.len();
        let line = line.trim_ascii_end();
        let number = self.line + scan.lines;
        let begun = !ad.entries.is_empty() || scan.damage.is_some();
        (scan.bytes, scan.lines) = (end, scan.lines + 1);
        if scan.damage.is_none() {
            scan.damaged_at = at;
        }
        if !begun {
            self.ad_line = number;
        }
        if let Some((name, value)) = attribute(line) {
            if let Some(problem) = value_problem(&line[name.clone()], &line[value.clone()], Syntax::Old) {
                scan.damage.get_or_insert(self.damaged(number, problem));
            }
            if ad.entries.len() <= limits::AD_ATTRIBUTES {
                ad.entries.push(Entry::new(at + name.start..at + name.end, at + value.start..at + value.end));
            }
            return false;
        }
        let is_banner = line.starts_with(b"***");
        if is_banner && begun {
            self.banner.extend_from_slice(line);
        }
        // Where banners end the ads, a blank line ends an ad only if a tool printed it, which sorts the names.
        let is_listed = || {
            let name = |entry: &Entry| self.pending()[entry.name()].to_ascii_lowercase();
            ad.entries.len() >= MIN_SORTED_ATTRIBUTES && ad.entries.iter().map(name).is_sorted()
        };
        let ends_ad = is_banner || (line.is_empty() && !self.growing && (!self.has_banners || is_listed()));
        self.is_terminated = ends_ad;
        self.has_banners |= is_banner && begun;
        if ends_ad && begun {
            return true;
        }
        let is_remark = line.is_empty() || is_banner || line.starts_with(b"#") || line.starts_with(b"-- ");
        if !is_remark && (begun || self.has_ads) {
            scan.damage.get_or_insert(self.damaged(number, "the line is not of the form Name = value"));
        } else if !begun {
            self.consume(scan.bytes, scan.lines);
            *scan = Scan::default();
        }
        false
    }

    fn finish(&mut self, ad: &mut Ad, mut scan: Scan) -> Next {
        let text = &self.pending()[..scan.bytes];
        if let (Some(_), Some(first)) = (&scan.damage, ad.entries.first())
            && let Some(next_ad) =
                find_next_ad_in_line(text, first.name().start..first.name().end + " = ".len(), scan.damaged_at)
        {
            (scan.bytes, scan.lines) = (next_ad, memchr::memchr_iter(b'\n', &text[..next_ad]).count() as u64);
        }
        let next = match (scan.damage, memchr::memchr(0, text)) {
            _ if ad.entries.len() > limits::AD_ATTRIBUTES => self.too_large(),
            (Some(damage), _) => damage,
            (None, Some(zero)) => {
                let line = self.line + memchr::memchr_iter(b'\n', &text[..zero]).count() as u64;
                self.damaged(line, "the line holds a zero byte")
            }
            (None, None) => {
                ad.text.extend_from_slice(text);
                ad.build_index();
                Next::Ad
            }
        };
        if next != Next::Ad {
            ad.reset(Syntax::Old);
        }
        self.has_ads = true;
        self.consume(scan.bytes, scan.lines);
        next
    }

    /// Skips the rest of an ad that is too large, without keeping it.
    fn skip_large_ad(&mut self, ad: &mut Ad) -> io::Result<Next> {
        if ad.entries.is_empty() {
            self.ad_line = self.line;
        }
        ad.reset(Syntax::Old);
        while self.skip_to(b"\n")? {
            while self.pending().len() < 4 && self.fill()? {}
            let ends_ad = [&b"\n\n"[..], b"\n\r\n", b"\n***"].iter().any(|end| self.pending().starts_with(end));
            self.skip(1);
            if ends_ad {
                break;
            }
        }
        self.has_ads = true;
        Ok(self.too_large())
    }
}
