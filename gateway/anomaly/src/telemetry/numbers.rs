//! Parses numbers with a decimal point or a decimal comma, and finds out which of the two a file uses.
//!
//! `0,5` and `1.234.567` can be read only with a decimal comma, so each is proof of the file's convention. `1,234` can
//! be read both ways, and takes its meaning from such proof elsewhere in the file.

use super::cell::{Cell, quoted};

/// The largest magnitude of a real value. Drivers write larger numbers to mean "no value".
const MAX_MAGNITUDE: f64 = 1e21;
const MISSING_VALUE_WORDS: [&str; 7] = ["", "-", "na", "n/a", "nan", "null", "none"];
/// Thousands separators that are never a decimal mark: three kinds of space, and two kinds of apostrophe.
const NEUTRAL_SEPARATORS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];
const ADVICE: &str = "write the numbers without thousands separators and with a decimal point, \
                      and separate the columns with commas";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    fn character(self) -> char {
        match self {
            DecimalMark::Point => '.',
            DecimalMark::Comma => ',',
        }
    }

    fn is_thousands_separator(self, character: char) -> bool {
        let other_mark = if self == DecimalMark::Point { ',' } else { '.' };
        character == other_mark || NEUTRAL_SEPARATORS.contains(&character)
    }
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Returns whether `text` is digits in groups of three, after a first group of one to three without a leading zero.
fn is_grouped_integer(text: &str, mark: DecimalMark) -> bool {
    let Some(separator) = text.chars().find(|character| mark.is_thousands_separator(*character)) else { return false };
    let mut groups = text.split(separator);
    let first = groups.next().unwrap_or_default();
    let is_valid_first = (1..=3).contains(&first.len()) && is_digits(first) && !first.starts_with('0');
    is_valid_first && groups.all(|group| group.len() == 3 && is_digits(group))
}

/// Reads a number under one convention. Returns `None` if the text does not follow that convention.
fn read_with(text: &str, mark: DecimalMark) -> Option<f64> {
    if !text.contains(|character| mark.is_thousands_separator(character)) {
        return match mark {
            DecimalMark::Comma if text.contains(',') => text.replace(',', ".").parse().ok(),
            _ => text.parse().ok(),
        };
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (integer, fraction) = unsigned.split_once(mark.character()).unwrap_or((unsigned, ""));
    if !is_grouped_integer(integer, mark) || !is_digits(fraction) {
        return None;
    }
    let plain = text.replace(|character| mark.is_thousands_separator(character), "");
    plain.replace(',', ".").parse().ok()
}

/// Parses a cell. Returns `Ok(None)` if the cell is empty, or says that it has no value.
pub fn parse(text: &str, mark: DecimalMark) -> Result<Option<f64>, String> {
    let text = text.trim();
    match read_with(text, mark) {
        Some(number) if number.abs() < MAX_MAGNITUDE => Ok(Some(number)),
        _ if MISSING_VALUE_WORDS.iter().any(|word| text.eq_ignore_ascii_case(word)) => Ok(None),
        _ => Err(format!("{} is no number", quoted(text))),
    }
}

/// What a file's cells show about its decimal mark. Each field describes the first cell of its kind.
#[derive(Default)]
pub struct DecimalEvidence {
    proof_of_point: Option<String>,
    proof_of_comma: Option<String>,
    /// A value such as `1,234`, with its two possible meanings.
    ambiguous_comma: Option<String>,
    /// A value such as `1.234`, with its two possible meanings.
    ambiguous_point: Option<String>,
}

impl DecimalEvidence {
    /// Records what a cell shows about the decimal mark. An ambiguous cell is recorded only if `is_needed` is true.
    pub fn observe(&mut self, cell: Cell, is_needed: bool) {
        let has_comma = cell.text.contains(',');
        if !has_comma && !cell.text.contains('.') {
            return;
        }
        match (read_with(cell.text, DecimalMark::Point), read_with(cell.text, DecimalMark::Comma)) {
            (Some(_), None) => {
                self.proof_of_point.get_or_insert_with(|| cell.to_string());
            }
            (None, Some(_)) => {
                self.proof_of_comma.get_or_insert_with(|| cell.to_string());
            }
            (Some(with_point), Some(with_comma)) if is_needed => {
                let first = if has_comma { &mut self.ambiguous_comma } else { &mut self.ambiguous_point };
                first.get_or_insert_with(|| {
                    format!("{cell} is {with_comma} with decimal commas and {with_point} with decimal points")
                });
            }
            _ => {}
        }
    }

    /// Returns the file's decimal mark, or an error if a value could be misread.
    ///
    /// Without any proof, `1.234` has a decimal point, unless the columns are separated by semicolons: that is how
    /// spreadsheets write CSV in the countries that use a decimal comma.
    pub fn decide(self, separator: u8) -> Result<DecimalMark, String> {
        match (self.proof_of_point, self.proof_of_comma) {
            (Some(_), None) => Ok(DecimalMark::Point),
            (None, Some(_)) => Ok(DecimalMark::Comma),
            (Some(point), Some(comma)) => {
                let conflict = format!("{point} needs a decimal point, but {comma} needs a decimal comma");
                match self.ambiguous_comma.or(self.ambiguous_point) {
                    Some(ambiguous) => Err(format!("{ambiguous}, and the file has both ({conflict}): {ADVICE}")),
                    None => Err(format!("{conflict}: {ADVICE}")),
                }
            }
            (None, None) => {
                let ambiguous_point = if separator == b';' { self.ambiguous_point } else { None };
                match self.ambiguous_comma.or(ambiguous_point) {
                    Some(ambiguous) => {
                        Err(format!("{ambiguous}, and no other value shows which the file has: {ADVICE}"))
                    }
                    None => Ok(DecimalMark::Point),
                }
            }
        }
    }
}
