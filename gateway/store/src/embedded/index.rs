//! The index's tantivy schema, the encoding of rows, and the checks of the index's files.

use gridscope_schema::document::{decode, encode};
use gridscope_schema::field::{Field, FieldKind, Row, Scalar};
use strum::{EnumCount, VariantArray};
use tantivy::directory::error::OpenReadError;
use tantivy::schema::{FAST, IndexRecordOption, NumericOptions, STORED, Schema, TextFieldIndexing, TextOptions, Value};
use tantivy::{DocAddress, Index, Searcher, SegmentReader, TantivyDocument, TantivyError, Term, schema};

use crate::error::Result;
use crate::summaries::{CHECKSUM_FIELDS, row_checksum};

/// The version of the index. Raise it when the fields or the stored row change. An index of another version is rebuilt.
pub const VERSION: u8 = 12;

/// The stored field with the whole row. It follows the fields of [`Field`] in the schema.
const ROW_FIELD: schema::Field = schema::Field::from_field_id(Field::COUNT as u32);
/// The name of the column with the number that the row's document has in the database.
pub const DOCUMENT_NUMBER: &str = "document_number";
const DOCUMENT_NUMBER_FIELD: schema::Field = schema::Field::from_field_id(Field::COUNT as u32 + 1);

/// Returns tantivy's id for a field.
pub fn field_id(field: Field) -> schema::Field {
    schema::Field::from_field_id(field as u32)
}

pub fn schema() -> Schema {
    let exact_match = TextFieldIndexing::default()
        .set_tokenizer("raw")
        .set_fieldnorms(false)
        .set_index_option(IndexRecordOption::Basic);
    let keyword = TextOptions::default().set_indexing_options(exact_match);
    let mut builder = Schema::builder();
    for field in Field::VARIANTS {
        match field.kind() {
            FieldKind::Key | FieldKind::Set => builder.add_text_field(field.name(), keyword.clone()),
            FieldKind::Label => builder.add_text_field(field.name(), keyword.clone() | FAST),
            FieldKind::Order => builder.add_text_field(field.name(), FAST),
            FieldKind::Flag => builder.add_i64_field(field.name(), NumericOptions::default().set_indexed().set_fast()),
            FieldKind::Number => builder.add_i64_field(field.name(), FAST),
        };
    }
    builder.add_bytes_field("row", STORED);
    builder.add_u64_field(DOCUMENT_NUMBER, FAST);
    builder.build()
}

/// Returns a row in the form that tantivy indexes.
pub fn encode_row(row: &Row, document_number: u64) -> TantivyDocument {
    let mut encoded = TantivyDocument::with_capacity(1536);
    for &field in Field::VARIANTS {
        match row.get(field) {
            Some(Scalar::Number(number)) => encoded.add_i64(field_id(field), number),
            Some(Scalar::Text(text)) => encoded.add_text(field_id(field), text),
            None if field.kind() == FieldKind::Set => {
                for member in row.set_values(field).iter() {
                    encoded.add_text(field_id(field), member);
                }
            }
            None => {}
        }
    }
    let bytes = encode(VERSION, row);
    for (field, half) in CHECKSUM_FIELDS.into_iter().zip(row_checksum(&bytes)) {
        encoded.add_i64(field_id(field), half);
    }
    encoded.add_bytes(ROW_FIELD, &bytes);
    encoded.add_u64(DOCUMENT_NUMBER_FIELD, document_number);
    encoded
}

pub fn read_row(searcher: &Searcher, address: DocAddress) -> Result<Row> {
    let stored: TantivyDocument = searcher.doc(address)?;
    let bytes = stored.get_first(ROW_FIELD).and_then(|value| value.as_bytes()).unwrap_or_default();
    Ok(decode(VERSION, bytes)?)
}

/// Verifies each file's checksum, and returns a description of the damage, if there is any.
///
/// A merge may delete a file during the check, so the check has to fail three times in a row.
pub fn find_damage(index: &Index) -> Option<String> {
    let check = || match index.validate_checksum() {
        Ok(damaged_files) => {
            damaged_files.iter().min().map(|file| format!("{} has the wrong checksum", file.display()))
        }
        Err(error) => Some(error.to_string()),
    };
    check()?;
    check()?;
    check()
}

/// Whether one of the index's files is missing or cannot be parsed, which no retry can fix. This check reads little.
pub fn is_lost(index: &Index) -> bool {
    matches!(
        open_segments(index),
        Err(TantivyError::OpenReadError(OpenReadError::FileDoesNotExist(_)) | TantivyError::DataCorruption(_))
    )
}

fn open_segments(index: &Index) -> tantivy::Result<()> {
    for segment in index.searchable_segments()? {
        SegmentReader::open(&segment)?;
    }
    Ok(())
}

pub fn text_term(field: Field, text: &str) -> Term {
    Term::from_field_text(field_id(field), text)
}

pub fn flag_term(field: Field, value: i64) -> Term {
    Term::from_field_i64(field_id(field), value)
}
