//! One search, and several in one request.

use std::time::Instant;

use gridscope_service::query::QueryContext;
use gridscope_store::StoreError;
use gridscope_store::indexes::Index;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::calendar::Format;
use crate::condition::{Condition, Reading};
use crate::hits::Hits;
use crate::members::{Members, list, text};
use crate::problem::{Problem, Result};
use crate::routes::{WITHOUT_EFFECT, one_index};
use crate::source::Source;
use crate::{plan, query, tree};

const MAX_SEARCHES: usize = 50;
/// In the answers to one `_msearch`, before its last search.
const MAX_VALUES: usize = 1_000_000;

fn values_in(answer: &Value) -> usize {
    match answer {
        Value::Array(all) => all.iter().map(values_in).sum(),
        Value::Object(all) => all.values().map(values_in).sum(),
        _ => 1,
    }
}

pub async fn search(context: &QueryContext, index: Index, body: Value) -> Result<Value> {
    let began = Instant::now();
    let reading = Reading {
        index,
        now_millis: jiff::Timestamp::now().as_millisecond(),
        format: Format::Usual,
        zone: TimeZone::UTC,
    };
    let mut body = Members::of("the search", body)?;
    let condition = body.take("query").map_or(Ok(Condition::EVERYTHING), |query| query::parse(query, &reading))?;
    let (hits, level) = (Hits::parse(&mut body, &reading)?, plan::parse(&mut body, &reading)?);
    body.ignore(&["track_total_hits", "timeout", "highlight"]);
    body.take("script_fields").map(|scripts| Members::of("script_fields", scripts)?.finish()).transpose()?;
    body.finish()?;
    // Grafana has no way to say that an answer is partial.
    if !context.is_complete() {
        return Err(StoreError::Unavailable("its index is still being built".into()).into());
    }

    let source = Source::open(context, index, &condition).await?;
    let selection = source.narrow(&source.everything, &condition).await?;
    let (total, aggregations) = tree::answer(&source, &selection, &level).await?;
    let hits = hits.answer(&source, &selection).await?;
    let mut answer = json!({
        "took": began.elapsed().as_millis() as u64,
        "timed_out": false,
        "_shards": { "total": 1, "successful": 1, "skipped": 0, "failed": 0 },
        "hits": { "total": { "value": total, "relation": "eq" }, "max_score": null },
    });
    answer["hits"]["hits"] = hits.into();
    if aggregations != json!({}) {
        answer["aggregations"] = aggregations;
    }
    if context.is_simulated() {
        answer["simulated"] = true.into();
    }
    Ok(answer)
}

pub fn parse_json(text: &str, what: &str) -> Result<Value> {
    let text = Some(text.trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
    serde_json::from_str(text).map_err(|error| Problem::wrong(format!("{what} is not JSON: {error}")))
}

/// A bad search is an error within a good answer, as Grafana shows the reason only then.
pub async fn search_many(context: &QueryContext, usual_index: &str, lines: &str) -> Result<Value> {
    let began = Instant::now();
    let mut lines: Vec<&str> = lines.trim_end().lines().collect();
    lines.drain(..usize::from(lines.len() % 2 == 1 && lines[0].trim().is_empty()));
    if lines.is_empty() || lines.len() % 2 == 1 || lines.len() > 2 * MAX_SEARCHES {
        return Err(Problem::wrong(format!(
            "_msearch takes 1 to {MAX_SEARCHES} searches, each a line for its header and one for its body"
        )));
    }
    let (mut responses, mut values) = (Vec::new(), 0);
    for (pair, line) in lines.chunks(2).zip((1..).step_by(2)) {
        let one = async {
            if values > MAX_VALUES {
                return Err(Problem::wrong(format!(
                    "the answers before this one have more than {MAX_VALUES} values: send it in another request"
                )));
            }
            let mut header = Members::of("the header", parse_json(pair[0], &format!("line {line}"))?)?;
            let names = list(header.take("index")).iter().map(text).collect::<Result<Vec<_>>>()?.join(",");
            header.ignore(WITHOUT_EFFECT);
            header.finish()?;
            let index = one_index(if names.is_empty() { usual_index } else { &names })?;
            let mut answer = search(context, index, parse_json(pair[1], &format!("line {}", line + 1))?).await?;
            answer["status"] = 200.into();
            Result::Ok(answer)
        };
        let answer = one.await.unwrap_or_else(|problem| problem.to_json());
        values += values_in(&answer);
        responses.push(answer);
    }
    let mut answer = json!({ "took": began.elapsed().as_millis() as u64 });
    answer["responses"] = responses.into();
    Ok(answer)
}
