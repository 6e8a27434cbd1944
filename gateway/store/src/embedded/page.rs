//! Paging by cursor: the first rows, in some order, that come after given values.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use gridscope_schema::field::Scalar;
use smallvec::SmallVec;
use tantivy::{DocAddress, DocId};

use super::columns::{Column, Snapshot};
use super::rows::Rows;
use super::{index, matching};
use crate::Result;
use crate::query::{Page, PageRequest, Sort, Values};

/// A row's place in the order, within one segment. Values are doubled, to leave room for a cursor between two texts.
type Rank = SmallVec<[i128; 5]>;

fn rank_of(doubled: Option<i128>, sort: &Sort) -> i128 {
    doubled.map_or(i128::MAX, |value| if sort.descending { -value } else { value })
}

fn cursor_rank(value: &Option<Scalar>, column: &Column, sort: &Sort) -> Result<i128> {
    let doubled = match (value, column.texts()) {
        (None, _) => None,
        (Some(Scalar::Text(text)), Some(texts)) => {
            let mut from = texts.dictionary().range().ge(text.as_bytes()).into_stream()?;
            let next =
                from.advance().then(|| 2 * i128::from(from.term_ord()) - i128::from(from.key() != text.as_bytes()));
            Some(next.unwrap_or(i64::MAX.into()))
        }
        (Some(Scalar::Number(number)), _) => Some(2 * i128::from(*number)),
        (Some(Scalar::Text(_)), _) => Some(0),
    };
    Ok(rank_of(doubled, sort))
}

fn compare(a: &Values, b: &Values, sorts: &[Sort]) -> Ordering {
    let part = |((a, b), sort): ((&Option<Scalar>, &Option<Scalar>), &Sort)| match (a, b) {
        (Some(a), Some(b)) if sort.descending => b.cmp(a),
        (Some(a), Some(b)) => a.cmp(b),
        _ => a.is_none().cmp(&b.is_none()),
    };
    a.iter().zip(b).zip(sorts).map(part).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// The first `limit` of `rows` that come after `after`.
fn first_rows(rows: &Rows, columns: &[Column], sorts: &[Sort], after: Option<Rank>, limit: usize) -> Vec<DocId> {
    let mut best: BinaryHeap<(Rank, DocId)> = BinaryHeap::new();
    for row in rows.iter() {
        let rank = || {
            columns
                .iter()
                .zip(sorts)
                .map(|(column, sort)| rank_of(column.get(row).map(|value| 2 * i128::from(value)), sort))
        };
        // Most rows are out after their first column, and the others are then never read.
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

pub fn page(snapshot: &Snapshot, request: &PageRequest) -> Result<Page> {
    let sorts: Vec<Sort> = request.total_sort().collect();
    let mut found: Vec<(Values, DocAddress)> = Vec::new();
    let mut total = 0;
    let wanted = request.skip.saturating_add(request.limit).saturating_add(1);
    for (number, segment) in (0..).zip(snapshot.segments()) {
        let Some(rows) = matching::rows(segment, &request.filter)? else { continue };
        total += rows.count() as u64;
        let mut columns = segment.columns([sorts[0].field], &rows)?;
        for sort in &sorts[1..] {
            columns.push(segment.packed_column(sort.field)?);
        }
        let ranked = |after: &Values| {
            after
                .iter()
                .zip(&columns)
                .zip(&sorts)
                .map(|((value, column), sort)| cursor_rank(value, column, sort))
                .collect()
        };
        let rows = first_rows(&rows, &columns, &sorts, request.after.as_ref().map(ranked).transpose()?, wanted);
        let start = found.len();
        found.extend(rows.iter().map(|row| (Vec::with_capacity(sorts.len()), DocAddress::new(number, *row))));
        for column in &columns {
            let values = column.resolve(rows.iter().map(|row| column.get(*row)))?;
            found[start..].iter_mut().zip(values).for_each(|((key, _), value)| key.push(value));
        }
        // Only the first rows of all segments together are kept, so memory does not grow with their number.
        found.sort_by(|(a, _), (b, _)| compare(a, b, &sorts));
        found.truncate(wanted);
    }
    found.drain(..request.skip.min(found.len()));
    let has_more = found.len() > request.limit;
    found.truncate(request.limit);

    // Rows are stored in compressed blocks, so they are read in the order in which they lie.
    let mut places: Vec<(DocAddress, usize)> = found.iter().map(|(_, address)| *address).zip(0..).collect();
    places.sort_unstable();
    let mut rows = places
        .into_iter()
        .map(|(address, place)| Ok((place, index::row(&snapshot.searcher, address)?)))
        .collect::<Result<Vec<_>>>()?;
    rows.sort_by_cached_key(|(place, _)| *place);
    Ok(Page { rows: rows.into_iter().map(|(_, row)| row).collect(), total, has_more })
}
