//! When our answer to a search agrees with OpenSearch's.
//!
//! Counts and keys are equal. Other figures are equal to nine digits. OpenSearch estimates two kinds: a distinct count
//! may be 2 % off, and a percentile 2 points and one value.

use serde_json::{Value, json};

type Verdict = Result<(), String>;

fn count_of(name: &str) -> String {
    format!("count of {name}")
}

/// The same search, asking also for what the tolerances need, and for exact lists of terms.
pub fn for_oracle(search: &Value, compression: u32) -> Value {
    let mut search = with_more(search, compression);
    search["track_total_hits"] = true.into();
    search
}

fn with_more(level: &Value, compression: u32) -> Value {
    let mut result = level.clone();
    for (name, aggregation) in level["aggs"].as_object().into_iter().flatten() {
        let mut aggregation = with_more(aggregation, compression);
        if let Some(percentiles) = aggregation.get_mut("percentiles") {
            percentiles["percents"] = (0..=100).collect();
            percentiles["tdigest"] = json!({ "compression": compression });
            result["aggs"][count_of(name)] = json!({ "value_count": { "field": percentiles["field"] } });
        }
        aggregation.get_mut("terms").into_iter().for_each(|terms| terms["shard_size"] = 60_000.into());
        result["aggs"][name] = aggregation;
    }
    result
}

/// Whether it has a document, or a bucket that has one.
pub fn shows_something(answer: &Value) -> bool {
    fn has_bucket(value: &Value) -> bool {
        let inner: Vec<&Value> = match value {
            Value::Array(items) => items.iter().collect(),
            Value::Object(members) => members.values().collect(),
            _ => return false,
        };
        let mut lists = inner.iter().filter(|it| it.get("buckets").is_some()).peekable();
        match value["doc_count"].as_u64() {
            Some(count) if lists.peek().is_none() => count > 0,
            _ => inner.into_iter().any(has_bucket),
        }
    }
    let has_figures = answer.get("aggregations").is_none_or(|all| !all.to_string().contains("\"buckets\""));
    answer["hits"]["total"]["value"].as_u64() > Some(0) && (has_figures || has_bucket(&answer["aggregations"]))
}

fn is_near(ours: &Value, theirs: &Value, share: f64) -> bool {
    match (ours.as_f64(), theirs.as_f64()) {
        (Some(a), Some(b)) => (a - b).abs() <= share * a.abs().max(b.abs()).max(1e-3),
        _ => ours == theirs,
    }
}

fn require(holds: bool, what: &str, ours: &Value, theirs: &Value) -> Verdict {
    holds
        .then_some(())
        .ok_or_else(|| format!("{what} is {:.400}, and not {:.400}", ours.to_string(), theirs.to_string()))
}

