//! Job ads as Elasticsearch or OpenSearch returns them from an index that `condor_adstash` fills.
//!
//! Each ad is the `_source` of a hit. The hits may be in search responses, in a list, or one to a line.

use std::io::{BufReader, Read, Write};
use std::{fmt, io};

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

pub fn is_search_result(start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(start);
    let has = |name: &str| start.contains(&format!("\"{name}\""));
    start.trim_start_matches('\u{feff}').trim_start().starts_with(['{', '['])
        && (has("_source") || (has("hits") && has("took")))
}

/// adstash stores an attribute that it does not know under its name in lower case, with its value as text.
fn restore_type(name: &str, value: &mut Value) {
    let is_unknown = !name.contains(|character: char| character.is_ascii_uppercase());
    let is_label = ["_id", "name", "owner", "user", "group"].iter().any(|ending| name.ends_with(ending));
    let restored = match value.as_str().filter(|_| is_unknown && !is_label) {
        Some("True") => Some(true.into()),
        Some("False") => Some(false.into()),
        Some(text) => serde_json::from_str(text).ok().map(Value::Number),
        None => None,
    };
    if let Some(restored) = restored {
        *value = restored;
    }
}

/// Writes each hit's ad as one line of JSON. It keeps one ad in memory at a time.
struct Hits<'a, W>(&'a mut W);

impl<'de, W: Write> DeserializeSeed<'de> for Hits<'_, W> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, W: Write> Visitor<'de> for Hits<'_, W> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a search response or its hits")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(name) = members.next_key::<String>()? {
            match name.as_str() {
                "hits" | "responses" | "docs" => members.next_value_seed(Hits(self.0))?,
                "_source" => {
                    let mut ad: Map<String, Value> = members.next_value()?;
                    for (name, value) in &mut ad {
                        restore_type(name, value);
                    }
                    writeln!(self.0, "{}", Value::Object(ad)).map_err(A::Error::custom)?;
                }
                _ => _ = members.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut hits: A) -> Result<(), A::Error> {
        while hits.next_element_seed(Hits(self.0))?.is_some() {}
        Ok(())
    }
}

/// Copies the ads to `lines`. After an error, `lines` has all the ads that came before it.
pub fn copy_ads(source: impl Read, lines: &mut impl Write) -> io::Result<()> {
    let mut json =
        serde_json::Deserializer::from_reader(BufReader::new(crate::sources::files::input::without_bom(source)?));
    loop {
        Hits(lines).deserialize(&mut json)?;
        match json.end() {
            Err(error) if error.is_syntax() => {}
            other => return Ok(other?),
        }
    }
}
