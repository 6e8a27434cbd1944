//! What one request may cost.

use std::collections::HashMap;

use async_graphql::parser::types::{ExecutableDocument, Selection, SelectionSet};
use gridscope_service::jobs::paging::MAX_PAGE_ROWS;

/// Deep enough for the usual introspection query.
pub const DEPTH: usize = 16;
/// A field costs 1, times the page sizes above it.
pub const COMPLEXITY: usize = 300_000;
/// What a field costs if it searches the store.
pub const SEARCH: usize = 500;
/// What a report costs, or its PDF. One request may have a few.
pub const REPORT: usize = 30_000;
const QUERY_BYTES: usize = 64 << 10;
const BRACKETS: usize = 32;
const EXPANDED_FIELDS: usize = 5000;

/// The cost of a search that returns up to `first` rows.
pub fn page_cost(first: usize, row_cost: usize) -> usize {
    first.min(MAX_PAGE_ROWS).saturating_mul(row_cost).saturating_add(SEARCH).min(COMPLEXITY + 1)
}

/// async-graphql's own refusals leave it out.
pub fn name_limit(message: &mut String) {
    match message.as_str() {
        "Query is nested too deep." => *message += &format!(" The limit is {DEPTH} levels."),
        "Query is too complex." => {
            *message += &format!(" The limit is {COMPLEXITY}: ask for smaller pages, or fewer fields.")
        }
        _ => {}
    }
}

/// Refuses a query that would be dear even to parse or validate.
pub fn check(query: &str) -> Result<(), String> {
    if query.len() > QUERY_BYTES {
        return Err("the query is longer than 64 KiB".into());
    }
    if nesting(query) > BRACKETS {
        return Err(format!("the query nests brackets more than {BRACKETS} deep"));
    }
    // A syntax error is left to the executor, which reports its place.
    let Ok(document) = async_graphql::parser::parse_query(query) else { return Ok(()) };
    let mut sizes = HashMap::new();
    let operations = document.operations.iter().map(|(_, operation)| &operation.node.selection_set.node);
    let sets = operations.chain(document.fragments.values().map(|fragment| &fragment.node.selection_set.node));
    if sets.map(|set| expanded(set, &document, &mut sizes, 0)).any(|fields| fields > EXPANDED_FIELDS) {
        return Err(format!("with its fragments written out, the query has more than {EXPANDED_FIELDS} fields"));
    }
    Ok(())
}

/// How deep the brackets outside strings and comments go. The parser recurses on them.
fn nesting(query: &str) -> usize {
    let (mut depth, mut deepest) = (0usize, 0);
    let mut rest = query;
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '#' => rest.find(['\n', '\r']),
            '"' => string_length(rest),
            _ => Some(first.len_utf8()),
        };
        depth = match first {
            '{' | '[' | '(' => depth + 1,
            '}' | ']' | ')' => depth.saturating_sub(1),
            _ => depth,
        };
        deepest = deepest.max(depth);
        rest = &rest[length.unwrap_or(rest.len())..];
    }
    deepest
}

fn string_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let quote: &[u8] = if bytes.starts_with(b"\"\"\"") { b"\"\"\"" } else { b"\"" };
    let mut at = quote.len();
    while !bytes.get(at..)?.starts_with(quote) {
        let is_escape = bytes.get(at) == Some(&b'\\') && (quote.len() == 1 || bytes[at + 1..].starts_with(quote));
        at += if is_escape { 1 + quote.len() } else { 1 };
    }
    Some(at + quote.len())
}

fn expanded<'a>(
    set: &'a SelectionSet,
    document: &'a ExecutableDocument,
    sizes: &mut HashMap<&'a str, usize>,
    depth: usize,
) -> usize {
    if depth > 2 * BRACKETS {
        return usize::MAX;
    }
    let mut size = |selection: &'a Selection| match selection {
        Selection::Field(field) => {
            expanded(&field.node.selection_set.node, document, sizes, depth + 1).saturating_add(1)
        }
        Selection::InlineFragment(fragment) => expanded(&fragment.node.selection_set.node, document, sizes, depth + 1),
        Selection::FragmentSpread(spread) => {
            let name = &spread.node.fragment_name.node;
            let Some(fragment) = document.fragments.get(name) else { return 1 };
            if !sizes.contains_key(name.as_str()) {
                // A fragment that includes itself meets this.
                sizes.insert(name, usize::MAX);
                let size = expanded(&fragment.node.selection_set.node, document, sizes, depth + 1);
                sizes.insert(name, size);
            }
            sizes[name.as_str()]
        }
    };
    set.items.iter().map(|selection| size(&selection.node)).fold(0, usize::saturating_add)
}
