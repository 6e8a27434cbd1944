//! Works out whether a search of the usage index only adds documents up, and then how finely it divides them.

use gridscope_schema::UnixSeconds;
use gridscope_store::indexes::{Column, ValueSource};

use super::histogram::Histogram;
use super::metrics::Metric;
use super::plan::{BucketKind, Level};
use crate::documents::Resolution;
use crate::query::Condition;

/// What a search reads of the documents.
#[derive(Default)]
struct Uses<'a> {
    key_positions: Vec<usize>,
    histograms: Vec<&'a Histogram>,
    time_conditions: Vec<&'a Condition>,
    summed: Vec<ValueSource>,
}

/// Returns the resolution that gives a search the same figures as the documents themselves do, apart from the numbers of
/// documents. Returns `None` if the search looks at single documents, or seems to be about their number.
pub fn find<'a>(query: &'a Condition, level: &'a Level) -> Option<Resolution<'a>> {
    let mut uses = Uses::default();
    // Grafana fills a dashboard's variable with such a list of values.
    let lists_values = matches!(&level.bucket_aggregations[..], [only] if matches!(only.kind, BucketKind::Terms(_)));
    if !has_metrics(level) && !lists_values {
        return None;
    }
    uses.add_level(level)?;
    uses.add_query(query)?;

    let Uses { key_positions, histograms, time_conditions, .. } = uses;
    let are_alike = move |hour: UnixSeconds, next_hour: UnixSeconds| {
        let is_accepted = |condition: &Condition, at| match condition {
            Condition::Between(_, low, high) => (*low..=*high).contains(&at),
            _ => true,
        };
        histograms.iter().all(|axis| axis.bucket_start_of_stored(hour) == axis.bucket_start_of_stored(next_hour))
            && time_conditions.iter().all(|condition| is_accepted(condition, hour) == is_accepted(condition, next_hour))
    };
    Some(Resolution { key_positions, are_alike: Box::new(are_alike) })
}

/// Whether every innermost bucket has a metric.
fn has_metrics(level: &Level) -> bool {
    match &level.bucket_aggregations[..] {
        [] => !level.metrics.is_empty(),
        aggregations => aggregations.iter().all(|aggregation| has_metrics(&aggregation.sublevel)),
    }
}

fn is_always_true(condition: &Condition) -> bool {
    match condition {
        Condition::All(parts) => parts.iter().all(is_always_true),
        Condition::Any(parts) => parts.iter().any(is_always_true),
        _ => false,
    }
}

impl<'a> Uses<'a> {
    fn add_key(&mut self, column: &Column) -> Option<()> {
        let ValueSource::Key(position) = column.source else { return None };
        self.key_positions.push(position);
        Some(())
    }

    fn add_metric(&mut self, metric: &Metric) -> Option<()> {
        match metric.summed_column() {
            Some(Column { source: source @ ValueSource::Amount(_), .. }) => self.summed.push(*source),
            _ => self.add_key(metric.counted_column()?)?,
        }
        Some(())
    }

    fn add_level(&mut self, level: &'a Level) -> Option<()> {
        level.metrics.iter().try_for_each(|metric| self.add_metric(metric))?;
        if level.pipelines.iter().any(|pipeline| pipeline.input_paths.iter().any(|path| path == "_count")) {
            return None;
        }
        for aggregation in &level.bucket_aggregations {
            match &aggregation.kind {
                BucketKind::Terms(terms) if !terms.depends_on_counts() => self.add_key(terms.column)?,
                BucketKind::Histogram(histogram)
                    if histogram.column.source == ValueSource::IntervalStart && histogram.min_doc_count <= 1 =>
                {
                    self.histograms.push(histogram);
                }
                BucketKind::Filter(condition) => self.add_condition(condition)?,
                BucketKind::Filters(filters) => {
                    filters.iter().try_for_each(|filter| self.add_condition(&filter.condition))?
                }
                BucketKind::Terms(_) | BucketKind::Histogram(_) => return None,
            }
            self.add_level(&aggregation.sublevel)?;
        }
        Some(())
    }

    /// Like [`Uses::add_condition`]. The query may also leave out the documents in which the only summed amount is 0.
    fn add_query(&mut self, query: &'a Condition) -> Option<()> {
        match query {
            Condition::All(parts) => parts.iter().try_for_each(|part| self.add_query(part)),
            Condition::Between(Column { source: source @ ValueSource::Amount(_), .. }, 1, i64::MAX) => {
                self.summed.iter().all(|summed| summed == source).then(|| self.summed.push(*source))
            }
            condition => self.add_condition(condition),
        }
    }

    fn add_condition(&mut self, condition: &'a Condition) -> Option<()> {
        match condition {
            _ if is_always_true(condition) => Some(()),
            Condition::All(parts) | Condition::Any(parts) => parts.iter().try_for_each(|part| self.add_condition(part)),
            Condition::Not(inner) => self.add_condition(inner),
            Condition::Between(Column { source: ValueSource::IntervalStart, .. }, ..) => {
                self.time_conditions.push(condition);
                Some(())
            }
            Condition::Equals(column, _)
            | Condition::Between(column, ..)
            | Condition::HasValue(column)
            | Condition::Text(column, _) => self.add_key(column),
        }
    }
}
