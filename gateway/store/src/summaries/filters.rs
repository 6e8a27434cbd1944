//! Rewrites a query's filter for the summaries.

use std::collections::BTreeSet;

use gridscope_schema::field::Field;

use super::definition::BOUNDED_FIELDS;
use crate::pilots::is_pilot;
use crate::query::Filter;

/// Replaces each condition for which `decide` has a result with that result, and drops what no longer matters.
///
/// If that settles the whole filter, the result equals [`Filter::EVERYTHING`] or [`Filter::NOTHING`].
pub fn simplify(filter: &Filter, decide: &impl Fn(&Filter) -> Option<bool>) -> Filter {
    let simplify_list = |parts: &[Filter], neutral: Filter, deciding: Filter, join: fn(Vec<Filter>) -> Filter| {
        let mut open_parts = Vec::new();
        for part in parts {
            let part = simplify(part, decide);
            if part == deciding {
                return deciding;
            }
            if part != neutral {
                open_parts.push(part);
            }
        }
        join(open_parts)
    };
    match filter {
        Filter::All(parts) => simplify_list(parts, Filter::EVERYTHING, Filter::NOTHING, Filter::All),
        Filter::Any(parts) => simplify_list(parts, Filter::NOTHING, Filter::EVERYTHING, Filter::Any),
        Filter::Not(inner) => match simplify(inner, decide) {
            inner if inner == Filter::EVERYTHING => Filter::NOTHING,
            inner if inner == Filter::NOTHING => Filter::EVERYTHING,
            inner => inner.negated(),
        },
        condition => match decide(condition) {
            Some(true) => Filter::EVERYTHING,
            Some(false) => Filter::NOTHING,
            None => condition.clone(),
        },
    }
}

/// Returns the fields that a filter tests.
pub fn fields_of(filter: &Filter) -> BTreeSet<Field> {
    fn collect(filter: &Filter, fields: &mut BTreeSet<Field>) {
        match filter {
            Filter::All(parts) | Filter::Any(parts) => parts.iter().for_each(|part| collect(part, fields)),
            Filter::Not(inner) => collect(inner, fields),
            condition => fields.extend(condition.field()),
        }
    }
    let mut fields = BTreeSet::new();
    collect(filter, &mut fields);
    fields
}

/// A query's filter, divided between the summaries and the scan.
pub struct SummaryFilter {
    /// Matches the rows that may be taken from summaries.
    pub summarised: Filter,
    /// Matches the rows that are scanned in any case.
    pub always_scanned: Filter,
    /// The fields that a summary must have as keys.
    pub keys: BTreeSet<Field>,
}

impl SummaryFilter {
    pub fn new(filter: &Filter) -> SummaryFilter {
        // No finished attempt is open, and no summary knows in which hours each pilot ran.
        let is_never_summarised = |field| matches!(field, Field::IsOpen | Field::PilotHours);
        let is_false = |condition: &Filter| is_never_summarised(condition.field()?).then_some(false);
        let mut summarised = simplify(filter, &is_false);
        let mut always_scanned = Filter::flag(Field::IsUnfinished);
        // Only pilots have that field, so only pilots are scanned.
        if fields_of(filter).contains(&Field::PilotHours) {
            summarised = summarised.and(is_pilot().negated());
            always_scanned = Filter::Any(vec![always_scanned, is_pilot()]);
        }
        let mut keys = fields_of(&summarised);
        keys.retain(|field| !BOUNDED_FIELDS.contains(field));
        SummaryFilter { summarised, always_scanned, keys }
    }
}
