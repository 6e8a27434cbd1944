//! Masks what varies between runs with one bug: numbers, ids, addresses, host names, paths and quoted values.

use gridscope_schema::document::digest;

use crate::redaction::REDACTED;

/// Only the start of a masked line counts. Long messages end in lists and hints that vary.
const MAX_TEMPLATE_BYTES: usize = 160;
const MAX_VALUES: usize = 16;
const MASK: char = '#';

/// A quoted text after one of these words is a name in the code, and tells one bug from another.
const WORDS_BEFORE_NAMES: [&str; 7] = ["named", "attribute", "category", "called", "symbol", "argument", "function"];
const WORDS_BEFORE_HOSTS: [&str; 4] = ["host", "node", "hostname", "ON"];
const UNITS: [&str; 15] =
    ["b", "byte", "bytes", "kb", "mb", "gb", "tb", "kib", "mib", "gib", "tib", "pib", "eib", "ms", "s"];
/// Words that mean the same with any digits, such as `float64`, and must not be masked whole.
const TYPE_NAMES: [&str; 7] = ["int", "uint", "float", "complex", "complexf", "bfloat", "utf-"];
const FILE_EXTENSIONS: [&str; 32] = [
    "bam", "bin", "cfg", "com", "csv", "dat", "edu", "fa", "fasta", "fastq", "fits", "gov", "gz", "hdf", "ini", "jld",
    "json", "log", "mat", "nc", "npy", "npz", "org", "out", "parquet", "pkl", "rds", "root", "tar", "tsv", "txt",
    "yaml",
];

enum Piece<'a> {
    Fixed(&'a str),
    Value(&'a str),
}

/// Returns the hash that the runs with one bug share.
pub fn hash(message: &str, cause: Option<&str>, location: Option<&str>) -> u32 {
    // Scripts that are generated for each job have numbered names.
    let (file, line_number) = location.and_then(|location| location.rsplit_once(':')).unwrap_or_default();
    let file: String = file.chars().filter(|character| !character.is_ascii_digit()).collect();
    digest(&[&mask(message), &mask(cause.unwrap_or_default()), &file, line_number]) as u32
}

/// Returns the values in a line that its template masks.
pub fn values(line: &str) -> Vec<String> {
    let values = split(line).into_iter().filter_map(|piece| match piece {
        Piece::Value(value) => Some(value.to_owned()),
        Piece::Fixed(_) => None,
    });
    values.take(MAX_VALUES).collect()
}

/// Keeps a line's words and one mask for each run of values, so that lists of any length are alike.
fn mask(line: &str) -> String {
    let mut template = String::new();
    for piece in split(line) {
        match piece {
            Piece::Value(_) if template.ends_with(MASK) => {}
            Piece::Value(_) => template.push(MASK),
            Piece::Fixed(word) => template.push_str(word),
        }
        if template.len() >= MAX_TEMPLATE_BYTES {
            break;
        }
    }
    template
}

/// Splits a line into words and values, and drops the punctuation between them.
fn split(line: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut rest = line;
    let mut previous_word = "";
    let mut is_inside_word = false;
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        if rest.starts_with(REDACTED) {
            length = REDACTED.len();
            pieces.push(Piece::Value(REDACTED));
        } else if !is_inside_word && let Some((quoted, quoted_length)) = read_quoted(rest) {
            length = quoted_length;
            // R names no location, so only the variable tells two such bugs apart.
            let is_r_variable =
                previous_word == "object" && rest[length..].starts_with(" not found") && !quoted.contains('/');
            let is_name = WORDS_BEFORE_NAMES.contains(&previous_word) || quoted.starts_with("std::") || is_r_variable;
            pieces.push(if is_name { Piece::Fixed(quoted) } else { Piece::Value(quoted) });
            previous_word = "";
        } else if is_word_character(first) {
            length = word_length(rest);
            let word = rest[..length].trim_end_matches(['.', ':', '-']);
            let follows_value = matches!(pieces.last(), Some(Piece::Value(_)));
            let is_unit = follows_value && UNITS.iter().any(|unit| word.eq_ignore_ascii_case(unit));
            let is_julia_symbol = line[..line.len() - rest.len()].ends_with(" :");
            if is_julia_symbol || is_value(word, previous_word, &rest[length..]) {
                pieces.push(Piece::Value(word));
            } else if !is_unit && !word.is_empty() {
                pieces.push(Piece::Fixed(word));
            }
            previous_word = word;
        }
        // A quote after a letter is an apostrophe, except in Python's `b'...'`.
        is_inside_word = is_word_character(first) && &rest[..length] != "b";
        rest = &rest[length..];
    }
    pieces
}

/// Returns the text between the quotes at the start of `text`, and its length with the quotes.
fn read_quoted(text: &str) -> Option<(&str, usize)> {
    let opening = text.chars().next()?;
    let closing: &[char] = match opening {
        '\'' => &['\''],
        '"' => &['"'],
        '`' => &['`', '\''],
        '‘' => &['’'],
        '“' => &['”'],
        _ => return None,
    };
    let inner = &text[opening.len_utf8()..];
    let (end, quote) = inner.match_indices(closing).next()?;
    Some((&inner[..end], opening.len_utf8() + end + quote.len()))
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '.' | '/' | '-' | '+' | '@' | '~' | '%')
}

fn word_length(text: &str) -> usize {
    let length = text.find(|character| !is_word_character(character)).unwrap_or(text.len());
    if !text[length..].starts_with("://") {
        return length;
    }
    text.find([' ', '\'', '"', ')', ']', '>', ',', ';']).unwrap_or(text.len())
}

fn is_value(word: &str, previous_word: &str, rest: &str) -> bool {
    if word.contains('/') {
        return word != "I/O" && word != "Input/output";
    }
    let is_name_in_code = word.starts_with(char::is_alphabetic)
        && (rest.starts_with("::") || word.ends_with("Error") || word.ends_with("Exception"));
    if is_name_in_code || (word.starts_with("lib") && word.contains(".so")) {
        return false;
    }
    if word.contains(|character: char| character.is_ascii_digit()) {
        let stem = word.trim_end_matches(|character: char| character.is_ascii_digit());
        return !TYPE_NAMES.iter().any(|name| stem.eq_ignore_ascii_case(name));
    }
    let is_host = WORDS_BEFORE_HOSTS.contains(&previous_word)
        || (word.contains('@') && word.len() > 1)
        || (word.matches('.').count() > 1
            && !word.contains(|character: char| character.is_uppercase() || character == '_'));
    let is_file = word.rsplit_once('.').is_some_and(|(_, extension)| FILE_EXTENSIONS.contains(&extension));
    let is_special_number = ["nan", "inf", "-inf"].iter().any(|number| word.eq_ignore_ascii_case(number));
    is_host || is_file || is_special_number
}
