//! A rule's message or advice: text with placeholders such as `{name}` and `{name:bytes}`.

use classad::Value;
use gridscope_runtime::format;

/// The way in which a placeholder writes a number.
#[derive(Clone, Copy)]
enum NumberFormat {
    Plain,
    /// A fraction, written as a percentage.
    Percent,
    Bytes,
    BytesPerSecond,
    Duration,
}

impl NumberFormat {
    fn parse(name: &str) -> Result<NumberFormat, String> {
        match name.trim() {
            "" => Ok(NumberFormat::Plain),
            "percent" => Ok(NumberFormat::Percent),
            "bytes" => Ok(NumberFormat::Bytes),
            "rate" => Ok(NumberFormat::BytesPerSecond),
            "duration" => Ok(NumberFormat::Duration),
            _ => Err(format!("`{name}` is no form: use percent, bytes, rate or duration")),
        }
    }

    /// Formats a value. A value that is not a number ignores the format.
    fn apply(self, value: &Value) -> String {
        let Some(number) = value.as_number() else { return value.to_string() };
        match self {
            NumberFormat::Plain => format::quantity(number, ""),
            NumberFormat::Percent => format::quantity((number * 1000.0).round() / 10.0, "%"),
            NumberFormat::Bytes => format::bytes(number),
            NumberFormat::BytesPerSecond => format::quantity(number, "B/s"),
            NumberFormat::Duration => format::duration(number as i64),
        }
    }
}

#[derive(Clone)]
struct Placeholder {
    name: String,
    format: NumberFormat,
    /// The text up to the next placeholder, or up to the end.
    text_after: String,
}

#[derive(Clone)]
pub(super) struct Template {
    /// The text before the first placeholder.
    prefix: String,
    placeholders: Vec<Placeholder>,
}

impl Template {
    pub fn parse(text: &str) -> Result<Template, String> {
        let mut pieces = text.split('{');
        let prefix = pieces.next().unwrap_or_default().into();
        let mut placeholders = Vec::new();
        for piece in pieces {
            let (inside, text_after) = piece.split_once('}').ok_or("a { is not closed")?;
            let (name, format) = inside.split_once(':').unwrap_or((inside, ""));
            placeholders.push(Placeholder {
                name: name.trim().to_ascii_lowercase(),
                format: NumberFormat::parse(format)?,
                text_after: text_after.into(),
            });
        }
        Ok(Template { prefix, placeholders })
    }

    /// Returns the names in the placeholders.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.placeholders.iter().map(|placeholder| placeholder.name.as_str())
    }

    pub fn render(&self, value_of: impl Fn(&str) -> Value) -> String {
        let mut text = self.prefix.clone();
        for placeholder in &self.placeholders {
            text += &placeholder.format.apply(&value_of(&placeholder.name));
            text += &placeholder.text_after;
        }
        text
    }
}
