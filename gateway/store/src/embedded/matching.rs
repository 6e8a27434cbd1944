//! Finds the rows of a segment that match a filter. Each part only looks at what the narrower parts have left.
//!
//! tantivy's own range query reads on through a column until its next match, so one task's rows would cost as much as all.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};

use foldhash::HashSet;
use gridscope_schema::field::{Field, Kind, Scalar};
use tantivy::postings::SegmentPostings;
use tantivy::query::{EnableScoring, Query, RangeQuery};
use tantivy::schema::IndexRecordOption::Basic;
use tantivy::{DocSet, SegmentReader, TERMINATED, Term};

use super::columns::{Column, Segment};
use super::index;
use super::rows::Rows;
use crate::Result;
use crate::query::Filter;

/// Looking up one term takes about as long as reading so many in their order.
const TERMS_A_LOOK_UP: usize = 100;
/// Likewise for finding one row in a term's postings.
const ROWS_A_SEEK: usize = 8;
/// A term is common if one in so many rows has it.
const COMMON: usize = 8;
/// The postings of more terms are read at once and not kept open, as each takes kilobytes.
const FEW_TERMS: usize = 16;

/// A filter within one segment.
enum Plan {
    All(Vec<Plan>),
    Any(Vec<Plan>),
    Not(Box<Plan>),
    /// The rows of any of these terms.
    Terms(Vec<SegmentPostings>),
    /// A term that many rows have, with its place in its column, which is quicker to read than its postings.
    Common {
        column: Box<Column>,
        place: i64,
        rows: u64,
    },
    Listed(Rows),
    Within(Box<Column>, i64, i64),
}

const EVERYTHING: Plan = Plan::All(Vec::new());
const NOTHING: Plan = Plan::Terms(Vec::new());

fn term(reader: &SegmentReader, term: &Term) -> Result<Plan> {
    Ok(match reader.inverted_index(term.field())?.read_postings(term, Basic)? {
        Some(postings) if postings.doc_freq() == reader.max_doc() => EVERYTHING,
        found => Plan::Terms(found.into_iter().collect()),
    })
}

fn text(segment: Segment, field: Field, text: &str) -> Result<Plan> {
    let plan = term(segment.reader, &index::text_term(field, text))?;
    let rows = if let Plan::Terms(terms) = &plan { rows_in(terms) } else { 0 };
    if rows * COMMON < segment.reader.max_doc() as usize {
        return Ok(plan);
    }
    let column = segment.packed_column(field)?;
    Ok(match column.texts().map(|texts| texts.dictionary().term_ord(text)).transpose()?.flatten() {
        Some(place) => Plan::Common { column: column.into(), place: place as i64, rows: rows as u64 },
        None => plan,
    })
}

fn any_text(segment: Segment, field: Field, texts: &[&str]) -> Result<Vec<Plan>> {
    let inverted = segment.reader.inverted_index(index::id(field))?;
    if texts.len() <= FEW_TERMS {
        return texts.iter().map(|one| text(segment, field, one)).collect();
    }
    let mut rows = Rows::none(segment.reader.max_doc());
    if texts.len() * TERMS_A_LOOK_UP < inverted.terms().num_terms() {
        for text in texts {
            inverted
                .read_postings(&index::text_term(field, text), Basic)?
                .into_iter()
                .for_each(|it| insert(&mut rows, it));
        }
    } else {
        let wanted = HashSet::from_iter(texts.iter().map(|text| text.as_bytes()));
        let mut all = inverted.terms().stream()?;
        while let Some((text, place)) = all.next() {
            if wanted.contains(text) {
                insert(&mut rows, inverted.read_postings_from_terminfo(place, Basic)?);
            }
        }
    }
    Ok(Vec::from_iter((!rows.is_empty()).then_some(Plan::Listed(rows))))
}

fn containing(segment: Segment, field: Field, part: &str) -> Result<Plan> {
    let inverted = segment.reader.inverted_index(index::id(field))?;
    let mut rows = Rows::none(segment.reader.max_doc());
    let mut all = inverted.terms().stream()?;
    while let Some((text, place)) = all.next() {
        if String::from_utf8_lossy(text).to_lowercase().contains(part) {
            segment.limits.check_wanted()?;
            insert(&mut rows, inverted.read_postings_from_terminfo(place, Basic)?);
        }
    }
    Ok(Plan::Listed(rows))
}

fn insert(rows: &mut Rows, mut postings: SegmentPostings) {
    let mut row = postings.doc();
    while row != TERMINATED {
        rows.insert(row);
        row = postings.advance();
    }
}

fn within(segment: Segment, field: Field, low: i64, high: i64) -> Result<Plan> {
    let column = segment.packed_column(field)?;
    Ok(match column.bounds() {
        Some((least, most, true)) if low <= least && most <= high => EVERYTHING,
        Some((least, most, _)) if low <= most && least <= high && low <= high => Plan::Within(column.into(), low, high),
        _ => NOTHING,
    })
}

fn rows_in(terms: &[SegmentPostings]) -> usize {
    terms.iter().map(|postings| postings.doc_freq() as usize).sum()
}

fn retain_in_any(rows: &mut Rows, reader: &SegmentReader, mut terms: Vec<SegmentPostings>) {
    if rows.count() * terms.len() * ROWS_A_SEEK < rows_in(&terms) {
        return rows
            .retain(|row| terms.iter_mut().any(|it| it.doc() == row || (it.doc() < row && it.seek(row) == row)));
    }
    let mut found = Rows::none(reader.max_doc());
    terms.into_iter().for_each(|postings| insert(&mut found, postings));
    rows.intersect(&found);
}

