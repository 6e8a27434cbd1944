//! Reads rule files. Each error names its line.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use classad::{Ad, Context, Expr, Syntax, Value};
use gridscope_runtime::format::counted;
use gridscope_schema::batch::Resource;
use serde::Deserialize;
use toml::Spanned;

use super::template::Template;
use super::{Formula, MIN_SECONDS, Override, Rule, inputs, set};

pub const LARGEST_FILE: usize = 256 << 10;
const MAX_TERMS: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    rule: Vec<Spanned<WrittenRule>>,
    r#override: Vec<Spanned<WrittenOverride>>,
}

type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    name: Text,
    tag: Text,
    #[serde(default = "yes")]
    fault: bool,
    #[serde(default)]
    metrics: Vec<String>,
    #[serde(default)]
    parameters: BTreeMap<String, Spanned<f64>>,
    #[serde(default)]
    unless: BTreeMap<String, Text>,
    #[serde(default)]
    terms: BTreeMap<String, Text>,
    condition: Text,
    message: Text,
    advice: Option<Text>,
    advises_more: Option<Resource>,
    advises_less: Option<Resource>,
    wasted_core_hours: Option<Text>,
    wasted_gpu_hours: Option<Text>,
}

fn yes() -> bool {
    true
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenOverride {
    rule: Text,
    site: Option<String>,
    partition: Option<String>,
    enabled: Option<bool>,
    #[serde(default)]
    parameters: BTreeMap<String, Spanned<f64>>,
}

/// One file's rules and overrides.
#[derive(Clone, Default)]
pub struct File {
    pub rules: Vec<Rule>,
    pub(super) overrides: Vec<Override>,
}

type Problem = (Range<usize>, String);

pub(super) fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a String>) -> String {
    let likeness = |other: &&String| strsim::normalized_damerau_levenshtein(name, other);
    let best = known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    best.map(|best| format!("; the nearest is `{best}`")).unwrap_or_default()
}

/// The names that one rule knows so far, each with a made-up value.
struct Names {
    known: BTreeSet<String>,
    trial: Ad,
}

impl Names {
    fn define(&mut self, name: &str, at: Range<usize>, value: &str) -> Result<(), Problem> {
        let is_word = name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'))
            && matches!(name.parse(), Ok(Expr::Attr(_)))
            && !["my", "target", "parent", "self", "root", "toplevel"].contains(&name);
        if !is_word {
            return Err((at, format!("`{name}` cannot be a name: use small letters, digits and _")));
        }
        if !self.known.insert(name.into()) {
            return Err((at, format!("`{name}` has a meaning already")));
        }
        set(&mut self.trial, name, value);
        Ok(())
    }

    fn check(&mut self, name: &str, at: &Range<usize>) -> Result<(), Problem> {
        if !self.known.contains(name) {
            return Err((
                at.clone(),
                format!("`{name}` is no input, parameter or earlier term{}", nearest(name, &self.known)),
            ));
        }
        if !self.trial.contains(name) && !inputs::is_of_each_gpu(name) {
            set(&mut self.trial, name, &inputs::sample(name));
        }
        Ok(())
    }

    fn formula(&mut self, text: &Text, wanted: &str, fits: fn(&Value) -> bool) -> Result<(Formula, Value), Problem> {
        let (at, source) = (text.span(), text.get_ref());
        let expr: Expr = source.parse().map_err(|error| (at.clone(), format!("not a ClassAd expression: {error}")))?;
        let mut names = Vec::new();
        expr.visit_names(&mut |name| names.push(name.to_ascii_lowercase()));
        names.iter().try_for_each(|name| self.check(name, &at))?;
        let value = Context::new(&self.trial).evaluate(&expr).map_err(|error| (at.clone(), error.to_string()))?;
        if !fits(&value) {
            let hint = if value.is_error() { ": check the functions' names and the operands' types" } else { "" };
            return Err((at, format!("it must give {wanted}, and gives `{value}` for a made-up job{hint}")));
        }
        let has_fallback = source.contains('?') || source.to_ascii_lowercase().contains("isundefined");
        Ok((Formula { expr, names, has_fallback }, value))
    }

    fn test(&mut self, text: &Text) -> Result<Formula, Problem> {
        Ok(self.formula(text, "true or false", |value| matches!(value, Value::Bool(_)))?.0)
    }

    fn amount(&mut self, text: &Option<Text>) -> Result<Option<Formula>, Problem> {
        text.as_ref().map(|text| Ok(self.formula(text, "a number", |value| value.as_number().is_some())?.0)).transpose()
    }

    fn template(&mut self, text: &Text) -> Result<Template, Problem> {
        let template = Template::parse(text.get_ref()).map_err(|problem| (text.span(), problem))?;
        template.names().try_for_each(|name| self.check(name, &text.span()))?;
        Ok(template)
    }
}

fn numbers(written: &BTreeMap<String, Spanned<f64>>) -> Result<BTreeMap<String, f64>, Problem> {
    let number = |(name, value): (&String, &Spanned<f64>)| match value.get_ref().is_finite() {
        true => Ok((name.clone(), *value.get_ref())),
        false => Err((value.span(), format!("`{name}` must be a finite number"))),
    };
    written.iter().map(number).collect()
}

