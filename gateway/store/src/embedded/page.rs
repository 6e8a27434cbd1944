//! Finds one page of rows: the first rows in the request's sort order that come after its cursor.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use gridscope_schema::field::{FieldKind, Row, Scalar};
use smallvec::SmallVec;
use tantivy::{DocAddress, DocId, Searcher};

use super::columns::Column;
use super::index;
use super::matching::matching_rows;
use super::row_set::RowSet;
use super::segments::{Segment, Segments};
use crate::error::Result;
use crate::query::{PageRequest, Sort, Values};

/// A row's position in the sort order, with one element for each sort field. Ranks compare only within one segment.
///
/// Raw values are doubled, so that a cursor whose text is not in the segment's dictionary fits between two ordinals.
type Rank = SmallVec<[i128; 5]>;

/// A row that may be on the page.
struct Candidate {
    /// The values of the sort fields. Unlike ranks, these compare across segments.
    sort_values: Values,
    address: DocAddress,
}

pub fn rows(segments: &Segments, request: &PageRequest) -> Result<Vec<Row>> {
    let sorts: Vec<Sort> = request.total_sort().collect();
    let max_candidates = request.skip.saturating_add(request.limit);
    if request.limit == 0 {
        return Ok(Vec::new());
    }
    let mut candidates: Vec<Candidate> = Vec::new();
    // The first sort value of the last candidate, once there are enough candidates.
    let mut last_value = None;
    let in_order = |left: &Candidate, right: &Candidate| compare(&left.sort_values, &right.sort_values, &sorts);
    for SortedSegment { number, segment, first_value } in in_sort_order(segments, sorts[0])? {
        if let (Some(first_value), Some(last_value)) = (&first_value, &last_value)
            && sorts[0].compare(first_value, last_value).is_gt()
        {
            break;
        }
        let Some(rows) = matching_rows(segment, &request.filter)? else { continue };
        let columns = sort_columns(segment, &sorts, &rows)?;
        let after = request.after.as_ref().map(|cursor| cursor_rank(cursor, &columns, &sorts)).transpose()?;
        let first_rows = first_rows(&rows, &columns, &sorts, after, max_candidates);
        candidates.extend(read_candidates(number, &first_rows, &columns)?);
        // Truncating after each segment keeps memory from growing with the number of segments.
        if candidates.len() >= max_candidates {
            let (_, last, _) = candidates.select_nth_unstable_by(max_candidates - 1, in_order);
            last_value = Some(last.sort_values[0].clone());
            candidates.truncate(max_candidates);
        }
    }
    candidates.sort_unstable_by(in_order);
    candidates.drain(..request.skip.min(candidates.len()));
    read_rows(&segments.searcher, &candidates)
}

struct SortedSegment<'a> {
    number: u32,
    segment: Segment<'a>,
    /// No row of the segment sorts before this value. `None` for a text, whose bounds are not known.
    first_value: Option<Option<Scalar<'static>>>,
}

/// Sorts the segments by their first values. A page of the latest jobs then reads only the latest segments.
fn in_sort_order(segments: &Segments, sort: Sort) -> Result<Vec<SortedSegment<'_>>> {
    let mut sorted = Vec::new();
    for (number, segment) in (0..).zip(segments.iter()) {
        let bounds = segment.packed_column(sort.field)?.bounds();
        let first = bounds.map(|bounds| Scalar::Number(if sort.descending { bounds.max } else { bounds.min }));
        let first_value = (sort.field.kind() == FieldKind::Number).then_some(first);
        sorted.push(SortedSegment { number, segment, first_value });
    }
    sorted.sort_by(|left, right| match (&left.first_value, &right.first_value) {
        (Some(left), Some(right)) => sort.compare(left, right),
        _ => Ordering::Equal,
    });
    Ok(sorted)
}

/// Returns the column of each sort field. Only the first is read for every row, so only the first may be unpacked.
fn sort_columns(segment: Segment, sorts: &[Sort], rows: &RowSet) -> Result<Vec<Column>> {
    let mut columns = segment.columns([sorts[0].field], rows)?;
    for sort in &sorts[1..] {
        columns.push(segment.packed_column(sort.field)?);
    }
    Ok(columns)
}

