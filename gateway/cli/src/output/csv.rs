//! JSON rows as CSV. A nested object becomes columns named `outer.inner`, and a list stays JSON.

use serde_json::Value;

#[derive(Default)]
pub struct Writer {
    /// Each column's JSON pointer, from the first rows.
    columns: Vec<String>,
}

impl Writer {
    /// The first rows come with a header.
    pub fn render(&mut self, rows: &[Value]) -> anyhow::Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        if self.columns.is_empty() && !rows.is_empty() {
            rows.iter().for_each(|row| collect_columns(row, "", &mut self.columns));
            // An object that is null in one row has its columns from another.
            let all = self.columns.clone();
            self.columns.retain(|column| !all.iter().any(|other| other.starts_with(&format!("{column}/"))));
            writer.write_record(self.columns.iter().map(|pointer| pointer[1..].replace('/', ".")))?;
        }
        for row in rows {
            writer
                .write_record(self.columns.iter().map(|pointer| field(row.pointer(pointer).unwrap_or(&Value::Null))))?;
        }
        Ok(writer.into_inner()?)
    }
}

fn collect_columns(value: &Value, pointer: &str, columns: &mut Vec<String>) {
    match value {
        Value::Object(members) => {
            members.iter().for_each(|(key, member)| collect_columns(member, &format!("{pointer}/{key}"), columns))
        }
        _ if columns.iter().any(|known| known == pointer) => {}
        _ => columns.push(pointer.into()),
    }
}

/// Text that a spreadsheet would take for a formula is led by an apostrophe.
fn field(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", super::cell::safe(text))
        }
        Value::String(text) => super::cell::safe(text).into(),
        other => other.to_string(),
    }
}
