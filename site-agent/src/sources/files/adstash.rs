//! Reads job ads as Elasticsearch or OpenSearch returns them from an index that `condor_adstash` fills.
//!
//! Each ad is the `_source` of a hit. The hits may be in search responses, in a list, or on one line each.

use std::io::{BufReader, Read, Write};
use std::{fmt, io};

use gridscope_runtime::text;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Attributes whose names end like this are identifiers. Their values stay strings even if they look like numbers.
const IDENTIFIER_SUFFIXES: [&str; 5] = ["_id", "name", "owner", "user", "group"];

/// Whether `start`, the first bytes of a file, is from a search response or a list of hits.
pub fn is_search_result(start: &[u8]) -> bool {
    let start = text::decode(start);
    let has_key = |key: &str| start.contains(&format!("\"{key}\""));
    start.trim_start().starts_with(['{', '[']) && (has_key("_source") || (has_key("hits") && has_key("took")))
}

/// Writes each hit's ad to `output` as one line of JSON. After an error, `output` has all the ads before the error.
pub fn copy_ads(source: impl Read, output: &mut impl Write) -> io::Result<()> {
    let mut deserializer = serde_json::Deserializer::from_reader(BufReader::new(source));
    loop {
        HitVisitor { output: &mut *output }.deserialize(&mut deserializer)?;
        match deserializer.end() {
            // The "trailing characters" are the next document.
            Err(error) if error.is_syntax() => {}
            result => return Ok(result?),
        }
    }
}

/// Turns a string back into a boolean or a number.
///
/// adstash stores an attribute that it does not know under its name in lower case, with its value as a string.
fn restore_type(name: &str, value: &mut Value) {
    let is_known_to_adstash = name.contains(|character: char| character.is_ascii_uppercase());
    if is_known_to_adstash || IDENTIFIER_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) {
        return;
    }
    match value.as_str() {
        Some("True") => *value = Value::Bool(true),
        Some("False") => *value = Value::Bool(false),
        Some(text) => {
            if let Ok(number) = serde_json::from_str(text) {
                *value = Value::Number(number);
            }
        }
        None => {}
    }
}

/// Finds the hits in a JSON document and writes their ads. Only one ad is in memory at a time.
struct HitVisitor<'a, W> {
    output: &'a mut W,
}

impl<'de, W: Write> DeserializeSeed<'de> for HitVisitor<'_, W> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, W: Write> Visitor<'de> for HitVisitor<'_, W> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a search response or its hits")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(key) = members.next_key::<String>()? {
            match key.as_str() {
                "hits" | "responses" | "docs" => members.next_value_seed(HitVisitor { output: &mut *self.output })?,
                "_source" => {
                    let mut ad: Map<String, Value> = members.next_value()?;
                    for (name, value) in &mut ad {
                        restore_type(name, value);
                    }
                    writeln!(self.output, "{}", Value::Object(ad)).map_err(A::Error::custom)?;
                }
                _ => {
                    members.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut hits: A) -> Result<(), A::Error> {
        while hits.next_element_seed(HitVisitor { output: &mut *self.output })?.is_some() {}
        Ok(())
    }
}
