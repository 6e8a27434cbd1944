//! The new syntax and JSON: ads in brackets, alone, one to a line, or in a list.
//!
//! HTCondor indents nested ads, so an opening bracket in the first column begins a new ad. That is how reading
//! resumes after an ad that was cut short.

use std::io;
use std::io::Read;

use super::lines::value_problem;
use super::{Next, Reader, find_next_ad_in_line};
use crate::parser::{after, blank, name};
use crate::{Ad, Syntax, json};

#[derive(Clone, Copy, PartialEq)]
enum ScanState {
    Code,
    Quotes(u8),
    BlockComment,
    LineComment,
}

/// Finds the end of one ad and the separators between its attributes, a buffer at a time.
struct AdScanner {
    open: u8,
    separator: u8,
    at: usize,
    depth: usize,
    state: ScanState,
    /// Where each attribute ends.
    ends: Vec<usize>,
}

enum ScanResult {
    /// The ad is complete, and has this many bytes.
    Whole(usize),
    /// The ad breaks off after this many bytes.
    Cut(usize),
    NeedMore,
}

impl AdScanner {
    /// Continues scanning where the last call stopped. Unless `text` reaches the end of the source, its last byte is
    /// used only for lookahead.
    fn scan(&mut self, text: &[u8], is_end_of_source: bool) -> ScanResult {
        let stop = if is_end_of_source { text.len() } else { text.len().saturating_sub(1) };
        while self.at < stop {
            if let ScanState::Quotes(quote) = self.state {
                match memchr::memchr3(quote, b'\\', b'\n', &text[self.at..stop]) {
                    Some(plain) => self.at += plain,
                    None => {
                        self.at = stop;
                        break;
                    }
                }
            }
            let (byte, next) = (text[self.at], text.get(self.at + 1).copied());
            match (self.state, byte) {
                (ScanState::Quotes(_), b'\n') => return ScanResult::Cut(self.at),
                (ScanState::Quotes(_), b'\\') => self.at += usize::from(next != Some(b'\n')),
                (ScanState::Quotes(_), _) | (ScanState::LineComment, b'\n') => self.state = ScanState::Code,
                (ScanState::BlockComment, b'*') if next == Some(b'/') => {
                    self.state = ScanState::Code;
                    self.at += 1;
                }
                (ScanState::BlockComment | ScanState::LineComment, _) => {}
                (_, b'"' | b'\'') => self.state = ScanState::Quotes(byte),
                (_, b'/') if next == Some(b'*') => {
                    self.state = ScanState::BlockComment;
                    self.at += 1;
                }
                (_, b'/') if next == Some(b'/') => self.state = ScanState::LineComment,
                (_, b'\n') if next == Some(self.open) && !awaits_value(&text[..self.at]) => {
                    return ScanResult::Cut(self.at);
                }
                (_, b'[' | b'{' | b'(') => self.depth += 1,
                (_, b']' | b'}' | b')') if self.depth == 1 => {
                    self.ends.push(self.at);
                    return ScanResult::Whole(self.at + 1);
                }
                (_, b']' | b'}' | b')') => self.depth -= 1,
                _ if byte == self.separator && self.depth == 1 => self.ends.push(self.at),
                _ => {}
            }
            self.at += 1;
        }
        if is_end_of_source { ScanResult::Cut(text.len()) } else { ScanResult::NeedMore }
    }
}

/// Whether an ad written over several lines has just named an attribute.
fn awaits_value(text: &[u8]) -> bool {
    matches!(text.trim_ascii_end().last(), Some(b'=' | b':')) && memchr::memchr(b'\n', text).is_some()
}

impl<R: Read> Reader<R> {
    pub(super) fn read_bracketed(&mut self, ad: &mut Ad, is_json: bool) -> io::Result<Next> {
        let (open, separator, syntax) = if is_json { (b'{', b',', Syntax::Json) } else { (b'[', b';', Syntax::New) };
        ad.reset(syntax);
        if let Some(next) = self.advance_to_ad(open)? {
            return Ok(next);
        }
        let mut scanner = AdScanner { open, separator, at: 0, depth: 0, state: ScanState::Code, ends: Vec::new() };
        loop {
            match scanner.scan(self.pending(), self.exhausted) {
                ScanResult::Whole(length) => {
                    let next = self.split_attributes(ad, &scanner.ends);
                    self.skip(length);
                    return Ok(next);
                }
                ScanResult::Cut(length) => {
                    let text = &self.pending()[..length];
                    let first_name = memchr::memchr2(b':', b'=', text).map(|end| 0..end + 1);
                    if let Some(next_ad) = first_name.and_then(|opening| find_next_ad_in_line(text, opening, 0)) {
                        self.skip(next_ad);
                    } else {
                        self.skip(length);
                        self.skip_to(&[b'\n', open])?;
                    }
                    return Ok(self.damaged(self.ad_line, "the ad breaks off before its closing bracket"));
                }
                ScanResult::NeedMore if self.is_over_limit() => {
                    self.skip(scanner.at);
                    self.skip_to(&[b'\n', open])?;
                    return Ok(self.too_large());
                }
                ScanResult::NeedMore => _ = self.fill()?,
            }
        }
    }

    /// Skips the punctuation of a list of ads. Returns the result to report if no ad comes next.
    fn advance_to_ad(&mut self, open: u8) -> io::Result<Option<Next>> {
        loop {
            if self.pending().len() < 2 && self.fill()? {
                continue;
            }
            self.ad_line = self.line;
            match *self.pending() {
                [] => return Ok(Some(Next::End)),
                [byte, ..] if byte == open => return Ok(None),
                [byte, ..] if byte.is_ascii_whitespace() || b",[]{}".contains(&byte) => self.skip(1),
                [b'/', b'*', ..] => {
                    let closed = self.skip_to(b"*/")?;
                    self.skip(if closed { 2 } else { 0 });
                }
                [b'/', b'/', ..] | [b'#', ..] | [b'-', b'-', ..] => _ = self.skip_to(b"\n")?,
                _ => {
                    self.skip_to(&[b'\n', open])?;
                    return Ok(Some(self.damaged(self.ad_line, "expected the start of an ad")));
                }
            }
        }
    }

    fn split_attributes(&self, ad: &mut Ad, ends: &[usize]) -> Next {
        let mut start = 1;
        for &end in ends {
            let text = blank(&self.pending()[start..end]);
            if !text.is_empty()
                && let Err(problem) = add_attribute(ad, text)
            {
                let lines = memchr::memchr_iter(b'\n', &self.pending()[..end - text.len()]).count();
                return self.damaged(self.line + lines as u64, problem);
            }
            start = end + 1;
        }
        Next::Ad
    }
}

fn add_attribute(ad: &mut Ad, text: &[u8]) -> Result<(), String> {
    let named = if ad.syntax() == Syntax::Json {
        json::string(text).ok().and_then(|(rest, name)| Some((name, after(rest, b':')?)))
    } else {
        name(text).ok().and_then(|(rest, name)| Some((name.into_boxed_bytes().into_vec(), after(rest, b'=')?)))
    };
    let (name, value) = named.ok_or("expected an attribute's name and value")?;
    let value = value.trim_ascii();
    value_problem(&name, value, ad.syntax()).map_or(Ok(()), Err)?;
    ad.insert(&name, value).map_err(|error| error.to_string())
}
