//! Small parsers for the numbers and phrases in a log's lines.

use std::str::FromStr;

/// Returns the text after the first occurrence of `marker`.
pub fn after<'a>(text: &'a [u8], marker: &str) -> Option<&'a [u8]> {
    let position = memchr::memchr_iter(*marker.as_bytes().first()?, text)
        .find(|position| text[*position..].starts_with(marker.as_bytes()))?;
    Some(&text[position + marker.len()..])
}

pub fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    std::str::from_utf8(text.trim_ascii()).ok()?.parse().ok()
}

/// Reads the integer that follows `marker`.
pub fn integer_after(text: &[u8], marker: &str) -> Option<i64> {
    Scanner(after(text, marker)?.trim_ascii_start()).integer()
}

pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', text).map(move |end| text[std::mem::replace(&mut start, end + 1)..end].trim_ascii())
}

/// The text that remains to be parsed.
pub struct Scanner<'a>(pub &'a [u8]);

impl<'a> Scanner<'a> {
    /// Consumes `byte` if the text starts with it.
    pub fn accept(&mut self, byte: u8) -> bool {
        let is_next = self.0.first() == Some(&byte);
        self.0 = &self.0[usize::from(is_next)..];
        is_next
    }

    pub fn expect(&mut self, byte: u8) -> Option<()> {
        self.accept(byte).then_some(())
    }

    pub fn digits(&mut self) -> &'a [u8] {
        let (digits, rest) = self.0.split_at(self.0.iter().take_while(|byte| byte.is_ascii_digit()).count());
        self.0 = rest;
        digits
    }

    pub fn unsigned(&mut self) -> Option<i64> {
        let digits = self.digits();
        let fits = (1..=18).contains(&digits.len());
        fits.then(|| digits.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')))
    }

    pub fn integer(&mut self) -> Option<i64> {
        let sign = if self.accept(b'-') { -1 } else { 1 };
        Some(sign * self.unsigned()?)
    }

    /// Reads a number and the `separator` after the number.
    pub fn unsigned_before(&mut self, separator: u8) -> Option<i64> {
        let number = self.unsigned()?;
        self.expect(separator)?;
        Some(number)
    }

    /// Reads the text up to the next space.
    pub fn word(&mut self) -> &'a [u8] {
        let text = self.0.trim_ascii_start();
        let (word, rest) = text.split_at(text.iter().take_while(|byte| !byte.is_ascii_whitespace()).count());
        self.0 = rest;
        word
    }
}
