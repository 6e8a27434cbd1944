//! Slurm's lists of hosts and of numbers, such as `r[1-2]n[08-10],gpu1` and `0-297:3`.

use std::iter::StepBy;
use std::net::IpAddr;
use std::ops::Range;

/// The most names that one list may expand to.
pub const MAX_HOSTS: usize = 100_000;
const MAX_NAME_BYTES: usize = 255;
/// The limit on the bytes of all names and partial names that are built while one list is expanded.
const MAX_EXPANDED_BYTES: usize = 8 << 20;

/// Splits `list` at the commas that are outside brackets and parentheses.
pub fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_separator = move |character: char| {
        match character {
            '[' | '(' => depth += 1,
            ']' | ')' => depth -= 1,
            _ => {}
        }
        character == ',' && depth <= 0
    };
    list.split(is_separator).map(str::trim).filter(|part| !part.is_empty())
}

/// A range of numbers, and the width to which they are padded with zeros.
struct PaddedRange {
    numbers: StepBy<Range<u32>>,
    width: usize,
}

/// A number, and the width to which it is padded with zeros.
struct PaddedNumber {
    number: u32,
    width: usize,
}

/// Parses `FIRST[-LAST[:STRIDE]]`.
fn parse_range(text: &str) -> Option<PaddedRange> {
    let (bounds, stride_text) = text.split_once(':').unwrap_or((text, "1"));
    let (first_text, last_text) = bounds.split_once('-').unwrap_or((bounds, bounds));
    let first: u32 = first_text.parse().ok()?;
    let last: u32 = last_text.parse().ok()?;
    let stride: usize = stride_text.parse().ok()?;
    if first > last || stride == 0 {
        return None;
    }
    Some(PaddedRange { numbers: (first..last.checked_add(1)?).step_by(stride), width: first_text.len() })
}

fn padded_numbers(list: &str, limit: usize) -> Result<Vec<PaddedNumber>, String> {
    let mut padded = Vec::new();
    for part in list.split(',') {
        let Some(PaddedRange { numbers, width }) = parse_range(part.trim()) else {
            return Err(format!("{part:?} is not a number or a range"));
        };
        if numbers.len() > limit - padded.len() {
            return Err(format!("the list stands for more than {limit}"));
        }
        padded.extend(numbers.map(|number| PaddedNumber { number, width }));
    }
    Ok(padded)
}

/// Expands a list such as `0-3,8,10-20:5`. Fails if the list has more than `limit` numbers.
pub fn numbers(list: &str, limit: usize) -> Result<Vec<u32>, String> {
    Ok(padded_numbers(list, limit)?.into_iter().map(|padded| padded.number).collect())
}

/// A piece of a host pattern: literal text, and the numbers in the brackets that follow it, if any.
struct PatternPiece<'a> {
    text: &'a str,
    numbers: Vec<PaddedNumber>,
}

impl<'a> PatternPiece<'a> {
    /// Parses the first piece of `pattern`, and returns it with the rest of the pattern.
    fn parse(pattern: &'a str) -> Result<(Self, &'a str), String> {
        const UNMATCHED_BRACKET: &str = "the host list has a bracket without its partner";
        let Some((text, after_bracket)) = pattern.split_once('[') else {
            if pattern.contains(']') {
                return Err(UNMATCHED_BRACKET.into());
            }
            return Ok((PatternPiece { text: pattern, numbers: Vec::new() }, ""));
        };
        let (list, rest) = after_bracket.split_once(']').ok_or(UNMATCHED_BRACKET)?;
        Ok((PatternPiece { text, numbers: padded_numbers(list, MAX_HOSTS)? }, rest))
    }

    /// Returns the length of the text, plus the greatest width to which a number is padded.
    fn padded_length(&self) -> usize {
        self.text.len() + self.numbers.iter().map(|padded| padded.width).max().unwrap_or(0)
    }

    fn expand(&self) -> Vec<String> {
        let text = self.text;
        if self.numbers.is_empty() {
            return vec![text.into()];
        }
        self.numbers.iter().map(|PaddedNumber { number, width }| format!("{text}{number:0width$}")).collect()
    }
}

