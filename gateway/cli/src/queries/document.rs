//! Cuts one operation out of a `.graphql` file.
//!
//! `graphql_client` would send the whole file. The gateway adds up the cost of all operations in a request, including
//! the operations that it does not run, and would refuse some files as too complex.

/// An operation or a fragment.
struct Definition<'a> {
    name: &'a str,
    text: String,
}

/// Returns the operation named `operation_name`, followed by the fragments that the operation needs.
///
/// In `file`, each definition must start at the beginning of a line, and a spread must have no space after its dots.
pub fn operation_text(file: &str, operation_name: &str) -> String {
    let definitions = split_definitions(file);
    let mut needed_names = vec![operation_name];
    let mut text = String::new();
    let mut next = 0;
    while let Some(&name) = needed_names.get(next) {
        next += 1;
        let Some(definition) = definitions.iter().find(|definition| definition.name == name) else { continue };
        text += &definition.text;
        for fragment_name in definition.text.split("...").skip(1).map(leading_name) {
            if !needed_names.contains(&fragment_name) {
                needed_names.push(fragment_name);
            }
        }
    }
    text
}

/// Splits a file into its definitions, without blank lines and comment lines.
fn split_definitions(file: &str) -> Vec<Definition<'_>> {
    let mut definitions = Vec::new();
    for line in file.lines() {
        if let Some(("query" | "mutation" | "fragment", rest)) = line.split_once(' ') {
            definitions.push(Definition { name: leading_name(rest), text: String::new() });
        }
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        if let Some(definition) = definitions.last_mut() {
            definition.text += line;
            definition.text.push('\n');
        }
    }
    definitions
}

fn leading_name(text: &str) -> &str {
    let end = text.find(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    &text[..end.unwrap_or(text.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operation_comes_with_only_its_own_fragments() {
        let file = "\
# A comment.
query First($id: ID!) {
  a { ...Outer }
  b { ...Outer }
}

query Second { c { ...Unused } }

fragment Inner on B { x }
fragment Outer on A { y { ...Inner } }
fragment Unused on C { z }
";
        let expected = "\
query First($id: ID!) {
a { ...Outer }
b { ...Outer }
}
fragment Outer on A { y { ...Inner } }
fragment Inner on B { x }
";
        assert_eq!(operation_text(file, "First"), expected);
    }
}
