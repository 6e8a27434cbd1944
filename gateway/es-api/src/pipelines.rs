//! The aggregations that compute from other aggregations' answers.

use serde_json::{Value, json};

use crate::formula::Formula;
use crate::members::{Members, list, text};
use crate::problem::{Problem, Result};

/// Their inputs are paths such as `_count`, `ID` or `ID[95.0]` at first, and JSON pointers into a bucket once resolved.
pub struct Pipeline {
    pub inputs: Vec<String>,
    pub kind: Kind,
    zero_for_gaps: bool,
}

pub enum Kind {
    Script(Formula),
    CumulativeSum,
    Derivative,
}

pub const COUNT: &str = "/doc_count";

impl Pipeline {
    /// `None` if `name` is no pipeline's.
    pub fn parse(name: &str, body: &mut Members) -> Result<Option<Pipeline>> {
        let (kind, inputs) = match name {
            "cumulative_sum" => (Kind::CumulativeSum, list(Some(body.need("buckets_path")?))),
            "derivative" => (Kind::Derivative, list(Some(body.need("buckets_path")?))),
            "bucket_script" => {
                let paths = Members::of("buckets_path", body.need("buckets_path")?)?.rest();
                let source = match body.need("script")? {
                    script @ Value::Object(_) => {
                        let mut script = Members::of("script", script)?;
                        let source = script.need("source")?;
                        script.finish().map(|()| source)?
                    }
                    source => source,
                };
                let formula = Formula::parse(&text(&source)?, &Vec::from_iter(paths.keys().map(String::as_str)))?;
                (Kind::Script(formula), paths.into_iter().map(|(_, path)| path).collect())
            }
            _ => return Ok(None),
        };
        if inputs.len() != 1 && !matches!(kind, Kind::Script(_)) {
            return Err(Problem::wrong(format!("[{name}] takes one path")));
        }
        let zero_for_gaps = match body.text("gap_policy")?.as_deref() {
            None | Some("skip") => matches!(kind, Kind::CumulativeSum),
            Some("insert_zeros") => true,
            Some(other) => return Err(Problem::unsupported(format!("the gap policy [{other}]"))),
        };
        Ok(Some(Pipeline { inputs: inputs.iter().map(text).collect::<Result<_>>()?, kind, zero_for_gaps }))
    }

    /// An empty bucket is a gap, whatever its sum says. `None` where an earlier pipeline has given nothing.
    fn input(&self, bucket: &Value, pointer: &str) -> Option<f64> {
        let known = bucket.pointer(pointer)?.as_f64().filter(|_| pointer == COUNT || bucket["doc_count"] != 0);
        Some(known.unwrap_or(if self.zero_for_gaps { 0.0 } else { f64::NAN }))
    }

    /// Adds its answer to each of one aggregation's buckets.
    pub fn apply(&self, name: &str, buckets: &mut [Value]) {
        let (mut sum, mut before) = (0.0, None);
        for bucket in buckets {
            let inputs: Option<Vec<f64>> = self.inputs.iter().map(|pointer| self.input(bucket, pointer)).collect();
            let value = match &self.kind {
                Kind::Script(formula) => {
                    inputs.filter(|all| all.iter().all(|it| !it.is_nan())).map(|all| formula.value(&all))
                }
                Kind::CumulativeSum => {
                    sum += inputs.map_or(0.0, |only| only[0]);
                    Some(sum)
                }
                Kind::Derivative => {
                    let now = inputs.map(|only| only[0]);
                    now.zip(std::mem::replace(&mut before, now)).map(|(now, before)| now - before)
                }
            };
            value.into_iter().for_each(|value| bucket[name] = json!({ "value": value }));
        }
    }
}
