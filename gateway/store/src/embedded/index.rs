//! How rows are written for tantivy.

use gridscope_schema::document::{decode, encode};
use gridscope_schema::field::{Field, Kind, Row, Scalar};
use strum::{EnumCount, VariantArray};
use tantivy::directory::error::OpenReadError;
use tantivy::schema::{FAST, IndexRecordOption, NumericOptions, STORED, Schema, TextFieldIndexing, TextOptions, Value};
use tantivy::{DocAddress, Index, Searcher, Segment, SegmentReader, TantivyDocument, TantivyError, Term, schema};

use crate::Result;

/// Raise this when the fields or the stored row change. An index of another version is rebuilt.
pub const VERSION: u8 = 9;

/// The whole row, after the fields.
const ROW: schema::Field = schema::Field::from_field_id(Field::COUNT as u32);
/// The column after that, which has the number of the row's document in the database.
pub const DOCUMENT_NUMBER: &str = "document_number";
const NUMBER: schema::Field = schema::Field::from_field_id(Field::COUNT as u32 + 1);

pub fn id(field: Field) -> schema::Field {
    schema::Field::from_field_id(field as u32)
}

pub fn schema() -> Schema {
    let exact = TextFieldIndexing::default()
        .set_tokenizer("raw")
        .set_fieldnorms(false)
        .set_index_option(IndexRecordOption::Basic);
    let key = TextOptions::default().set_indexing_options(exact);
    let mut builder = Schema::builder();
    for field in Field::VARIANTS {
        match field.kind() {
            Kind::Key | Kind::Set => builder.add_text_field(field.name(), key.clone()),
            Kind::Label => builder.add_text_field(field.name(), key.clone() | FAST),
            Kind::Order => builder.add_text_field(field.name(), FAST),
            Kind::Flag => builder.add_i64_field(field.name(), NumericOptions::default().set_indexed().set_fast()),
            Kind::Number => builder.add_i64_field(field.name(), FAST),
        };
    }
    builder.add_bytes_field("row", STORED);
    builder.add_u64_field(DOCUMENT_NUMBER, FAST);
    builder.build()
}

pub fn document(row: &Row, number: u64) -> TantivyDocument {
    let mut document = TantivyDocument::with_capacity(1536);
    for &field in Field::VARIANTS {
        match row.get(field) {
            Some(Scalar::Number(number)) => document.add_i64(id(field), number),
            Some(Scalar::Text(text)) => document.add_text(id(field), text),
            None if field.kind() == Kind::Set => {
                row.set(field).iter().for_each(|member| document.add_text(id(field), member))
            }
            None => {}
        }
    }
    document.add_bytes(ROW, &encode(VERSION, row));
    document.add_u64(NUMBER, number);
    document
}

pub fn row(searcher: &Searcher, address: DocAddress) -> Result<Row> {
    let document: TantivyDocument = searcher.doc(address)?;
    Ok(decode(VERSION, document.get_first(ROW).and_then(|value| value.as_bytes()).unwrap_or_default())?)
}

/// Compares each file with its checksum. A merge may remove one meanwhile, so a failure has to repeat.
pub fn damage(index: &Index) -> Option<String> {
    let look = || match index.validate_checksum() {
        Ok(files) => files.iter().min().map(|file| format!("{} has the wrong checksum", file.display())),
        Err(error) => Some(error.to_string()),
    };
    look().and_then(|_| look()).and_then(|_| look())
}

/// Whether a file is gone or makes no sense, which no second try can mend. It reads little.
pub fn is_lost(index: &Index) -> bool {
    let open = |segments: Vec<Segment>| segments.iter().try_for_each(|segment| SegmentReader::open(segment).map(drop));
    matches!(
        index.searchable_segments().and_then(open),
        Err(TantivyError::OpenReadError(OpenReadError::FileDoesNotExist(_)) | TantivyError::DataCorruption(_))
    )
}

pub fn text_term(field: Field, text: &str) -> Term {
    Term::from_field_text(id(field), text)
}

pub fn flag_term(field: Field, value: i64) -> Term {
    Term::from_field_i64(id(field), value)
}