fn same(what: &str, ours: &Value, theirs: &Value) -> Verdict {
    require(is_near(ours, theirs, 1e-13), what, ours, theirs)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn compare(search: &Value, ours: &Value, theirs: &Value) -> Verdict {
    let errors = [ours, theirs].map(|answer| &answer["error"]["root_cause"][0]);
    require(ours["hits"].is_object() && theirs["hits"].is_object(), "the error", errors[0], errors[1])?;
    same("the number of failed shards", &json!(0), &theirs["_shards"]["failed"])?;
    same("the total", &ours["hits"]["total"], &theirs["hits"]["total"])?;
    hits(search, &ours["hits"], &theirs["hits"])?;
    level(search, &ours["aggregations"], &theirs["aggregations"])
}

/// `_doc` is each server's own order, so of the documents that tie at the end of a page, either may show any.
fn hits(search: &Value, ours: &Value, theirs: &Value) -> Verdict {
    let is_whole = ours["total"]["value"] == items(&ours["hits"]).len();
    let (ours, theirs) = (items(&ours["hits"]), items(&theirs["hits"]));
    same("the number of hits", &ours.len().into(), &theirs.len().into())?;
    let has_doc = search["sort"].to_string().contains("\"_doc\"");
    let rank = |hit: &Value| Value::from(&items(&hit["sort"])[..items(&hit["sort"]).len() - usize::from(has_doc)]);
    for (hit, other) in ours.iter().zip(theirs) {
        same("a hit's rank", &rank(hit), &rank(other))?;
        if is_whole || ours.last().map(rank) != Some(rank(hit)) {
            let twin = theirs.iter().find(|other| other["_id"] == hit["_id"]).unwrap_or(&Value::Null);
            ["_source", "fields"].iter().try_for_each(|part| same(part, &hit[part], &twin[part]))?;
        }
    }
    Ok(())
}

fn level(asked: &Value, ours: &Value, theirs: &Value) -> Verdict {
    for (name, aggregation) in asked["aggs"].as_object().into_iter().flatten() {
        let values = theirs[count_of(name)]["value"].as_u64().unwrap_or(0);
        one(aggregation, &ours[name], &theirs[name], values).map_err(|problem| format!("{name} > {problem}"))?;
    }
    Ok(())
}

fn one(asked: &Value, ours: &Value, theirs: &Value, values: u64) -> Verdict {
    let kind = asked.as_object().unwrap().keys().find(|kind| *kind != "aggs").unwrap().as_str();
    match kind {
        "terms" => terms(asked, ours, theirs),
        "histogram" | "date_histogram" => buckets(asked, items(&ours["buckets"]), items(&theirs["buckets"])),
        "filters" => asked[kind]["filters"]
            .as_object()
            .unwrap()
            .keys()
            .try_for_each(|label| bucket(asked, &ours["buckets"][label], &theirs["buckets"][label])),
        "filter" => bucket(asked, ours, theirs),
        "percentiles" => items(&asked[kind]["percents"]).iter().try_for_each(|percent| {
            percentile(percent.as_str().unwrap().parse().unwrap(), &ours["values"], &theirs["values"], values)
        }),
        "cardinality" => require(is_near(&ours["value"], &theirs["value"], 0.02), kind, ours, theirs),
        _ => {
            // The difference of two sums is less exact than they are.
            let is_rounding = |a: &Value| kind == "derivative" && a.as_f64().is_some_and(|it| it.abs() < 1e-3);
            let is_alike = |part: &&str| {
                is_near(&ours[part], &theirs[part], 1e-9) || [&ours[part], &theirs[part]].into_iter().all(is_rounding)
            };
            require(["value", "count", "min", "max", "avg", "sum"].iter().all(is_alike), kind, ours, theirs)
        }
    }
}

fn percentile(percent: u64, ours: &Value, theirs: &Value, values: u64) -> Verdict {
    let at = |all: &Value, percent: u64| all[format!("{}.0", percent.min(100))].clone();
    let points = 2 + 100_u64.div_ceil(values.max(1));
    let (found, ends) =
        (at(ours, percent), [percent.saturating_sub(points), percent + points].map(|it| at(theirs, it)));
    let is_within = ends[0].as_f64() <= found.as_f64() && found.as_f64() <= ends[1].as_f64();
    let holds = is_within || ends.iter().any(|end| is_near(&found, end, 1e-9));
    require(holds, &format!("percentile {percent} of {values} values"), &found, &json!(ends))
}

fn bucket(asked: &Value, ours: &Value, theirs: &Value) -> Verdict {
    let within = |problem| format!("{} > {problem}", ours["key"]);
    ["key", "key_as_string", "doc_count"].iter().try_for_each(|it| same(it, &ours[it], &theirs[it])).map_err(within)?;
    level(asked, ours, theirs).map_err(within)
}

fn buckets(asked: &Value, ours: &[Value], theirs: &[Value]) -> Verdict {
    ours.iter().zip(theirs).try_for_each(|(ours, theirs)| bucket(asked, ours, theirs))?;
    same("the number of buckets", &ours.len().into(), &theirs.len().into())
}

/// Terms whose figures are equal but for rounding may come in either order.
fn terms(asked: &Value, ours: &Value, theirs: &Value) -> Verdict {
    let (own, other) = (items(&ours["buckets"]), items(&theirs["buckets"]));
    let order = asked["terms"]["order"].as_object().and_then(|order| order.keys().next());
    let Some(figure) = order.filter(|name| !name.starts_with('_')) else {
        buckets(asked, own, other)?;
        return same("the other documents", &ours["sum_other_doc_count"], &theirs["sum_other_doc_count"]);
    };
    same("the number of buckets", &own.len().into(), &other.len().into())?;
    for (ours, theirs) in own.iter().zip(other) {
        let [a, b] = [ours, theirs].map(|bucket| &bucket[figure]["value"]);
        require(is_near(a, b, 1e-9), "the figure at a rank", ours, theirs)?;
        match other.iter().find(|theirs| is_near(&theirs["key"], &ours["key"], 1e-13)) {
            Some(twin) => bucket(asked, ours, twin)?,
            None => require(is_near(a, &other[other.len() - 1][figure]["value"], 1e-9), "a term", ours, theirs)?,
        }
    }
    Ok(())
}
