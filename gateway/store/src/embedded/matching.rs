//! Finds the rows of a segment that match a filter.
//!
//! The most selective condition is evaluated first, and each later condition reads only the rows that are left.
//! tantivy's own queries are not used for this. Its range query reads on through a column until the next match, so
//! finding one task's rows would cost as much as reading all rows.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};

use foldhash::HashSet;
use gridscope_schema::field::{Field, FieldKind, Scalar};
use tantivy::postings::SegmentPostings;
use tantivy::query::{EnableScoring, Query, RangeQuery};
use tantivy::schema::IndexRecordOption::Basic;
use tantivy::{DocSet, TERMINATED, Term};

use super::columns::{Bounds, Column};
use super::index;
use super::row_set::RowSet;
use super::segments::Segment;
use crate::error::Result;
use crate::query::{Filter, contains_ignoring_case};

/// Looking up one term takes about as long as scanning this many terms of the dictionary.
const LOOKUP_COST_IN_TERMS: usize = 100;
/// Seeking one row in a term's postings takes about as long as scanning this many postings.
const SEEK_COST_IN_ROWS: usize = 8;
/// A term is common if at least one in this many rows has it.
const COMMON_TERM_RATIO: usize = 8;
/// The maximum number of terms whose postings are kept open, at kilobytes for each term. The postings of a longer list
/// of terms are read into a bitmap at once.
const MAX_OPEN_POSTINGS: usize = 16;

/// Returns the rows that match a filter and are not deleted, or `None` if there are no such rows.
///
/// The filter must have passed [`crate::validation`].
pub fn matching_rows(segment: Segment, filter: &Filter) -> Result<Option<RowSet>> {
    segment.limits.check_cancelled()?;
    let plan = plan_filter(segment, filter)?;
    if plan.max_rows() == 0 {
        return Ok(None);
    }
    let mut rows = RowSet::full(segment.row_count());
    plan.retain_matching(segment, &mut rows);
    if let Some(alive) = segment.reader.alive_bitset() {
        rows.retain(|row| alive.is_alive(row));
    }
    Ok(if rows.is_empty() { None } else { Some(rows) })
}

/// How to evaluate a filter in one segment.
enum Plan {
    /// The parts are sorted by [`Plan::max_rows`].
    All(Vec<Plan>),
    Any(Vec<Plan>),
    Not(Box<Plan>),
    /// The rows in the postings of any of these terms.
    Terms(Vec<SegmentPostings>),
    /// The rows with a common term. Finding its ordinal in the column is faster than reading its postings.
    CommonTerm {
        column: Box<Column>,
        ordinal: i64,
        row_count: u64,
    },
    /// Rows that were already found during planning.
    Bitmap(RowSet),
    /// The rows whose raw value is in `low..=high`.
    Between {
        column: Box<Column>,
        low: i64,
        high: i64,
    },
}

const EVERYTHING: Plan = Plan::All(Vec::new());
const NOTHING: Plan = Plan::Terms(Vec::new());

impl Plan {
    fn is_everything(&self) -> bool {
        matches!(self, Plan::All(parts) if parts.is_empty())
    }

    /// Returns an upper bound on the number of matching rows, without reading a column.
    fn max_rows(&self) -> u64 {
        const UNKNOWN: u64 = u32::MAX as u64;
        match self {
            Plan::All(parts) => parts.first().map_or(UNKNOWN, Plan::max_rows),
            Plan::Any(parts) => parts.iter().map(Plan::max_rows).sum(),
            Plan::Terms(terms) => posting_count(terms) as u64,
            Plan::CommonTerm { row_count, .. } => *row_count,
            Plan::Bitmap(rows) => rows.count() as u64,
            Plan::Not(_) | Plan::Between { .. } => UNKNOWN,
        }
    }

    /// Removes the rows that do not match from `rows`.
    fn retain_matching(self, segment: Segment, rows: &mut RowSet) {
        if rows.is_empty() {
            return;
        }
        match self {
            Plan::All(parts) => {
                for part in parts {
                    part.retain_matching(segment, rows);
                }
            }
            Plan::Any(parts) => {
                let mut unmatched = rows.clone();
                for part in parts {
                    part.remove_matching(segment, &mut unmatched);
                }
                rows.subtract(&unmatched);
            }
            Plan::Not(inner) => inner.remove_matching(segment, rows),
            Plan::Terms(terms) => retain_in_postings(segment, rows, terms),
            Plan::CommonTerm { column, ordinal, .. } => {
                segment.prepare_column(*column, rows.count()).retain_between(rows, ordinal, ordinal)
            }
            Plan::Bitmap(matching) => rows.intersect(&matching),
            Plan::Between { column, low, high } => {
                segment.prepare_column(*column, rows.count()).retain_between(rows, low, high)
            }
        }
    }