fn in_order(texts: &BTreeMap<String, Text>) -> Vec<(&String, &Text)> {
    let mut all = Vec::from_iter(texts);
    all.sort_by_key(|(_, text)| text.span().start);
    all
}

fn rule(written: &WrittenRule, source: String) -> Result<Rule, Problem> {
    let name = written.name.get_ref();
    if !(1..=60).contains(&name.len()) || !name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_')) {
        return Err((written.name.span(), "a rule's name has 1 to 60 small letters, digits, - and _".into()));
    }
    if !(1..=60).contains(&written.tag.get_ref().chars().count()) {
        return Err((written.tag.span(), "a tag has 1 to 60 characters".into()));
    }
    if written.terms.len() + written.parameters.len() + written.unless.len() > MAX_TERMS {
        return Err((written.name.span(), format!("a rule has at most {MAX_TERMS} terms, parameters and exceptions")));
    }
    let mut names = Names { known: inputs::names(&written.metrics).into_iter().collect(), trial: Ad::new(Syntax::New) };
    let mut parameters = numbers(&written.parameters)?;
    parameters.entry(MIN_SECONDS.0.into()).or_insert(MIN_SECONDS.1);
    for (name, value) in &parameters {
        let at = written.parameters.get(name).map_or(written.name.span(), Spanned::span);
        names.define(name, at, &inputs::real(*value))?;
    }
    let unless = in_order(&written.unless).into_iter().map(|(reason, text)| Ok((reason.clone(), names.test(text)?)));
    let (unless, mut terms) = (unless.collect::<Result<_, Problem>>()?, Vec::new());
    for (name, text) in in_order(&written.terms) {
        let (formula, value) =
            names.formula(text, "a number, a text, true or false", |it| super::text_of(it).is_some())?;
        names.define(name, text.span(), &super::text_of(&value).unwrap_or_default())?;
        terms.push((name.clone(), formula));
    }
    Ok(Rule {
        name: name.clone(),
        tag: written.tag.get_ref().clone(),
        is_fault: written.fault,
        condition: names.test(&written.condition)?,
        message: names.template(&written.message)?,
        advice: written.advice.as_ref().map(|text| names.template(text)).transpose()?,
        advises_more: written.advises_more,
        advises_less: written.advises_less,
        wasted_core_hours: names.amount(&written.wasted_core_hours)?,
        wasted_gpu_hours: names.amount(&written.wasted_gpu_hours)?,
        source,
        parameters,
        unless,
        terms,
    })
}

/// Rewrites serde's "unknown field `a`, expected one of `b`, `c`".
fn plainly(message: &str) -> String {
    let names = Vec::from_iter(message.split('`').skip(1).step_by(2).map(String::from));
    match &names[..] {
        [unknown, known @ ..] if message.starts_with("unknown field") => {
            format!("no such key as `{unknown}`{}", nearest(unknown, known))
        }
        [missing] if message.starts_with("missing field") => format!("`{missing}` is missing"),
        _ => message.into(),
    }
}

impl File {
    /// `2 rules and 1 override`
    pub fn outline(&self) -> String {
        format!("{} and {}", counted(self.rules.len() as u64, "rule"), counted(self.overrides.len() as u64, "override"))
    }

    /// Whether it has a rule of this name, or an override for it.
    pub fn touches(&self, rule: &str) -> bool {
        self.rules.iter().any(|it| it.name == rule) || self.overrides.iter().any(|it| it.rule == rule || it.rule == "*")
    }

    /// `name` is for messages.
    pub fn parse(name: &str, text: &str) -> Result<File, String> {
        if text.len() > LARGEST_FILE {
            return Err(format!("{name}: it is larger than 256 KiB"));
        }
        let text = text.trim_start_matches('\u{feff}');
        let place =
            |at: &Range<usize>| format!("{name}:{}", text.bytes().take(at.start).filter(|it| *it == b'\n').count() + 1);
        let read = || {
            let document: Document =
                toml::from_str(text).map_err(|it| (it.span().unwrap_or(0..0), plainly(it.message())))?;
            let mut file = File::default();
            for written in &document.rule {
                let rule = rule(written.get_ref(), place(&written.span()))?;
                if file.rules.iter().any(|other| other.name == rule.name) {
                    return Err((written.get_ref().name.span(), format!("there is a rule `{}` above", rule.name)));
                }
                file.rules.push(rule);
            }
            for WrittenOverride { rule, site, partition, enabled, parameters } in
                document.r#override.into_iter().map(Spanned::into_inner)
            {
                let (source, parameters) = (place(&rule.span()), numbers(&parameters)?);
                file.overrides.push(Override { rule: rule.into_inner(), site, partition, enabled, parameters, source });
            }
            Ok(file)
        };
        read().map_err(|(at, problem): Problem| format!("{}: {problem}", place(&at)))
    }
}
