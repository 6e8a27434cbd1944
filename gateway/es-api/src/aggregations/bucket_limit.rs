//! The limit on the number of buckets in a response.

use http::StatusCode;

use crate::error::{EsError, Result};

/// The maximum number of buckets in a response, which is the same as Elasticsearch's default.
pub const MAX_BUCKETS: usize = 65_535;

pub fn check(bucket_count: usize) -> Result<()> {
    if bucket_count <= MAX_BUCKETS {
        return Ok(());
    }
    let reason = format!(
        "the answer would have more than {MAX_BUCKETS} buckets: take a shorter range, a longer interval or fewer terms"
    );
    Err(EsError::new(StatusCode::BAD_REQUEST, "too_many_buckets_exception", reason))
}