    /// Removes the rows that match from `rows`.
    fn remove_matching(self, segment: Segment, rows: &mut RowSet) {
        let mut matching = rows.clone();
        self.retain_matching(segment, &mut matching);
        rows.subtract(&matching);
    }
}

fn plan_filter(segment: Segment, filter: &Filter) -> Result<Plan> {
    match filter {
        Filter::All(parts) => plan_all(segment, parts),
        Filter::Any(parts) => plan_any(segment, parts),
        Filter::Not(inner) => plan_not(segment, inner),
        Filter::Is(field, Scalar::Text(text)) => plan_text(segment, *field, text),
        Filter::Is(field, Scalar::Number(value)) if field.kind() == FieldKind::Flag => {
            plan_term(segment, &index::flag_term(*field, *value))
        }
        Filter::Is(field, Scalar::Number(value)) => plan_between(segment, *field, *value, *value),
        Filter::Between(field, low, high) => plan_between(segment, *field, *low, *high),
        Filter::Exists(field) if field.kind() == FieldKind::Key => Ok(EVERYTHING),
        Filter::Exists(field) => plan_between(segment, *field, i64::MIN, i64::MAX),
        Filter::StartsWith(field, prefix) => plan_starts_with(segment, *field, prefix),
        Filter::Contains(field, substring) => {
            plan_labels(segment, *field, |label| contains_ignoring_case(label, substring))
        }
        Filter::Like(field, pattern) => {
            let pattern = wildmatch::WildMatch::new(pattern);
            plan_labels(segment, *field, |label| str::from_utf8(label).is_ok_and(|label| pattern.matches(label)))
        }
        Filter::Tagged(_) => Ok(NOTHING),
    }
}

fn plan_all(segment: Segment, parts: &[Filter]) -> Result<Plan> {
    // A range can rule out the whole segment by its column's bounds, which saves the lookups of all terms.
    let (ranges, others): (Vec<_>, Vec<_>) = parts.iter().partition(|part| matches!(part, Filter::Between(..)));
    let mut plans = Vec::new();
    for part in ranges.into_iter().chain(others) {
        match plan_filter(segment, part)? {
            Plan::All(inner) => plans.extend(inner),
            plan if plan.max_rows() == 0 => return Ok(NOTHING),
            plan => plans.push(plan),
        }
    }
    plans.sort_by_cached_key(Plan::max_rows);
    Ok(Plan::All(plans))
}

fn plan_any(segment: Segment, parts: &[Filter]) -> Result<Plan> {
    let mut texts_by_field = BTreeMap::<Field, Vec<&str>>::new();
    let mut alternatives = Vec::new();
    for part in parts {
        match part {
            Filter::Is(field, Scalar::Text(text)) => texts_by_field.entry(*field).or_default().push(text),
            _ => alternatives.push(plan_filter(segment, part)?),
        }
    }
    for (field, texts) in texts_by_field {
        alternatives.extend(plan_texts(segment, field, &texts)?);
    }

    // All alternatives that are terms are joined into one.
    let mut all_terms = Vec::new();
    let mut plans = Vec::new();
    for alternative in alternatives {
        match alternative {
            Plan::Terms(terms) => all_terms.extend(terms),
            plan if plan.is_everything() => return Ok(EVERYTHING),
            plan => plans.push(plan),
        }
    }
    if plans.is_empty() {
        return Ok(Plan::Terms(all_terms));
    }
    if !all_terms.is_empty() {
        plans.push(Plan::Terms(all_terms));
    }
    Ok(Plan::Any(plans))
}

fn plan_not(segment: Segment, filter: &Filter) -> Result<Plan> {
    Ok(match plan_filter(segment, filter)? {
        plan if plan.is_everything() => NOTHING,
        plan if plan.max_rows() == 0 => EVERYTHING,
        plan => Plan::Not(plan.into()),
    })
}

fn plan_term(segment: Segment, term: &Term) -> Result<Plan> {
    Ok(match segment.reader.inverted_index(term.field())?.read_postings(term, Basic)? {
        Some(postings) if postings.doc_freq() == segment.row_count() => EVERYTHING,
        Some(postings) => Plan::Terms(vec![postings]),
        None => NOTHING,
    })
}

