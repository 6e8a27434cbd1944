//! Bucket paths, by which a pipeline or the order of `terms` refers to a value in the same bucket.
//!
//! A path is `_count`, an aggregation's name, or a name with one of its values, as in `NAME.avg` or `NAME[95.0]`.

use crate::error::EsError;

/// The JSON pointer to a bucket's number of documents.
pub const DOC_COUNT_POINTER: &str = "/doc_count";

/// The location of a value in a bucket's JSON.
pub struct BucketValue {
    /// A JSON pointer into the bucket.
    pub pointer: String,
    /// The number by which a bucket is sorted if its value is null. NaN comes last in either direction.
    pub null_sorts_as: f64,
}

impl BucketValue {
    pub fn doc_count() -> BucketValue {
        BucketValue { pointer: DOC_COUNT_POINTER.into(), null_sorts_as: 0.0 }
    }
}

/// Splits a path into the name of an aggregation and, if present, the name of one of that aggregation's values.
pub fn split(path: &str) -> (&str, Option<&str>) {
    let parts = match path.strip_suffix(']') {
        Some(without_bracket) => without_bracket.split_once('['),
        None => path.split_once('.'),
    };
    match parts {
        Some((aggregation_name, value_name)) => (aggregation_name, Some(value_name)),
        None => (path, None),
    }
}

/// Returns the JSON pointer into a bucket for `value_pointer`, which points into the named aggregation's result.
pub fn pointer(aggregation_name: &str, value_pointer: &str) -> String {
    let escaped_name = aggregation_name.replace('~', "~0").replace('/', "~1");
    format!("/{escaped_name}{value_pointer}")
}

pub fn unknown_path(path: &str) -> EsError {
    EsError::unsupported(format!("the path [{path}]: it must name a figure of the same bucket"))
}
