//! Writes JSON rows as CSV. A nested object becomes columns named `outer.inner`, and a list stays JSON.

use serde_json::Value;

use super::cell;

#[derive(Default)]
pub struct Writer {
    /// Each column's JSON pointer. The first rows that are rendered decide the columns.
    columns: Vec<String>,
}

impl Writer {
    /// Returns the CSV lines for `rows`. The first call with any rows also returns the header.
    pub fn render(&mut self, rows: &[Value]) -> anyhow::Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        if self.columns.is_empty() && !rows.is_empty() {
            self.columns = column_pointers(rows);
            writer.write_record(self.columns.iter().map(|pointer| pointer[1..].replace('/', ".")))?;
        }
        for row in rows {
            let values = self.columns.iter().map(|pointer| row.pointer(pointer).unwrap_or(&Value::Null));
            writer.write_record(values.map(csv_field))?;
        }
        Ok(writer.into_inner()?)
    }
}

fn column_pointers(rows: &[Value]) -> Vec<String> {
    let mut leaves = Vec::new();
    for row in rows {
        collect_leaves(row, "", &mut leaves);
    }
    // An object that is null in one row looks like a leaf there, but gets its columns from the other rows.
    let has_children = |pointer: &str| leaves.iter().any(|other| other.starts_with(&format!("{pointer}/")));
    leaves.iter().filter(|pointer| !has_children(pointer)).cloned().collect()
}

/// Adds the pointer of each value that is not an object, unless `leaves` has that pointer already.
fn collect_leaves(value: &Value, pointer: &str, leaves: &mut Vec<String>) {
    if let Value::Object(members) = value {
        for (key, member) in members {
            collect_leaves(member, &format!("{pointer}/{key}"), leaves);
        }
    } else if !leaves.iter().any(|leaf| leaf == pointer) {
        leaves.push(pointer.into());
    }
}

/// Formats one value. Text that a spreadsheet would take for a formula gets a leading apostrophe.
fn csv_field(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{}", cell::safe(text)),
        Value::String(text) => cell::safe(text).into(),
        other => other.to_string(),
    }
}
