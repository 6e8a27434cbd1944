//! Works around async-graphql's handling of variables that a request leaves unset.
//!
//! GraphQL says that an argument whose variable is unset takes its default. async-graphql passes null instead, which
//! an argument with a default refuses. Such arguments are therefore removed from the query before it runs.

use async_graphql::parser::types::{DocumentOperations, Field, Selection, SelectionSet};
use async_graphql::{Name, Request, Value};

/// Removes each argument whose value is an unset optional variable, and the definitions that this leaves unused.
/// A request with several operations is returned unchanged.
pub fn remove_arguments(mut request: Request) -> Request {
    let Ok(document) = request.parsed_query() else { return request };
    let mut document = document.clone();
    let operation = match &mut document.operations {
        DocumentOperations::Single(operation) => operation,
        DocumentOperations::Multiple(named) if named.len() == 1 => named.values_mut().next().expect("there is one"),
        DocumentOperations::Multiple(_) => return request,
    };

    let mut unset = Vec::new();
    for definition in &operation.node.variable_definitions {
        let definition = &definition.node;
        let is_optional = definition.var_type.node.nullable && definition.default_value.is_none();
        if is_optional && !request.variables.contains_key(&definition.name.node) {
            unset.push(definition.name.node.clone());
        }
    }

    let mut still_used = Vec::new();
    for fragment in document.fragments.values_mut() {
        remove_from_selections(&mut fragment.node.selection_set.node, &unset, &mut still_used);
    }
    remove_from_selections(&mut operation.node.selection_set.node, &unset, &mut still_used);

    unset.retain(|name| !still_used.contains(name));
    operation.node.variable_definitions.retain(|definition| !unset.contains(&definition.node.name.node));
    request.set_parsed_query(document);
    request
}

/// Removes the arguments with `unset` variables at every depth. Adds the variables in the remaining arguments to
/// `still_used`.
fn remove_from_selections(selections: &mut SelectionSet, unset: &[Name], still_used: &mut Vec<Name>) {
    for selection in &mut selections.items {
        match &mut selection.node {
            Selection::Field(field) => {
                remove_from_field(&mut field.node, unset, still_used);
                remove_from_selections(&mut field.node.selection_set.node, unset, still_used);
            }
            Selection::InlineFragment(fragment) => {
                remove_from_selections(&mut fragment.node.selection_set.node, unset, still_used);
            }
            Selection::FragmentSpread(_) => {}
        }
    }
}

fn remove_from_field(field: &mut Field, unset: &[Name], still_used: &mut Vec<Name>) {
    field.arguments.retain(|(_, value)| {
        // async-graphql does not export the type of an argument's value. Resolving the value lists its variables, and
        // printing the value shows whether it is a bare variable.
        let mut variables = Vec::new();
        _ = value.node.clone().into_const_with(|name| {
            variables.push(name);
            Ok::<_, ()>(Value::Null)
        });
        let is_unset_variable =
            variables.first().is_some_and(|name| unset.contains(name) && value.node.to_string() == format!("${name}"));
        if !is_unset_variable {
            still_used.append(&mut variables);
        }
        !is_unset_variable
    });
}
