//! A rule's message or advice: text with placeholders such as `{name}` and `{name:bytes}`.

use classad::Value;
use gridscope_runtime::format;

/// The maximum number of items that the format `list` names.
const MAX_LISTED_ITEMS: usize = 4;

/// The way in which a placeholder writes its value.
#[derive(Clone, Copy)]
enum ValueFormat {
    Plain,
    /// A fraction, written as a percentage.
    Percent,
    Bytes,
    BytesPerSecond,
    Duration,
    /// A text of items that are separated by commas.
    List,
}

impl ValueFormat {
    fn parse(name: &str) -> Result<ValueFormat, String> {
        match name.trim() {
            "" => Ok(ValueFormat::Plain),
            "percent" => Ok(ValueFormat::Percent),
            "bytes" => Ok(ValueFormat::Bytes),
            "rate" => Ok(ValueFormat::BytesPerSecond),
            "duration" => Ok(ValueFormat::Duration),
            "list" => Ok(ValueFormat::List),
            _ => Err(format!("`{name}` is no form: use percent, bytes, rate, duration or list")),
        }
    }

    /// Formats a value. A format that does not suit the value's type is ignored.
    fn apply(self, value: &Value) -> String {
        let Some(number) = value.as_number() else {
            let text = value.to_string();
            return if matches!(self, ValueFormat::List) { shorten_list(&text) } else { text };
        };
        match self {
            ValueFormat::Plain | ValueFormat::List => format::quantity(number, ""),
            ValueFormat::Percent => format::quantity((number * 1000.0).round() / 10.0, "%"),
            ValueFormat::Bytes => format::bytes(number),
            ValueFormat::BytesPerSecond => format::quantity(number, "B/s"),
            ValueFormat::Duration => format::duration(number as i64),
        }
    }
}

/// Names the first items of a list, and counts the others. Empty items are left out.
fn shorten_list(text: &str) -> String {
    let mut items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
    let named = Vec::from_iter(items.by_ref().take(MAX_LISTED_ITEMS)).join(", ");
    match items.count() {
        0 => named,
        unnamed => format!("{named} and {unnamed} more"),
    }
}

#[derive(Clone)]
struct Placeholder {
    name: String,
    format: ValueFormat,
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
                format: ValueFormat::parse(format)?,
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
