//! The questions that every engine refuses alike, before it searches.

use gridscope_schema::field::{Field, Kind, Scalar};

use crate::query::{Aggregation, Dimension, Filter, Metric, PageRequest, UsageRequest};
use crate::{Result, StoreError};

fn require(holds: bool, field: Field, problem: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| StoreError::Refused(format!("{} {problem}", field.name())))
}

fn is_numeric(field: Field) -> bool {
    matches!(field.kind(), Kind::Number | Kind::Flag)
}

fn check_column(field: Field) -> Result<()> {
    require(!matches!(field.kind(), Kind::Key | Kind::Set), field, "can only be filtered by")
}

fn check_filter(filter: &Filter) -> Result<()> {
    let (field, is_possible) = match filter {
        Filter::All(parts) | Filter::Any(parts) => return parts.iter().try_for_each(check_filter),
        Filter::Not(inner) => return check_filter(inner),
        Filter::Known(field) => (field, field.kind() != Kind::Set),
        Filter::Tagged(_) => return Err(StoreError::Refused("this cannot be filtered by tag".into())),
        Filter::Is(field, Scalar::Text(_)) => (field, matches!(field.kind(), Kind::Key | Kind::Set | Kind::Label)),
        Filter::Is(field, Scalar::Number(_)) => (field, is_numeric(*field)),
        Filter::StartsWith(field, _) | Filter::Contains(field, _) => (field, field.kind() == Kind::Label),
        Filter::Between(field, ..) => (field, field.kind() == Kind::Number),
    };
    require(is_possible, *field, "cannot be filtered in that way")
}

pub fn check_page(request: &PageRequest) -> Result<()> {
    check_filter(&request.filter)?;
    request.total_sort().try_for_each(|sort| check_column(sort.field))?;
    let fits = request.after.as_ref().is_none_or(|after| {
        let mut parts = after.iter().zip(request.total_sort());
        after.len() == request.total_sort().count()
            && parts
                .all(|(value, sort)| value.as_ref().is_none_or(|it| it.number().is_some() == is_numeric(sort.field)))
    });
    fits.then_some(()).ok_or_else(|| StoreError::Refused("the cursor belongs to another order".into()))
}

pub fn check_aggregation(request: &Aggregation) -> Result<()> {
    check_filter(&request.filter)?;
    for metric in &request.metrics {
        check_column(metric.field())?;
        require(is_numeric(metric.field()) || matches!(metric, Metric::Count(_)), metric.field(), "is not a number")?;
    }
    request.group_by.iter().try_for_each(|dimension| match *dimension {
        Dimension::Terms(field) => check_column(field),
        Dimension::Histogram(field, ..=0) => require(false, field, "needs a positive width for a histogram"),
        Dimension::Histogram(field, _) | Dimension::Steps(field, _) => {
            require(field.kind() == Kind::Number, field, "is not a number")
        }
    })
}

pub fn check_usage(request: &UsageRequest) -> Result<()> {
    check_filter(&request.filter)?;
    request.group_by.iter().copied().try_for_each(check_column)
}
