//! Checks a request before the search, so that every engine refuses the same requests with the same words.

use gridscope_schema::field::{Field, FieldKind, Scalar};

use crate::error::{Result, StoreError};
use crate::query::{Aggregation, Dimension, Filter, Metric, PageRequest, UsageRequest, Values};

pub fn check_page(request: &PageRequest) -> Result<()> {
    check_filter(&request.filter)?;
    for sort in request.total_sort() {
        check_has_column(sort.field)?;
    }
    if let Some(cursor) = &request.after
        && !cursor_fits_sort(cursor, request)
    {
        return Err(StoreError::Refused("the cursor belongs to another order".into()));
    }
    Ok(())
}

pub fn check_aggregation(request: &Aggregation) -> Result<()> {
    check_filter(&request.filter)?;
    for metric in &request.metrics {
        let field = metric.field();
        check_has_column(field)?;
        require(is_numeric(field) || matches!(metric, Metric::Count(_)), field, "is not a number")?;
    }
    request.group_by.iter().try_for_each(check_dimension)
}

pub fn check_usage(request: &UsageRequest) -> Result<()> {
    check_filter(&request.filter)?;
    request.group_by.iter().copied().try_for_each(check_has_column)
}

pub fn check_filter(filter: &Filter) -> Result<()> {
    let (field, is_supported) = match filter {
        Filter::All(parts) | Filter::Any(parts) => return parts.iter().try_for_each(check_filter),
        Filter::Not(inner) => return check_filter(inner),
        Filter::Tagged(_) => return Err(StoreError::Refused("this cannot be filtered by tag".into())),
        Filter::Exists(field) => (field, field.kind() != FieldKind::Set),
        Filter::Is(field, Scalar::Text(_)) => {
            (field, matches!(field.kind(), FieldKind::Key | FieldKind::Set | FieldKind::Label))
        }
        Filter::Is(field, Scalar::Number(_)) => (field, is_numeric(*field)),
        Filter::StartsWith(field, _) | Filter::Contains(field, _) | Filter::Like(field, _) => {
            (field, field.kind() == FieldKind::Label)
        }
        Filter::Between(field, ..) => (field, field.kind() == FieldKind::Number),
    };
    require(is_supported, *field, "cannot be filtered in that way")
}

fn check_dimension(dimension: &Dimension) -> Result<()> {
    match *dimension {
        Dimension::Terms(field) => check_has_column(field),
        Dimension::Histogram(field, ..=0) => Err(refusal(field, "needs a positive width for a histogram")),
        Dimension::Histogram(field, _) | Dimension::Steps(field, _) => {
            require(field.kind() == FieldKind::Number, field, "is not a number")
        }
    }
}

/// Fails if a field has no column, which sorting, grouping and metrics need. Keys and sets have no column.
fn check_has_column(field: Field) -> Result<()> {
    require(!matches!(field.kind(), FieldKind::Key | FieldKind::Set), field, "can only be filtered by")
}

/// Whether a cursor has one value for each field of the request's sort, and each value has its field's type.
fn cursor_fits_sort(cursor: &Values, request: &PageRequest) -> bool {
    if cursor.len() != request.total_sort().count() {
        return false;
    }
    cursor.iter().zip(request.total_sort()).all(|(value, sort)| match value {
        Some(value) => value.number().is_some() == is_numeric(sort.field),
        None => true,
    })
}

fn is_numeric(field: Field) -> bool {
    matches!(field.kind(), FieldKind::Number | FieldKind::Flag)
}

fn require(condition: bool, field: Field, problem: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(refusal(field, problem)) }
}

fn refusal(field: Field, problem: &str) -> StoreError {
    StoreError::Refused(format!("{} {problem}", field.name()))
}
