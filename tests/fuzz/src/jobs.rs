//! Takes facts the rest of their way: over the wire, into documents, and on to rows.

use std::collections::BTreeMap;
use std::hint::black_box;

use gridscope_schema::derive;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::facts::JobFacts;
use gridscope_schema::field::Field;
use gridscope_schema::wire::Record;
use strum::VariantArray;

const ORIGIN: &str = "fuzz";
/// The gateway may refuse a larger one for its size.
const SMALL_RECORD_BYTES: usize = 512 << 10;
/// Of one job. Estimated attempts come in long runs of like ones.
const MAX_ROWS_READ: usize = 20;

pub fn check(jobs: &[JobFacts]) {
    let mut by_id: BTreeMap<JobId, Vec<&JobFacts>> = BTreeMap::new();
    for facts in jobs {
        check_encoding(facts);
        by_id.entry(JobId::new(ORIGIN, &facts.key)).or_default().push(facts);
    }
    for (id, all) in by_id {
        let document = merged(all.iter().copied());
        let again = merged(all.iter().rev().chain(all.iter()).copied());
        assert_eq!(document, again, "order or repetition changes the merge");
        assert_eq!(Document::from_bytes(&document.to_bytes()).unwrap(), document, "storing changes the document");
        check_rows(id, &document);
    }
}

fn check_encoding(facts: &JobFacts) {
    let record = Record::Job(facts.clone());
    let encoded = record.encode();
    if encoded.size() <= SMALL_RECORD_BYTES {
        assert_eq!(encoded.decode().unwrap(), record, "the wire changes the facts");
    }
}

fn merged<'a>(all: impl Iterator<Item = &'a JobFacts>) -> Document {
    let mut document = Document::default();
    all.for_each(|facts| document.add(ORIGIN, &None, facts.clone()));
    document
}

fn check_rows(id: JobId, document: &Document) {
    for row in derive::rows(id, document).iter().take(MAX_ROWS_READ) {
        assert_eq!(row.attempt.origin, ORIGIN, "a row has another origin than its document");
        for field in Field::VARIANTS {
            black_box(row.get(*field));
        }
    }
}
