//! `_msearch`: several searches in one request, each as a header line and a body line.

use std::time::Instant;

use gridscope_service::query::QueryContext;
use gridscope_store::indexes::Index;
use serde_json::{Value, json};

use crate::error::{EsError, Result};
use crate::json::JsonObject;
use crate::search::IGNORED_OPTIONS;
use crate::{indexes, json, search};

const MAX_SEARCHES: usize = 50;
/// Once the responses to one request have more JSON values than this, the remaining searches are refused.
const MAX_RESPONSE_VALUES: usize = 1_000_000;

/// The two lines of one search.
struct SearchLines<'a> {
    header: &'a str,
    body: &'a str,
    /// The header's line number, from 1.
    line_number: usize,
}

/// Runs each search in `text`. `default_indexes` applies to the searches whose header names no index.
///
/// A failed search becomes an error within a successful response, because only then does Grafana show the reason.
pub async fn run(context: &QueryContext, default_indexes: &str, text: &str) -> Result<Value> {
    let started = Instant::now();
    let mut responses = Vec::new();
    let mut value_count = 0;
    for lines in split_searches(text)? {
        let result = if value_count > MAX_RESPONSE_VALUES {
            Err(EsError::invalid(format!(
                "the answers before this one have more than {MAX_RESPONSE_VALUES} values: send it in another request"
            )))
        } else {
            run_one(context, default_indexes, &lines).await
        };
        let response = result.unwrap_or_else(|error| error.to_json());
        value_count += count_values(&response);
        responses.push(response);
    }
    let mut response = json!({ "took": started.elapsed().as_millis() as u64 });
    response["responses"] = responses.into();
    Ok(response)
}

fn split_searches(text: &str) -> Result<Vec<SearchLines<'_>>> {
    let mut lines: Vec<&str> = text.trim_end().lines().collect();
    // A blank first line is an empty header, unless it leaves a line without a partner.
    if lines.len() % 2 == 1 && lines[0].trim().is_empty() {
        lines.remove(0);
    }
    if lines.is_empty() || lines.len() % 2 == 1 || lines.len() > 2 * MAX_SEARCHES {
        return Err(EsError::invalid(format!(
            "_msearch takes 1 to {MAX_SEARCHES} searches, each a line for its header and one for its body"
        )));
    }
    let header_indexes = (0..lines.len()).step_by(2);
    Ok(header_indexes.map(|at| SearchLines { header: lines[at], body: lines[at + 1], line_number: at + 1 }).collect())
}

async fn run_one(context: &QueryContext, default_indexes: &str, lines: &SearchLines<'_>) -> Result<Value> {
    let header = json::parse(lines.header, &format!("line {}", lines.line_number))?;
    let index = index_from_header(header, default_indexes)?;
    let body = json::parse(lines.body, &format!("line {}", lines.line_number + 1))?;
    let mut response = search::run(context, index, body).await?;
    response["status"] = 200.into();
    Ok(response)
}

fn index_from_header(header: Value, default_indexes: &str) -> Result<Index> {
    let mut header = JsonObject::new("the header", header)?;
    let names: Vec<String> = header.take_list("index").iter().map(json::to_text).collect::<Result<_>>()?;
    header.ignore(IGNORED_OPTIONS);
    header.finish()?;
    let names = names.join(",");
    indexes::find_one(if names.is_empty() { default_indexes } else { &names })
}

/// Counts the strings, numbers, booleans and nulls at every depth.
fn count_values(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(members) => members.values().map(count_values).sum(),
        _ => 1,
    }
}
