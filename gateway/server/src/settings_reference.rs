//! Generates `docs/settings.md` from the JSON schemas of the settings structs, and checks that the page is current.

use gridscope_agent::settings::AgentSettings;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::settings::Settings;

/// If this environment variable is set, the test writes the page.
const WRITE_VARIABLE: &str = "GRIDSCOPE_TEST_WRITE_SETTINGS";

const INTRODUCTION: &str = "# Settings

<!-- Generated from the settings' doc comments by gateway/server/src/settings_reference.rs. -->

Both files are TOML, and are read at start-up. Both are optional, and a misspelt key is an error. A key that is marked
as required is required only if its table is given.
";

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// Returns a schema's type. TOML has no null, so an optional value has the type of its content.
fn json_type(schema: &Value) -> &str {
    let name = schema["type"].as_str().or(schema["type"][0].as_str());
    name.unwrap_or_else(|| panic!("the reference cannot describe {schema}"))
}

/// Returns the values of an enum, in TOML. Variants that have doc comments are listed under `oneOf`.
fn choices(schema: &Value) -> Vec<String> {
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    let values = list("enum").chain(schema.get("const")).filter(|value| !value.is_null());
    values.map(|value| format!("`{value}`")).chain(list("oneOf").chain(list("anyOf")).flat_map(choices)).collect()
}

fn type_in_words(schema: &Value, is_plural: bool) -> String {
    let choices = choices(schema);
    if !choices.is_empty() {
        return choices.join(", ");
    }
    let ending = if is_plural { "s" } else { "" };
    match json_type(schema) {
        "array" => format!("list{ending} of {}", type_in_words(&schema["items"], true)),
        "object" if is_map(schema) => format!("{} by name", type_in_words(&schema["additionalProperties"], true)),
        "object" => format!("table{ending}"),
        "integer" if schema["minimum"] == 1 => format!("positive integer{ending}"),
        other => format!("{other}{ending}"),
    }
}

/// Whether the schema is of a table whose keys the user chooses.
fn is_map(schema: &Value) -> bool {
    schema["additionalProperties"].is_object()
}

/// A table of a settings file, or the file's top level.
struct Table<'a> {
    /// The dotted key, such as `auth.roles`. It is empty for the top level.
    path: String,
    is_list: bool,
    schema: &'a Value,
}

impl<'a> Table<'a> {
    fn keys(&self) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        self.schema["properties"].as_object().into_iter().flatten()
    }

    /// Returns the table that a key holds, if it holds one.
    fn child(&self, key: &str, schema: &'a Value) -> Option<Table<'a>> {
        let path = if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) };
        let child = match schema.get("items") {
            Some(items) => Table { path, is_list: true, schema: items },
            None if is_map(schema) => {
                Table { path: path + ".NAME", is_list: false, schema: &schema["additionalProperties"] }
            }
            None => Table { path, is_list: false, schema },
        };
        child.schema.get("properties").is_some().then_some(child)
    }

    fn row(&self, key: &str, schema: &'a Value) -> String {
        let description = schema["description"].as_str();
        let description = description.unwrap_or_else(|| panic!("{key} in [{}] needs a doc comment", self.path));
        let description = Vec::from_iter(description.split_whitespace()).join(" ").replace('|', "\\|");
        let child = self.child(key, schema);
        let is_required = self.schema["required"].as_array().is_some_and(|required| required.contains(&key.into()));
        let default = match &schema["default"] {
            _ if is_required => "required".to_owned(),
            Value::Null | Value::Object(_) => String::new(),
            _ if child.is_some() => String::new(),
            value => format!("`{}`", toml::Value::try_from(value).unwrap()),
        };
        let name = match child {
            Some(child) => format!("[`{key}`](#{})", child.path.replace('.', "").to_lowercase()),
            None => format!("`{key}`"),
        };
        format!("| {name} | {} | {default} | {description} |\n", type_in_words(schema, false))
    }

    fn rows(&self) -> String {
        let rows: String = self.keys().map(|(key, schema)| self.row(key, schema)).collect();
        format!("| Key | Type | Default | Description |\n|---|---|---|---|\n{rows}")
    }

    /// Adds a section for each table within this table. A table that both files have is added once.
    fn add_child_sections(&self, sections: &mut Vec<String>) {
        let level = if self.path.is_empty() { "##" } else { "###" };
        for child in self.keys().filter_map(|(key, schema)| self.child(key, schema)) {
            let header = if child.is_list { format!("[[{}]]", child.path) } else { format!("[{}]", child.path) };
            let section = format!("{level} `{header}`\n\n{}", child.rows());
            if !sections.contains(&section) {
                sections.push(section);
            }
            child.add_child_sections(sections);
        }
    }
}

fn page() -> String {
    let files = [
        (
            "gridscope.toml",
            "For [a gateway](operating.md): in its data folder, or given by `--config` or `GRIDSCOPE_CONFIG`.",
            schema_of::<Settings>(),
        ),
        (
            "agent.toml",
            "For [an agent](site.md): in its state folder, or given by `--config` or `GRIDSCOPE_AGENT_CONFIG`.",
            schema_of::<AgentSettings>(),
        ),
    ];
    let mut file_sections = vec![INTRODUCTION.to_owned()];
    let mut table_sections = Vec::new();
    for (name, location, schema) in &files {
        let top_level = Table { path: String::new(), is_list: false, schema };
        let earlier_count = table_sections.len();
        top_level.add_child_sections(&mut table_sections);
        let mut rows = top_level.rows();
        // A table can have other keys in each file. The anchor of its second section then ends in `-1`.
        for key in top_level.keys().map(|(key, _)| key) {
            let is_of_key = |section: &String| section.starts_with(&format!("## `[{key}]`"));
            let (earlier, added) = table_sections.split_at(earlier_count);
            if earlier.iter().any(is_of_key) && added.iter().any(is_of_key) {
                rows = rows.replace(&format!("(#{key})"), &format!("(#{key}-1)"));
            }
        }
        file_sections.push(format!("## `{name}`\n\n{location}\n\n{rows}"));
    }
    [file_sections, table_sections].concat().join("\n")
}

#[test]
fn the_reference_is_current_and_describes_every_key() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
    let current = page();
    if std::env::var_os(WRITE_VARIABLE).is_some() {
        std::fs::write(path, &current).unwrap();
    }
    let committed = std::fs::read_to_string(path).unwrap();
    assert!(committed == current, "run: {WRITE_VARIABLE}=1 cargo test --workspace --lib settings_reference");
}