fn plan_text(segment: Segment, field: Field, text: &str) -> Result<Plan> {
    let postings_plan = plan_term(segment, &index::text_term(field, text))?;
    let row_count = if let Plan::Terms(terms) = &postings_plan { posting_count(terms) } else { 0 };
    let is_common = row_count * COMMON_TERM_RATIO >= segment.row_count() as usize;
    if !is_common {
        return Ok(postings_plan);
    }
    let column = segment.packed_column(field)?;
    let Some(texts) = column.texts() else { return Ok(postings_plan) };
    let Some(ordinal) = texts.dictionary().term_ord(text)? else { return Ok(postings_plan) };
    Ok(Plan::CommonTerm { column: column.into(), ordinal: ordinal as i64, row_count: row_count as u64 })
}

/// Returns alternative plans that together match the rows that have any of `texts`.
fn plan_texts(segment: Segment, field: Field, texts: &[&str]) -> Result<Vec<Plan>> {
    let inverted_index = segment.reader.inverted_index(index::field_id(field))?;
    if texts.len() <= MAX_OPEN_POSTINGS {
        return texts.iter().map(|text| plan_text(segment, field, text)).collect();
    }
    let mut rows = RowSet::empty(segment.row_count());
    let are_lookups_faster = texts.len() * LOOKUP_COST_IN_TERMS < inverted_index.terms().num_terms();
    if are_lookups_faster {
        for text in texts {
            if let Some(postings) = inverted_index.read_postings(&index::text_term(field, text), Basic)? {
                insert_postings(&mut rows, postings);
            }
        }
    } else {
        let texts = HashSet::from_iter(texts.iter().map(|text| text.as_bytes()));
        let mut dictionary = inverted_index.terms().stream()?;
        while let Some((text, term_info)) = dictionary.next() {
            if texts.contains(text) {
                insert_postings(&mut rows, inverted_index.read_postings_from_terminfo(term_info, Basic)?);
            }
        }
    }
    Ok(if rows.is_empty() { Vec::new() } else { vec![Plan::Bitmap(rows)] })
}

fn plan_starts_with(segment: Segment, field: Field, prefix: &str) -> Result<Plan> {
    let start = index::text_term(field, prefix);
    let end = index::text_term(field, &format!("{prefix}{}", char::MAX));
    let query = RangeQuery::new(Included(start), Excluded(end));
    let weight = query.weight(EnableScoring::disabled_from_schema(segment.reader.schema()))?;
    let mut rows = RowSet::empty(segment.row_count());
    weight.for_each_no_score(segment.reader, &mut |block| block.iter().for_each(|row| rows.insert(*row)))?;
    Ok(Plan::Bitmap(rows))
}

/// Searches the column's dictionary, which is quicker to read than the inverted index's.
fn plan_labels(segment: Segment, field: Field, accepts: impl Fn(&[u8]) -> bool) -> Result<Plan> {
    let column = segment.packed_column(field)?;
    let Some(texts) = column.texts() else { return Ok(NOTHING) };
    let mut is_match = Vec::with_capacity(texts.num_terms());
    let mut dictionary = texts.dictionary().stream()?;
    while dictionary.advance() {
        is_match.push(accepts(dictionary.key()));
    }
    if !is_match.contains(&true) {
        return Ok(NOTHING);
    }
    let mut rows = RowSet::full(segment.row_count());
    rows.retain(|row| column.get(row).is_some_and(|ordinal| is_match[ordinal as usize]));
    Ok(Plan::Bitmap(rows))
}

fn plan_between(segment: Segment, field: Field, low: i64, high: i64) -> Result<Plan> {
    let column = segment.packed_column(field)?;
    let Some(Bounds { min, max, is_full }) = column.bounds() else { return Ok(NOTHING) };
    if is_full && low <= min && max <= high {
        return Ok(EVERYTHING);
    }
    let overlaps = low <= max && min <= high && low <= high;
    Ok(if overlaps { Plan::Between { column: column.into(), low, high } } else { NOTHING })
}

fn posting_count(terms: &[SegmentPostings]) -> usize {
    terms.iter().map(|postings| postings.doc_freq() as usize).sum()
}

fn insert_postings(rows: &mut RowSet, mut postings: SegmentPostings) {
    let mut row = postings.doc();
    while row != TERMINATED {
        rows.insert(row);
        row = postings.advance();
    }
}

/// Keeps the rows that are in the postings of any of `terms`.
fn retain_in_postings(segment: Segment, rows: &mut RowSet, mut terms: Vec<SegmentPostings>) {
    let is_seeking_faster = rows.count() * terms.len() * SEEK_COST_IN_ROWS < posting_count(&terms);
    if is_seeking_faster {
        rows.retain(|row| {
            terms
                .iter_mut()
                .any(|postings| postings.doc() == row || (postings.doc() < row && postings.seek(row) == row))
        });
        return;
    }
    let mut matching = RowSet::empty(segment.row_count());
    for postings in terms {
        insert_postings(&mut matching, postings);
    }
    rows.intersect(&matching);
}
