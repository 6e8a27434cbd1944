//! Fuzzes the parser of Lucene query strings. The input's first byte chooses the index and the default operator.

#![no_main]
#![allow(dead_code, unused_imports)]

// The search API's `query` module, and the modules that it finds in its crate's root.
#[path = "../../../gateway/es-api/src/dates.rs"]
mod dates;
#[path = "../../../gateway/es-api/src/error.rs"]
mod error;
#[path = "../../../gateway/es-api/src/indexes.rs"]
mod indexes;
#[path = "../../../gateway/es-api/src/json.rs"]
mod json;
#[path = "../../../gateway/es-api/src/pattern.rs"]
mod pattern;
#[path = "../../../gateway/es-api/src/query/mod.rs"]
mod query;

use gridscope_fuzz::NOW;
use gridscope_schema::field::Scalar;
use gridscope_store::indexes::{ColumnValues, Index, TIME_COLUMN, ValueSource};
use libfuzzer_sys::fuzz_target;
use strum::VariantArray;

use self::query::lucene::{Operator, Target};
use self::query::{ParseContext, lucene};

/// A document with the same value in every column.
struct UniformDocument(Option<Scalar<'static>>);

impl ColumnValues for UniformDocument {
    fn value(&self, _: ValueSource) -> Option<Scalar<'_>> {
        self.0.clone()
    }
}

fuzz_target!(|input: &[u8]| {
    if let Some((choice, text)) = input.split_first() {
        let index = Index::VARIANTS[usize::from(*choice / 2) % Index::VARIANTS.len()];
        let default_operator = if *choice % 2 == 1 { Operator::And } else { Operator::Or };
        check(&String::from_utf8_lossy(text), index, default_operator);
    }
});

fn check(text: &str, index: Index, default_operator: Operator) {
    let context = ParseContext::new(index, NOW * 1000);
    let parse = |text: &str| lucene::parse(text, Target::AnyColumn, default_operator, &context);
    let query = match parse(text) {
        Ok(query) => query,
        Err(error) => {
            assert!(error.status.is_client_error(), "{}", error.to_json());
            return;
        }
    };
    // The added brackets can take the negation over the limit on depth.
    let negation = parse(&format!("NOT ({text})")).ok();
    let bounds = query.bounds(TIME_COLUMN);
    for value in [None, Some(Scalar::Number(1)), Some(Scalar::Number(NOW)), Some(Scalar::Text("alice".into()))] {
        let time = value.as_ref().and_then(|value| value.number());
        let document = UniformDocument(value);
        let is_match = query.matches(&document);
        let is_within = time.is_none_or(|time| (bounds.min..=bounds.max).contains(&time));
        assert!(is_within || !is_match, "a match lies outside the query's bounds");
        if let Some(negation) = &negation {
            assert!(negation.matches(&document) != is_match, "NOT does not negate");
        }
    }
}
