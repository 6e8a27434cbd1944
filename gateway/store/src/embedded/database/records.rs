//! The gateway's own small records. All [`RecordTable`]s share one table, whose keys start with the table's name and a tab.

use gridscope_runtime::text;

use super::connection::Database;
use crate::error::Result;
use crate::record_table::RecordTable;

fn stored_key(table: RecordTable, key: &str) -> String {
    format!("{}\t{key}", table.name())
}

impl Database {
    /// Writes a record, or deletes it if `json` is `None`.
    pub fn put_record(&mut self, table: RecordTable, key: &str, json: Option<&str>) -> Result<()> {
        self.records.put(&self.connection, &stored_key(table, key), json.map(str::as_bytes))
    }

    pub fn get_record(&mut self, table: RecordTable, key: &str) -> Result<Option<String>> {
        let bytes = self.records.get(&self.connection, &stored_key(table, key))?;
        Ok(bytes.map(|bytes| text::decode(&bytes).into_owned()))
    }

    /// Returns the key and the JSON of each record whose key starts with `prefix`, sorted by key.
    pub fn list_records(&mut self, table: RecordTable, prefix: &str) -> Result<Vec<(String, String)>> {
        let start = stored_key(table, prefix);
        let end = format!("{start}{}", char::MAX);
        let key_start = table.name().len() + 1;
        let records = self.records.within(&self.connection, start..end, usize::MAX)?.into_iter();
        Ok(records.map(|(mut key, bytes)| (key.split_off(key_start), text::decode(&bytes).into_owned())).collect())
    }
}