/// Returns one element of a [`Rank`], from a doubled raw value.
fn rank_element(doubled_value: Option<i128>, sort: &Sort) -> i128 {
    doubled_value.map_or(i128::MAX, |value| if sort.descending { -value } else { value })
}

/// Returns the rank that a cursor has in the segment of `columns`.
fn cursor_rank(cursor: &Values, columns: &[Column], sorts: &[Sort]) -> Result<Rank> {
    let mut rank = Rank::new();
    for ((value, column), sort) in cursor.iter().zip(columns).zip(sorts) {
        let doubled_value = match value {
            None => None,
            Some(Scalar::Number(number)) => Some(2 * i128::from(*number)),
            Some(Scalar::Text(text)) => Some(doubled_ordinal(column, text)?),
        };
        rank.push(rank_element(doubled_value, sort));
    }
    Ok(rank)
}

/// Returns twice a text's ordinal. A text that is not in the dictionary gets a value between its neighbours' values.
fn doubled_ordinal(column: &Column, text: &str) -> Result<i128> {
    let Some(texts) = column.texts() else { return Ok(0) };
    let mut from_text = texts.dictionary().range().ge(text.as_bytes()).into_stream()?;
    if !from_text.advance() {
        return Ok(i64::MAX.into());
    }
    let doubled = 2 * i128::from(from_text.term_ord());
    let is_in_dictionary = from_text.key() == text.as_bytes();
    Ok(if is_in_dictionary { doubled } else { doubled - 1 })
}

/// Returns the first `limit` of `rows` that rank after `after`, in no particular order.
fn first_rows(rows: &RowSet, columns: &[Column], sorts: &[Sort], after: Option<Rank>, limit: usize) -> Vec<DocId> {
    let mut best: BinaryHeap<(Rank, DocId)> = BinaryHeap::new();
    for row in rows.iter() {
        let rank = || {
            columns
                .iter()
                .zip(sorts)
                .map(|(column, sort)| rank_element(column.get(row).map(|value| 2 * i128::from(value)), sort))
        };
        // The rank is a lazy iterator. The first column rules out most rows, and their other columns are never read.
        let is_past_page = best.len() >= limit && best.peek().is_none_or(|(last, _)| rank().ge(last.iter().copied()));
        if is_past_page || after.as_ref().is_some_and(|after| rank().le(after.iter().copied())) {
            continue;
        }
        best.push((rank().collect(), row));
        if best.len() > limit {
            best.pop();
        }
    }
    best.into_iter().map(|(_, row)| row).collect()
}

fn read_candidates(segment_number: u32, rows: &[DocId], columns: &[Column]) -> Result<Vec<Candidate>> {
    let new_candidate = |row: &DocId| Candidate {
        sort_values: Vec::with_capacity(columns.len()),
        address: DocAddress::new(segment_number, *row),
    };
    let mut candidates: Vec<Candidate> = rows.iter().map(new_candidate).collect();
    for column in columns {
        let values = column.resolve(rows.iter().map(|row| column.get(*row)))?;
        for (candidate, value) in candidates.iter_mut().zip(values) {
            candidate.sort_values.push(value);
        }
    }
    Ok(candidates)
}

fn compare(left: &Values, right: &Values, sorts: &[Sort]) -> Ordering {
    let mut orders = left.iter().zip(right).zip(sorts).map(|((left, right), sort)| sort.compare(left, right));
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// Returns the whole row of each candidate, in the order of `candidates`.
fn read_rows(searcher: &Searcher, candidates: &[Candidate]) -> Result<Vec<Row>> {
    // Rows are stored in compressed blocks, so they are read in the order of their addresses.
    let mut addresses: Vec<(DocAddress, usize)> =
        candidates.iter().map(|candidate| candidate.address).zip(0..).collect();
    addresses.sort_unstable();
    let mut rows = Vec::with_capacity(addresses.len());
    for (address, position) in addresses {
        rows.push((position, index::read_row(searcher, address)?));
    }
    // Rows are large, and this sort moves each row as little as possible.
    rows.sort_by_cached_key(|(position, _)| *position);
    Ok(rows.into_iter().map(|(_, row)| row).collect())
}
