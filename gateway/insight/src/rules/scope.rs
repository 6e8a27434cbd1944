//! Checks the names and types in a rule's expressions while its file is parsed.
//!
//! Every input gets a made-up value, and each expression is evaluated once with those values.

use std::collections::BTreeSet;
use std::ops::Range;

use classad::{Ad, Context, Expr, Syntax, Value};
use toml::Spanned;

use super::formula::Formula;
use super::inputs;
use super::literals::{scalar_literal, set_attribute};
use super::template::Template;

/// The names that ClassAds use to refer to an ad.
const RESERVED_NAMES: [&str; 6] = ["my", "target", "parent", "self", "root", "toplevel"];

/// A mistake in a rule file.
pub(super) struct ParseError {
    /// The bytes of the file that the mistake is in.
    pub span: Range<usize>,
    pub message: String,
}

impl ParseError {
    pub fn new(span: Range<usize>, message: impl Into<String>) -> ParseError {
        ParseError { span, message: message.into() }
    }
}

/// Returns a clause that names the candidate most like a misspelt name, or an empty string if there are no candidates.
pub(super) fn suggest_nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a String>) -> String {
    let similarity = |candidate: &str| strsim::normalized_damerau_levenshtein(name, candidate);
    match candidates.into_iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b))) {
        Some(nearest) => format!("; the nearest is `{nearest}`"),
        None => String::new(),
    }
}

fn is_valid_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.chars().all(|character| matches!(character, 'a'..='z' | '0'..='9' | '_'))
        && matches!(name.parse(), Ok(Expr::Attr(_)))
        && !RESERVED_NAMES.contains(&name)
}

/// The type that an expression must have.
#[derive(Clone, Copy)]
enum ExpectedType {
    Boolean,
    Number,
    AnyScalar,
}

impl ExpectedType {
    fn accepts(self, value: &Value) -> bool {
        match self {
            ExpectedType::Boolean => matches!(value, Value::Bool(_)),
            ExpectedType::Number => value.as_number().is_some(),
            ExpectedType::AnyScalar => scalar_literal(value).is_some(),
        }
    }

    fn description(self) -> &'static str {
        match self {
            ExpectedType::Boolean => "true or false",
            ExpectedType::Number => "a number",
            ExpectedType::AnyScalar => "a number, a text, true or false",
        }
    }
}

/// The names that one rule can use at the current point: the inputs, its parameters and its earlier terms.
pub(super) struct NameScope {
    names: BTreeSet<String>,
    /// An ad with a made-up value for each name that has been defined or used.
    example_ad: Ad,
}

impl NameScope {
    /// Creates a scope with all inputs, including the statistics of a site's `custom_metrics`.
    pub fn new(custom_metrics: &[String]) -> NameScope {
        NameScope { names: inputs::all_names(custom_metrics), example_ad: Ad::new(Syntax::New) }
    }

    /// Adds a parameter or a term, with the literal that stands for it in the example ad.
    pub fn define(&mut self, name: &str, span: Range<usize>, literal: &str) -> Result<(), ParseError> {
        if !is_valid_name(name) {
            return Err(ParseError::new(span, format!("`{name}` cannot be a name: use small letters, digits and _")));
        }
        if !self.names.insert(name.into()) {
            return Err(ParseError::new(span, format!("`{name}` has a meaning already")));
        }
        set_attribute(&mut self.example_ad, name, literal);
        Ok(())
    }

    /// Checks that a name exists, and gives it a made-up value if it has none yet.
    fn resolve(&mut self, name: &str, span: Range<usize>) -> Result<(), ParseError> {
        if !self.names.contains(name) {
            let hint = suggest_nearest(name, &self.names);
            return Err(ParseError::new(span, format!("`{name}` is no input, parameter or earlier term{hint}")));
        }
        if !self.example_ad.contains(name) && !inputs::is_gpu_field(name) {
            set_attribute(&mut self.example_ad, name, &inputs::example_literal(name));
        }
        Ok(())
    }

    /// Parses an expression, and returns it with its value in the example ad.
    fn parse_formula(
        &mut self,
        text: &Spanned<String>,
        expected: ExpectedType,
    ) -> Result<(Formula, Value), ParseError> {
        let source = text.get_ref();
        let mistake = |message: String| ParseError::new(text.span(), message);
        let expr: Expr = source.parse().map_err(|error| mistake(format!("not a ClassAd expression: {error}")))?;
        let mut names = Vec::new();
        expr.visit_names(&mut |name| names.push(name.to_ascii_lowercase()));
        for name in &names {
            self.resolve(name, text.span())?;
        }
        let value = Context::new(&self.example_ad).evaluate(&expr).map_err(|error| mistake(error.to_string()))?;
        if !expected.accepts(&value) {
            let expected = expected.description();
            let hint = if value.is_error() { ": check the functions' names and the operands' types" } else { "" };
            return Err(mistake(format!("it must give {expected}, and gives `{value}` for a made-up job{hint}")));
        }
        let has_fallback = source.contains('?') || source.to_ascii_lowercase().contains("isundefined");
        Ok((Formula { expr, names, has_fallback }, value))
    }

    pub fn parse_condition(&mut self, text: &Spanned<String>) -> Result<Formula, ParseError> {
        let (formula, _) = self.parse_formula(text, ExpectedType::Boolean)?;
        Ok(formula)
    }

    pub fn parse_number(&mut self, text: &Spanned<String>) -> Result<Formula, ParseError> {
        let (formula, _) = self.parse_formula(text, ExpectedType::Number)?;
        Ok(formula)
    }

    /// Parses a term's expression, and defines the term's name for later expressions.
    pub fn parse_term(&mut self, name: &str, text: &Spanned<String>) -> Result<Formula, ParseError> {
        let (formula, value) = self.parse_formula(text, ExpectedType::AnyScalar)?;
        self.define(name, text.span(), &scalar_literal(&value).unwrap_or_default())?;
        Ok(formula)
    }

    pub fn parse_template(&mut self, text: &Spanned<String>) -> Result<Template, ParseError> {
        let template = Template::parse(text.get_ref()).map_err(|message| ParseError::new(text.span(), message))?;
        for name in template.names() {
            self.resolve(name, text.span())?;
        }
        Ok(template)
    }
}
