//! A rule's message: text with `{name}` or `{name:form}` in it.

use classad::Value;
use gridscope_runtime::format;

const FORMS: [&str; 5] = ["", "percent", "bytes", "rate", "duration"];

#[derive(Clone)]
pub struct Template {
    start: String,
    /// Each a name, its form, and the text after it.
    parts: Vec<(String, &'static str, String)>,
}

fn written(value: &Value, form: &str) -> String {
    match (value.as_number(), form) {
        (Some(number), "percent") => format::quantity((number * 1000.0).round() / 10.0, "%"),
        (Some(number), "bytes") => format::bytes(number),
        (Some(number), "rate") => format::quantity(number, "B/s"),
        (Some(number), "duration") => format::duration(number as i64),
        (Some(number), _) => format::quantity(number, ""),
        (None, _) => value.to_string(),
    }
}

impl Template {
    pub fn parse(text: &str) -> Result<Template, String> {
        let mut pieces = text.split('{');
        let start = pieces.next().unwrap_or_default().into();
        let part = |piece: &str| {
            let (inside, after) = piece.split_once('}').ok_or("a { is not closed")?;
            let (name, form) = inside.split_once(':').unwrap_or((inside, ""));
            let known = FORMS.into_iter().find(|known| *known == form.trim());
            let form = known.ok_or_else(|| format!("`{form}` is no form: use percent, bytes, rate or duration"))?;
            Ok((name.trim().to_ascii_lowercase(), form, after.into()))
        };
        Ok(Template { start, parts: pieces.map(part).collect::<Result<_, String>>()? })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|(name, ..)| name.as_str())
    }

    pub fn fill(&self, value: impl Fn(&str) -> Value) -> String {
        self.parts
            .iter()
            .fold(self.start.clone(), |text, (name, form, after)| text + &written(&value(name), form) + after)
    }
}
