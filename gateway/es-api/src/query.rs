//! Elasticsearch's query language, as far as it only selects documents.

use std::ops::Bound::{Excluded, Included, Unbounded};

use gridscope_store::indexes::Column;
use serde_json::Value;

use crate::calendar::Format;
use crate::condition::{Condition, Reading, Shape};
use crate::lucene::Subject;
use crate::members::{Members, list, text};
use crate::problem::{Problem, Result};
use crate::{calendar, lucene, members, pattern};

const DEEPEST: usize = 8;
const MAX_CLAUSES: usize = 100;
pub const MAX_TERMS: usize = 65_536;

pub fn parse(query: Value, reading: &Reading) -> Result<Condition> {
    Parser { reading, clauses: 0 }.clause(query, 0)
}

struct Parser<'a> {
    reading: &'a Reading,
    clauses: usize,
}

impl Parser<'_> {
    fn clause(&mut self, query: Value, depth: usize) -> Result<Condition> {
        self.clauses += 1;
        if depth > DEEPEST || self.clauses > MAX_CLAUSES {
            return Err(Problem::wrong(format!("a query may have {MAX_CLAUSES} parts, nested {DEEPEST} deep")));
        }
        let (kind, body) = Members::of("query", query)?.only()?;
        let mut body = Members::of(&kind, body)?;
        body.ignore(&["boost", "_name"]);
        let condition = match kind.as_str() {
            "match_all" => Condition::EVERYTHING,
            "match_none" => Condition::NOTHING,
            "bool" => self.boolean(&mut body, depth)?,
            "constant_score" => self.clause(body.need("filter")?, depth + 1)?,
            "exists" => Condition::exists(body.column(self.reading.index)?),
            "query_string" => self.query_string(&mut body)?,
            "term" | "terms" | "match" | "match_phrase" | "range" | "prefix" | "wildcard" | "regexp" => {
                let (name, about) = body.only()?;
                return self.about_column(&kind, members::column(self.reading.index, &name)?, about);
            }
            other => return Err(Problem::unsupported(format!("the query [{other}]"))),
        };
        body.finish().map(|()| condition)
    }

    fn boolean(&mut self, body: &mut Members, depth: usize) -> Result<Condition> {
        let mut parts = |name: &str| {
            list(body.take(name)).into_iter().map(|it| self.clause(it, depth + 1)).collect::<Result<Vec<_>>>()
        };
        let (mut required, mut one_of, forbidden) = (parts("must")?, parts("should")?, parts("must_not")?);
        required.extend(parts("filter")?);
        match body.text("minimum_should_match")?.as_deref() {
            None | Some("0") if !required.is_empty() => one_of.clear(),
            None => {}
            Some("1") if !one_of.is_empty() => {}
            Some(other) => return Err(Problem::unsupported(format!("a [minimum_should_match] of {other} here"))),
        }
        Ok(Condition::of_clauses(required, one_of, forbidden))
    }

    fn query_string(&self, body: &mut Members) -> Result<Condition> {
        body.ignore(&["analyze_wildcard"]);
        let subject = match body.text("default_field")?.filter(|name| name != "*") {
            Some(name) => Subject::Column(members::column(self.reading.index, &name)?),
            None => Subject::AnyColumn,
        };
        let and_by_default = match body.text("default_operator")?.map(|name| name.to_uppercase()).as_deref() {
            None | Some("OR") => false,
            Some("AND") => true,
            Some(other) => return Err(Problem::wrong(format!("[default_operator] is AND or OR, and not {other}"))),
        };
        let reading = Reading { zone: calendar::zone(body.text("time_zone")?)?, ..self.reading.clone() };
        lucene::parse(&text(&body.need("query")?)?, subject, and_by_default, &reading)
    }

    fn about_column(&self, kind: &str, column: &'static Column, about: Value) -> Result<Condition> {
        let value = match (kind, about) {
            ("range", about) => return self.range(column, Members::of(kind, about)?),
            ("terms", Value::Array(values)) if values.len() <= MAX_TERMS => {
                return values
                    .iter()
                    .map(|it| self.reading.equal(column, &text(it)?))
                    .collect::<Result<_>>()
                    .map(Condition::Any);
            }
            ("terms", _) => {
                return Err(Problem::unsupported(format!("a [terms] lookup, or a list of more than {MAX_TERMS}")));
            }
            (_, about @ Value::Object(_)) => {
                let mut about = Members::of(kind, about)?;
                about.ignore(&["boost", "_name"]);
                let value = about.need(if kind.starts_with("match") { "query" } else { "value" })?;
                about.finish().and(text(&value))?
            }
            (_, value) => text(&value)?,
        };
        match kind {
            "prefix" => Condition::text(column, Shape::Prefix(value)),
            "wildcard" => Condition::text(column, Shape::Pattern(pattern::wildcard(&value)?)),
            "regexp" => Condition::text(column, Shape::Pattern(pattern::regular(&value)?)),
            _ => self.reading.equal(column, &value),
        }
    }

    fn range(&self, column: &'static Column, mut about: Members) -> Result<Condition> {
        about.ignore(&["boost", "_name"]);
        let (format, zone) = (Format::named(about.text("format")?)?, calendar::zone(about.text("time_zone")?)?);
        let mut end = |included: &str, excluded: &str| match (about.text(included)?, about.text(excluded)?) {
            (Some(_), Some(_)) => {
                Err(Problem::wrong(format!("a [range] has [{included}] or [{excluded}], and not both")))
            }
            (included, excluded) => Ok(included.map(Included).or(excluded.map(Excluded)).unwrap_or(Unbounded)),
        };
        let (low, high) = (end("gte", "gt")?, end("lte", "lt")?);
        about.finish()?;
        Reading { format, zone, ..self.reading.clone() }.range(column, low, high)
    }
}
