//! The table of node metrics.

use std::ops::Range;

use super::connection::Database;
use crate::damage;
use crate::error::Result;
use crate::series::{Change, Step};

impl Database {
    pub fn series_at(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        self.series.get(&self.connection, key)
    }

    pub fn series_within(&mut self, keys: Range<String>, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        self.series.within(&self.connection, keys, limit)
    }

    pub fn change_series(&mut self, steps: &[Step]) -> Result<()> {
        for (keys, change) in steps {
            for key in keys {
                self.change_value(key, change)?;
            }
        }
        Ok(())
    }

    fn change_value(&mut self, key: &str, change: &Change) -> Result<()> {
        let old_value = self.series_at(key)?;
        let (new_value, damage) = damage::apply(change, key, old_value.as_deref())?;
        self.found_damage.extend(damage);
        if new_value == old_value {
            return Ok(());
        }
        self.series.put(&self.connection, key, new_value.as_deref())
    }
}
