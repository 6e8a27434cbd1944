//! Pipeline aggregations, which compute their results from the results of other aggregations.

use serde_json::{Value, json};

use super::formula::Formula;
use super::paths::DOC_COUNT_POINTER;
use crate::error::{EsError, Result};
use crate::json;
use crate::json::JsonObject;

pub struct Pipeline {
    pub name: String,
    pub operation: Operation,
    /// The inputs as the request gives them, such as `_count`, `NAME` or `NAME[95.0]`. Only a script can have several.
    pub input_paths: Vec<String>,
    /// The JSON pointer into a bucket for each of `input_paths`. Empty until the pipeline is added to its level.
    pub input_pointers: Vec<String>,
    /// Whether a gap in an input counts as zero. Otherwise the gap counts as NaN.
    fills_gaps_with_zero: bool,
}

pub enum Operation {
    BucketScript(Formula),
    CumulativeSum,
    Derivative,
}

impl Pipeline {
    /// Parses an aggregation of the type `kind`. Returns `None` if that type is not a pipeline.
    pub fn parse(name: &str, kind: &str, body: &mut JsonObject) -> Result<Option<Pipeline>> {
        let (operation, paths) = match kind {
            "cumulative_sum" => (Operation::CumulativeSum, take_single_path(kind, body)?),
            "derivative" => (Operation::Derivative, take_single_path(kind, body)?),
            "bucket_script" => {
                let paths = JsonObject::new("buckets_path", body.take_required("buckets_path")?)?.into_members();
                let parameter_names = Vec::from_iter(paths.keys().map(String::as_str));
                let formula = Formula::parse(&take_script(body)?, &parameter_names)?;
                (Operation::BucketScript(formula), paths.into_iter().map(|(_, path)| path).collect())
            }
            _ => return Ok(None),
        };
        let fills_gaps_with_zero = match body.take_text("gap_policy")?.as_deref() {
            None | Some("skip") => matches!(operation, Operation::CumulativeSum),
            Some("insert_zeros") => true,
            Some(other) => return Err(EsError::unsupported(format!("the gap policy [{other}]"))),
        };
        let input_paths = paths.iter().map(json::to_text).collect::<Result<_>>()?;
        Ok(Some(Pipeline {
            name: name.into(),
            operation,
            input_paths,
            input_pointers: Vec::new(),
            fills_gaps_with_zero,
        }))
    }

    /// Adds the pipeline's result to `buckets`, which are all the buckets of one aggregation in one parent bucket.
    pub fn apply(&self, buckets: &mut [Value]) {
        let mut sum = 0.0;
        let mut previous_input = None;
        for bucket in buckets {
            let result = match &self.operation {
                Operation::BucketScript(formula) => self.script_inputs(bucket).map(|inputs| formula.evaluate(&inputs)),
                Operation::CumulativeSum => {
                    sum += self.single_input(bucket).unwrap_or(0.0);
                    Some(sum)
                }
                Operation::Derivative => {
                    let input = self.single_input(bucket);
                    let difference = input.zip(previous_input).map(|(input, previous)| input - previous);
                    previous_input = input;
                    difference
                }
            };
            if let Some(value) = result {
                bucket[&self.name] = json!({ "value": value });
            }
        }
    }

    /// Returns the values of a script's parameters, or `None` if any of them is absent or NaN.
    fn script_inputs(&self, bucket: &Value) -> Option<Vec<f64>> {
        let inputs = self.input_pointers.iter().map(|pointer| self.input(bucket, pointer));
        inputs.map(|input| input.filter(|value| !value.is_nan())).collect()
    }

    fn single_input(&self, bucket: &Value) -> Option<f64> {
        self.input(bucket, self.input_pointers.first()?)
    }

    /// Returns one input from a bucket, or `None` if the input is an earlier pipeline that had no result.
    fn input(&self, bucket: &Value, pointer: &str) -> Option<f64> {
        let value = bucket.pointer(pointer)?.as_f64();
        // In an empty bucket every value but the count is a gap, even a sum of 0.
        let is_gap = bucket["doc_count"] == 0 && pointer != DOC_COUNT_POINTER;
        match value {
            Some(value) if !is_gap => Some(value),
            _ if self.fills_gaps_with_zero => Some(0.0),
            _ => Some(f64::NAN),
        }
    }
}

/// Takes a `buckets_path` that must have exactly one path, and returns that path as a list.
fn take_single_path(kind: &str, body: &mut JsonObject) -> Result<Vec<Value>> {
    let paths = json::into_list(body.take_required("buckets_path")?);
    if paths.len() != 1 {
        return Err(EsError::invalid(format!("[{kind}] takes one path")));
    }
    Ok(paths)
}

/// Takes `script`, which is either the script's text or an object with the text as its `source`.
fn take_script(body: &mut JsonObject) -> Result<String> {
    let script = body.take_required("script")?;
    if !script.is_object() {
        return json::to_text(&script);
    }
    let mut script = JsonObject::new("script", script)?;
    let source = script.take_required("source")?;
    script.finish()?;
    json::to_text(&source)
}
