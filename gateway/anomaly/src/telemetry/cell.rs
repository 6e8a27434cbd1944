//! A cell of a CSV file, as error messages name it.

use std::fmt;

const MAX_QUOTED_CHARS: usize = 30;
const MAX_NAME_CHARS: usize = 40;
const MAX_LISTED_NAMES: usize = 12;

/// A cell with its position in the file.
#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub line: u64,
    /// The column's name as the header spells it.
    pub column: &'a str,
    pub text: &'a str,
}

impl fmt::Display for Cell<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "line {}: {}: {}", self.line, printable_name(self.column), quoted(self.text))
    }
}

/// Returns the start of a cell's text in quotes.
pub fn quoted(text: &str) -> String {
    let start: String = text.chars().take(MAX_QUOTED_CHARS).collect();
    format!("{start:?}")
}

/// Returns the start of a column's or a node's name, without control characters.
pub fn printable_name(name: &str) -> String {
    name.chars().filter(|character| !character.is_control()).take(MAX_NAME_CHARS).collect()
}

/// Joins names with commas. A long list ends with the number of names that are left out.
pub fn list_names(names: &[&str]) -> String {
    let listed: Vec<String> = names.iter().take(MAX_LISTED_NAMES).map(|name| printable_name(name)).collect();
    let list = listed.join(", ");
    if names.len() > MAX_LISTED_NAMES { format!("{list} and {} more", names.len() - MAX_LISTED_NAMES) } else { list }
}