impl Plan {
    /// The filter has passed [`crate::rules`].
    fn of(segment: Segment, filter: &Filter) -> Result<Plan> {
        let reader = segment.reader;
        match filter {
            Filter::All(parts) => {
                let mut plans = Vec::new();
                for part in parts {
                    match Plan::of(segment, part)? {
                        Plan::All(inner) => plans.extend(inner),
                        plan if plan.most() == 0 => return Ok(NOTHING),
                        plan => plans.push(plan),
                    }
                }
                plans.sort_by_cached_key(Plan::most);
                Ok(Plan::All(plans))
            }
            Filter::Any(parts) => Plan::of_any(segment, parts),
            Filter::Not(inner) => Ok(match Plan::of(segment, inner)? {
                Plan::All(inner) if inner.is_empty() => NOTHING,
                plan if plan.most() == 0 => EVERYTHING,
                plan => Plan::Not(plan.into()),
            }),
            Filter::Is(field, Scalar::Text(value)) => text(segment, *field, value),
            Filter::Is(field, Scalar::Number(value)) if field.kind() == Kind::Flag => {
                term(reader, &index::flag_term(*field, *value))
            }
            Filter::Is(field, Scalar::Number(value)) => within(segment, *field, *value, *value),
            Filter::Between(field, low, high) => within(segment, *field, *low, *high),
            Filter::Known(field) if field.kind() == Kind::Key => Ok(EVERYTHING),
            Filter::Known(field) => within(segment, *field, i64::MIN, i64::MAX),
            Filter::StartsWith(field, prefix) => {
                let [from, beyond] = [prefix, &format!("{prefix}{}", char::MAX)].map(|it| index::text_term(*field, it));
                let query = RangeQuery::new(Included(from), Excluded(beyond));
                let weight = query.weight(EnableScoring::disabled_from_schema(reader.schema()))?;
                let mut rows = Rows::none(reader.max_doc());
                weight.for_each_no_score(reader, &mut |block| block.iter().for_each(|row| rows.insert(*row)))?;
                Ok(Plan::Listed(rows))
            }
            Filter::Contains(field, part) => containing(segment, *field, part),
            Filter::Tagged(_) => Ok(NOTHING),
        }
    }

    fn of_any(segment: Segment, parts: &[Filter]) -> Result<Plan> {
        let (mut texts, mut found) = (BTreeMap::<Field, Vec<&str>>::new(), Vec::new());
        for part in parts {
            match part {
                Filter::Is(field, Scalar::Text(text)) => texts.entry(*field).or_default().push(text),
                _ => found.push(Plan::of(segment, part)?),
            }
        }
        for (field, texts) in texts {
            found.extend(any_text(segment, field, &texts)?);
        }
        let (mut terms, mut plans) = (Vec::new(), Vec::new());
        for plan in found {
            match plan {
                Plan::All(inner) if inner.is_empty() => return Ok(EVERYTHING),
                Plan::Terms(more) => terms.extend(more),
                plan => plans.push(plan),
            }
        }
        if plans.is_empty() {
            return Ok(Plan::Terms(terms));
        }
        plans.extend((!terms.is_empty()).then_some(Plan::Terms(terms)));
        Ok(Plan::Any(plans))
    }

    /// How many rows it can match, as far as that is known without reading a column.
    fn most(&self) -> u64 {
        const UNKNOWN: u64 = u32::MAX as u64;
        match self {
            Plan::All(parts) => parts.first().map_or(UNKNOWN, Plan::most),
            Plan::Any(parts) => parts.iter().map(Plan::most).sum(),
            Plan::Terms(terms) => rows_in(terms) as u64,
            Plan::Common { rows, .. } => *rows,
            Plan::Listed(rows) => rows.count() as u64,
            Plan::Not(_) | Plan::Within(..) => UNKNOWN,
        }
    }

    /// Leaves those of `rows` that match.
    fn narrow(self, segment: Segment, rows: &mut Rows) {
        let take_out = |rest: &mut Rows, plan: Plan| {
            let mut matching = rest.clone();
            plan.narrow(segment, &mut matching);
            rest.remove(&matching);
        };
        match self {
            _ if rows.is_empty() => {}
            Plan::All(parts) => parts.into_iter().for_each(|part| part.narrow(segment, rows)),
            Plan::Any(parts) => {
                let mut rest = rows.clone();
                parts.into_iter().for_each(|part| take_out(&mut rest, part));
                rows.remove(&rest);
            }
            Plan::Not(inner) => take_out(rows, *inner),
            Plan::Terms(terms) => retain_in_any(rows, segment.reader, terms),
            Plan::Common { column, place, .. } => Plan::Within(column, place, place).narrow(segment, rows),
            Plan::Listed(listed) => rows.intersect(&listed),
            Plan::Within(column, low, high) => segment.prepare(*column, rows.count()).retain_within(rows, low, high),
        }
    }
}

/// Without the deleted ones. `None` if no row matches.
pub fn rows(segment: Segment, filter: &Filter) -> Result<Option<Rows>> {
    segment.limits.check_wanted()?;
    let plan = Plan::of(segment, filter)?;
    if plan.most() == 0 {
        return Ok(None);
    }
    let mut rows = Rows::all(segment.reader.max_doc());
    plan.narrow(segment, &mut rows);
    segment.reader.alive_bitset().into_iter().for_each(|alive| rows.retain(|row| alive.is_alive(row)));
    Ok(Some(rows).filter(|rows| !rows.is_empty()))
}
