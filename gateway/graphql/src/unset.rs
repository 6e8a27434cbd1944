//! GraphQL says that an argument whose variable is not set takes its default. async-graphql makes it null, which
//! an argument with a default refuses, so such arguments are taken out of the query first.

use async_graphql::parser::types::{DocumentOperations, Selection, SelectionSet};
use async_graphql::{Name, Request};

pub fn leave_out(mut request: Request) -> Request {
    let given = request.variables.clone();
    let Ok(document) = request.parsed_query() else { return request };
    let mut document = document.clone();
    let operation = match &mut document.operations {
        DocumentOperations::Single(operation) => operation,
        DocumentOperations::Multiple(named) if named.len() == 1 => named.values_mut().next().expect("there is one"),
        DocumentOperations::Multiple(_) => return request,
    };
    let definitions = &mut operation.node.variable_definitions;
    let optional = definitions
        .iter()
        .map(|definition| &definition.node)
        .filter(|it| it.var_type.node.nullable && it.default_value.is_none());
    let mut unset: Vec<Name> =
        optional.map(|it| it.name.node.clone()).filter(|name| !given.contains_key(name)).collect();
    let mut still_used = Vec::new();
    let fragments = document.fragments.values_mut().map(|fragment| &mut fragment.node.selection_set.node);
    for set in fragments.chain([&mut operation.node.selection_set.node]) {
        strip(set, &unset, &mut still_used);
    }
    unset.retain(|name| !still_used.contains(name));
    operation.node.variable_definitions.retain(|definition| !unset.contains(&definition.node.name.node));
    request.set_parsed_query(document);
    request
}

/// Also notes the variables inside the arguments that stay.
fn strip(set: &mut SelectionSet, unset: &[Name], still_used: &mut Vec<Name>) {
    for selection in &mut set.items {
        match &mut selection.node {
            Selection::Field(field) => {
                field.node.arguments.retain(|(_, value)| {
                    let mut variables = Vec::new();
                    _ = value.node.clone().into_const_with(|name| {
                        variables.push(name);
                        Ok::<_, ()>(async_graphql::Value::Null)
                    });
                    let is_unset = variables
                        .first()
                        .is_some_and(|name| unset.contains(name) && value.node.to_string() == format!("${name}"));
                    still_used.extend(variables.into_iter().filter(|_| !is_unset));
                    !is_unset
                });
                strip(&mut field.node.selection_set.node, unset, still_used);
            }
            Selection::InlineFragment(fragment) => strip(&mut fragment.node.selection_set.node, unset, still_used),
            Selection::FragmentSpread(_) => {}
        }
    }
}
