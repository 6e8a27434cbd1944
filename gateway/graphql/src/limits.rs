//! The limits on the size and the cost of one request.

use std::collections::HashMap;

use async_graphql::parser::types::{ExecutableDocument, Selection, SelectionSet};
use gridscope_service::jobs::paging::MAX_PAGE_ROWS;

/// The maximum nesting of fields. The usual introspection query fits.
pub const MAX_DEPTH: usize = 16;
/// The maximum cost of a request. A plain field costs 1, times the page sizes above the field.
pub const MAX_COMPLEXITY: usize = 300_000;
/// The cost of a field that searches the store.
pub const SEARCH_COST: usize = 500;
/// The cost of a report, or of a report's PDF. One request can afford a few reports.
pub const REPORT_COST: usize = 30_000;
const MAX_QUERY_BYTES: usize = 64 << 10;
const MAX_BRACKET_DEPTH: usize = 32;
/// The maximum number of fields in a query after its fragments are expanded.
const MAX_EXPANDED_FIELDS: usize = 5000;

/// Returns the cost of a search that returns up to `first` rows.
pub fn page_cost(first: usize, row_cost: usize) -> usize {
    let cost_of_rows = first.min(MAX_PAGE_ROWS).saturating_mul(row_cost);
    cost_of_rows.saturating_add(SEARCH_COST).min(MAX_COMPLEXITY + 1)
}

/// Appends the limit to async-graphql's errors for depth and complexity, which do not state the limit.
pub fn append_limit(message: &mut String) {
    match message.as_str() {
        "Query is nested too deep." => *message += &format!(" The limit is {MAX_DEPTH} levels."),
        "Query is too complex." => {
            *message += &format!(" The limit is {MAX_COMPLEXITY}: ask for smaller pages, or fewer fields.")
        }
        _ => {}
    }
}

/// Refuses a query that would be expensive even to parse or validate.
pub fn check_size(query: &str) -> Result<(), String> {
    if query.len() > MAX_QUERY_BYTES {
        return Err("the query is longer than 64 KiB".into());
    }
    if bracket_depth(query) > MAX_BRACKET_DEPTH {
        return Err(format!("the query nests brackets more than {MAX_BRACKET_DEPTH} deep"));
    }
    // A syntax error is left to the executor, which reports the error's position.
    let Ok(document) = async_graphql::parser::parse_query(query) else { return Ok(()) };
    let operations = document.operations.iter().map(|(_, operation)| &operation.node.selection_set.node);
    let fragments = document.fragments.values().map(|fragment| &fragment.node.selection_set.node);
    let mut counter = FieldCounter { document: &document, fields_by_fragment: HashMap::new() };
    for selections in operations.chain(fragments) {
        if counter.count(selections, 0) > MAX_EXPANDED_FIELDS {
            return Err(format!(
                "with its fragments written out, the query has more than {MAX_EXPANDED_FIELDS} fields"
            ));
        }
    }
    Ok(())
}

/// Returns the deepest nesting of brackets outside strings and comments. The parser recurses on each bracket.
fn bracket_depth(query: &str) -> usize {
    let mut depth = 0usize;
    let mut max_depth = 0;
    let mut rest = query;
    while let Some(first) = rest.chars().next() {
        let token_length = match first {
            '#' => rest.find(['\n', '\r']),
            '"' => string_length(rest),
            _ => Some(first.len_utf8()),
        };
        depth = match first {
            '{' | '[' | '(' => depth + 1,
            '}' | ']' | ')' => depth.saturating_sub(1),
            _ => depth,
        };
        max_depth = max_depth.max(depth);
        rest = &rest[token_length.unwrap_or(rest.len())..];
    }
    max_depth
}

/// Returns the length in bytes of the string or block string at the start of `text`, or `None` if it is not closed.
fn string_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let quote: &[u8] = if bytes.starts_with(b"\"\"\"") { b"\"\"\"" } else { b"\"" };
    let mut at = quote.len();
    while !bytes.get(at..)?.starts_with(quote) {
        // In a block string, a backslash escapes only a triple quote.
        let is_escape = bytes.get(at) == Some(&b'\\') && (quote.len() == 1 || bytes[at + 1..].starts_with(quote));
        at += if is_escape { 1 + quote.len() } else { 1 };
    }
    Some(at + quote.len())
}

/// Counts the fields that a query would have with its fragments written out.
struct FieldCounter<'a> {
    document: &'a ExecutableDocument,
    fields_by_fragment: HashMap<&'a str, usize>,
}

impl<'a> FieldCounter<'a> {
    fn count(&mut self, selections: &'a SelectionSet, depth: usize) -> usize {
        if depth > 2 * MAX_BRACKET_DEPTH {
            return usize::MAX;
        }
        let mut total = 0usize;
        for selection in &selections.items {
            let fields = match &selection.node {
                Selection::Field(field) => self.count(&field.node.selection_set.node, depth + 1).saturating_add(1),
                Selection::InlineFragment(fragment) => self.count(&fragment.node.selection_set.node, depth + 1),
                Selection::FragmentSpread(spread) => self.count_fragment(&spread.node.fragment_name.node, depth + 1),
            };
            total = total.saturating_add(fields);
        }
        total
    }

    fn count_fragment(&mut self, name: &'a str, depth: usize) -> usize {
        let Some(fragment) = self.document.fragments.get(name) else { return 1 };
        if let Some(fields) = self.fields_by_fragment.get(name) {
            return *fields;
        }
        // A fragment that includes itself finds this placeholder, and exceeds the limit.
        self.fields_by_fragment.insert(name, usize::MAX);
        let fields = self.count(&fragment.node.selection_set.node, depth);
        self.fields_by_fragment.insert(name, fields);
        fields
    }
}