/// Expands a host list into its names.
pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let mut hosts = Vec::new();
    let mut expanded_bytes = 0;
    for pattern in split(list) {
        // The names grow from left to right, by one piece of the pattern at a time.
        let mut names = vec![String::new()];
        let mut unparsed = pattern;
        while !unparsed.is_empty() {
            let (piece, rest) = PatternPiece::parse(unparsed)?;
            let name_count = names.len() * piece.numbers.len().max(1);
            let name_bytes = names.iter().map(String::len).max().unwrap_or(0) + piece.padded_length();
            expanded_bytes += name_count * name_bytes;
            if hosts.len() + name_count > MAX_HOSTS
                || name_bytes > MAX_NAME_BYTES
                || expanded_bytes > MAX_EXPANDED_BYTES
            {
                return Err(format!(
                    "the host list stands for more than {MAX_HOSTS} hosts, or for names that are too long"
                ));
            }
            let suffixes = piece.expand();
            names =
                names.iter().flat_map(|name| suffixes.iter().map(move |suffix| format!("{name}{suffix}"))).collect();
            unparsed = rest;
        }
        hosts.extend(names);
    }
    Ok(hosts)
}

/// A host name, split before the digits at its end.
struct NumberedName<'a> {
    prefix: &'a str,
    digits: &'a str,
}

impl<'a> NumberedName<'a> {
    fn new(name: &'a str) -> Self {
        let prefix = name.trim_end_matches(|character: char| character.is_ascii_digit());
        NumberedName { prefix, digits: &name[prefix.len()..] }
    }

    /// Whether the name ends in a number that fits a `u32`.
    fn has_number(&self) -> bool {
        (1..10).contains(&self.digits.len())
    }

    fn can_share_brackets(&self, other: &Self) -> bool {
        self.prefix == other.prefix && self.has_number() && other.has_number()
    }

    /// Whether `next` has the next higher number, in the same width.
    fn is_followed_by(&self, next: &Self) -> bool {
        let next_number = self.digits.parse::<u32>().map(|number| number + 1);
        self.digits.len() == next.digits.len() && next_number == next.digits.parse()
    }
}

/// Returns a short host list that expands to `names`, in the same order.
pub fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<NumberedName> = names.into_iter().map(NumberedName::new).collect();
    let patterns: Vec<String> = names.chunk_by(NumberedName::can_share_brackets).map(format_pattern).collect();
    patterns.join(",")
}

/// Formats one or more names with the same prefix, such as `n[01-02,04]`.
fn format_pattern(names: &[NumberedName]) -> String {
    if let [name] = names {
        return [name.prefix, name.digits].concat();
    }
    let ranges: Vec<String> = names.chunk_by(NumberedName::is_followed_by).map(format_range).collect();
    format!("{}[{}]", names[0].prefix, ranges.join(","))
}

/// Formats the numbers of one or more consecutive names, such as `01-02`.
fn format_range(names: &[NumberedName]) -> String {
    match names {
        [first, .., last] => format!("{}-{}", first.digits, last.digits),
        _ => names[0].digits.to_owned(),
    }
}

/// Returns the name of a machine within its site: in lower case, and without the domain. Schedulers and collectors
/// differ on whether they add the domain. An IP address is kept whole.
pub fn short_name(host: &str) -> String {
    let is_address = host.parse::<IpAddr>().is_ok();
    let name = if is_address { host } else { host.split('.').next().unwrap_or(host) };
    name.to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_as_slurm_expands_them() {
        for line in include_str!("../../tests/slurm/captures/hostlist.txt").lines() {
            let (list, names) = line.split_once(' ').unwrap();
            assert_eq!(expand(list).unwrap().join(" "), names);
            assert_eq!(expand(&compress(names.split(' '))).unwrap().join(" "), names);
        }
        assert_eq!(compress(["n01", "n02", "n04", "login"]), "n[01-02,04],login");
        assert_eq!(numbers("0-297:3", 100).unwrap().len(), 100);
    }

    #[test]
    fn a_list_that_is_malformed_or_huge_is_refused() {
        for list in ["n[1-", "n1]", "n[3-1]", "n[]", "n[0-4294967294]", "a[1-999]b[1-999]", "n[1-9:0]"] {
            assert!(expand(list).is_err(), "{list}");
        }
    }
}
