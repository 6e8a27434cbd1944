//! Counts the distinct texts of a field, of which there can be more than a result may have groups.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use gridscope_schema::field::Field;

use super::matching::matching_rows;
use super::segments::Segments;
use crate::error::Result;
use crate::query::Filter;

/// Returns the number of distinct texts in the matching rows, or `limit` if there are more.
///
/// The texts are compared by a hash of 64 bits, which is as many as a task's id has.
pub fn count_texts(segments: &Segments, filter: &Filter, field: Field, limit: u64) -> Result<u64> {
    let hasher = RandomState::default();
    let mut hashes: Vec<u64> = Vec::new();
    let count_distinct = |hashes: &mut Vec<u64>| {
        hashes.sort_unstable();
        hashes.dedup();
        limit.min(hashes.len() as u64)
    };
    for segment in segments.iter() {
        let Some(rows) = matching_rows(segment, filter)? else { continue };
        let column = segment.packed_column(field)?;
        let Some(texts) = column.texts() else { continue };
        let ordinals = Vec::from_iter(column.ordinals_of(&rows).iter().map(u64::from));
        texts.dictionary().sorted_ords_to_term_cb(&ordinals, |text| hashes.push(hasher.hash_one(text)))?;
        if hashes.len() as u64 >= limit && count_distinct(&mut hashes) == limit {
            return Ok(limit);
        }
    }
    Ok(count_distinct(&mut hashes))
}
