//! Parses Elasticsearch's JSON query language. Queries only select documents, and never score them.

use std::ops::Bound;

use gridscope_store::indexes::Column;
use serde_json::Value;

use super::condition::{Condition, TextMatcher};
use super::context::ParseContext;
use super::lucene;
use super::lucene::{Operator, Target};
use crate::dates::DateFormat;
use crate::error::{EsError, Result};
use crate::json::JsonObject;
use crate::{dates, json, pattern};

const MAX_DEPTH: usize = 8;
const MAX_CLAUSES: usize = 100;
/// The maximum number of values that a `terms` query can list, or that a pattern can match.
pub const MAX_TERMS: usize = 65_536;
/// The options of any query that do not affect which documents match.
const IGNORED_OPTIONS: &[&str] = &["boost", "_name"];

pub fn parse(query: Value, context: &ParseContext) -> Result<Condition> {
    Parser { context, clause_count: 0 }.clause(query, 0)
}

struct Parser<'a> {
    context: &'a ParseContext,
    clause_count: usize,
}

impl Parser<'_> {
    fn clause(&mut self, query: Value, depth: usize) -> Result<Condition> {
        self.clause_count += 1;
        if depth > MAX_DEPTH || self.clause_count > MAX_CLAUSES {
            return Err(EsError::invalid(format!("a query may have {MAX_CLAUSES} parts, nested {MAX_DEPTH} deep")));
        }
        let (kind, body) = JsonObject::new("query", query)?.into_only_member()?;
        let mut body = JsonObject::new(&kind, body)?;
        body.ignore(IGNORED_OPTIONS);
        let condition = match kind.as_str() {
            "match_all" => Condition::EVERYTHING,
            "match_none" => Condition::NOTHING,
            "bool" => self.boolean(&mut body, depth)?,
            "constant_score" => self.clause(body.take_required("filter")?, depth + 1)?,
            "exists" => Condition::exists(self.context.column(&body.take_field_name()?)?),
            "query_string" => self.query_string(&mut body)?,
            "term" | "terms" | "match" | "match_phrase" | "range" | "prefix" | "wildcard" | "regexp" => {
                let (column_name, argument) = body.into_only_member()?;
                return self.column_query(&kind, self.context.column(&column_name)?, argument);
            }
            other => return Err(EsError::unsupported(format!("the query [{other}]"))),
        };
        body.finish()?;
        Ok(condition)
    }

    fn clauses(&mut self, queries: Vec<Value>, depth: usize) -> Result<Vec<Condition>> {
        queries.into_iter().map(|query| self.clause(query, depth)).collect()
    }

    fn boolean(&mut self, body: &mut JsonObject, depth: usize) -> Result<Condition> {
        let mut must = self.clauses(body.take_list("must"), depth + 1)?;
        let mut should = self.clauses(body.take_list("should"), depth + 1)?;
        let must_not = self.clauses(body.take_list("must_not"), depth + 1)?;
        must.extend(self.clauses(body.take_list("filter"), depth + 1)?);
        match body.take_text("minimum_should_match")?.as_deref() {
            // Beside a required clause, `should` by default affects only the score.
            None | Some("0") if !must.is_empty() => should.clear(),
            None => {}
            Some("1") if !should.is_empty() => {}
            Some(other) => return Err(EsError::unsupported(format!("a [minimum_should_match] of {other} here"))),
        }
        Ok(Condition::boolean(must, should, must_not))
    }

    fn query_string(&self, body: &mut JsonObject) -> Result<Condition> {
        body.ignore(&["analyze_wildcard"]);
        let default_target = match body.take_text("default_field")?.as_deref() {
            None | Some("*") => Target::AnyColumn,
            Some(name) => Target::Column(self.context.column(name)?),
        };
        let operator_name = body.take_text("default_operator")?.map(|name| name.to_uppercase());
        let default_operator = match operator_name.as_deref() {
            None | Some("OR") => Operator::Or,
            Some("AND") => Operator::And,
            Some(other) => return Err(EsError::invalid(format!("[default_operator] is AND or OR, and not {other}"))),
        };
        let zone = dates::parse_time_zone(body.take_text("time_zone")?)?;
        let context = ParseContext { zone, ..self.context.clone() };
        lucene::parse(&body.take_required_text("query")?, default_target, default_operator, &context)
    }

    /// Parses a query of the form `{ KIND: { COLUMN: ARGUMENT } }`.
    fn column_query(&self, kind: &str, column: &'static Column, argument: Value) -> Result<Condition> {
        match kind {
            "range" => return self.range(column, JsonObject::new(kind, argument)?),
            "terms" => return self.terms(column, &argument),
            _ => {}
        }
        let value = single_value(kind, argument)?;
        match kind {
            "prefix" => Condition::text(column, TextMatcher::Prefix(value)),
            "wildcard" => Condition::text(column, TextMatcher::Pattern(pattern::from_wildcard(&value)?)),
            "regexp" => Condition::text(column, TextMatcher::Pattern(pattern::from_regexp(&value)?)),
            _ => self.context.equals(column, &value),
        }
    }

    fn terms(&self, column: &'static Column, argument: &Value) -> Result<Condition> {
        let Some(values) = argument.as_array().filter(|values| values.len() <= MAX_TERMS) else {
            return Err(EsError::unsupported(format!("a [terms] lookup, or a list of more than {MAX_TERMS}")));
        };
        let conditions = values.iter().map(|value| self.context.equals(column, &json::to_text(value)?));
        Ok(Condition::Any(conditions.collect::<Result<_>>()?))
    }

    fn range(&self, column: &'static Column, mut options: JsonObject) -> Result<Condition> {
        options.ignore(IGNORED_OPTIONS);
        let date_format = DateFormat::from_name(options.take_text("format")?)?;
        let zone = dates::parse_time_zone(options.take_text("time_zone")?)?;
        let low = take_bound(&mut options, "gte", "gt")?;
        let high = take_bound(&mut options, "lte", "lt")?;
        options.finish()?;
        ParseContext { date_format, zone, ..self.context.clone() }.range(column, low, high)
    }
}

/// Returns the value of a query such as `term`. The argument is either the value, or an object that holds the value.
fn single_value(kind: &str, argument: Value) -> Result<String> {
    if !argument.is_object() {
        return json::to_text(&argument);
    }
    let mut options = JsonObject::new(kind, argument)?;
    options.ignore(IGNORED_OPTIONS);
    let value = options.take_required(if kind.starts_with("match") { "query" } else { "value" })?;
    options.finish()?;
    json::to_text(&value)
}

/// Takes one end of a `range` query, which has one option name for an included end and another for an excluded end.
fn take_bound(options: &mut JsonObject, included: &str, excluded: &str) -> Result<Bound<String>> {
    match (options.take_text(included)?, options.take_text(excluded)?) {
        (Some(_), Some(_)) => {
            Err(EsError::invalid(format!("a [range] has [{included}] or [{excluded}], and not both")))
        }
        (Some(value), None) => Ok(Bound::Included(value)),
        (None, Some(value)) => Ok(Bound::Excluded(value)),
        (None, None) => Ok(Bound::Unbounded),
    }
}
