//! The locations of a job's logs.

use async_graphql::SimpleObject;
use gridscope_schema::facts;

/// The location of one of a job's logs.
#[derive(SimpleObject, Clone)]
pub struct Log {
    /// The kind of log: `stdout`, `stderr`, `events` or `dagman`, or for CRAB `job`, `post-job` or `web`.
    kind: String,
    /// The log's path on the submit host, or the log's URL.
    location: String,
    /// The log's HTTP or HTTPS URL. Null if `location` is not such a URL.
    url: Option<String>,
}

impl From<&facts::Log> for Log {
    fn from(log: &facts::Log) -> Self {
        let is_link = log.location.starts_with("https://") || log.location.starts_with("http://");
        Log { kind: log.kind.clone(), location: log.location.clone(), url: is_link.then(|| log.location.clone()) }
    }
}
