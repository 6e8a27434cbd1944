//! A Lucene query string, after one byte that chooses the index and the default operator.

#![no_main]
#![allow(dead_code)]

// `problem` needs only the store's error, for which `StoreError` below stands in.
extern crate self as gridscope_store;

#[path = "../../../gateway/server/src/search_api/calendar.rs"]
mod calendar;
#[path = "../../../gateway/server/src/search_api/condition.rs"]
mod condition;
#[path = "../../../gateway/server/src/search_api/lucene.rs"]
mod lucene;
#[path = "../../../gateway/server/src/search_api/members.rs"]
mod members;
#[path = "../../../gateway/server/src/search_api/pattern.rs"]
mod pattern;
#[path = "../../../gateway/server/src/search_api/problem.rs"]
mod problem;

use gridscope_fuzz::NOW;
use gridscope_schema::field::Scalar;
use gridscope_store::indexes::{Index, Place, Record, TIME};
use jiff::tz::TimeZone;
use libfuzzer_sys::fuzz_target;
use strum::VariantArray;

use self::calendar::Format;
use self::condition::Reading;
use self::lucene::Subject;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Refused(String),
}

/// A document with the same value in every column.
struct Uniform(Option<Scalar<'static>>);

impl Record for Uniform {
    fn at(&self, _: Place) -> Option<Scalar<'_>> {
        self.0.clone()
    }
}

fuzz_target!(|input: &[u8]| {
    if let Some((choice, text)) = input.split_first() {
        let index = Index::VARIANTS[usize::from(*choice / 2) % Index::VARIANTS.len()];
        check(&String::from_utf8_lossy(text), index, *choice % 2 == 1);
    }
});

fn check(text: &str, index: Index, and_by_default: bool) {
    let reading = Reading { index, now_millis: NOW * 1000, format: Format::Usual, zone: TimeZone::UTC };
    let parse = |text: &str| lucene::parse(text, Subject::AnyColumn, and_by_default, &reading);
    let query = match parse(text) {
        Ok(query) => query,
        Err(refusal) => {
            assert!(refusal.status.is_client_error(), "{}", refusal.to_json());
            return;
        }
    };
    // The brackets may take it over the limit on depth.
    let negation = parse(&format!("NOT ({text})")).ok();
    let (earliest, latest) = query.bounds(TIME);
    for value in [None, Some(Scalar::Number(1)), Some(Scalar::Number(NOW)), Some(Scalar::Text("alice".into()))] {
        let time = value.as_ref().and_then(|value| value.number());
        let document = Uniform(value);
        let is_match = query.matches(&document);
        let is_within = time.is_none_or(|time| (earliest..=latest).contains(&time));
        assert!(is_within || !is_match, "a match lies outside the query's bounds");
        assert!(negation.as_ref().is_none_or(|it| it.matches(&document) != is_match), "NOT does not negate");
    }
}
