//! Prints the GraphQL schema. `gridscope schema` does so too, but cannot be built while its queries use a new field.

fn main() {
    print!("{}", gridscope_graphql::schema_text());
}
