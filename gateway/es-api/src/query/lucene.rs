//! Parses Lucene's query strings.
//!
//! The operators have no precedence. `AND` makes the clauses on both its sides required, so `a OR b AND c` matches the
//! same documents as `b AND c`.

use std::ops::Bound;
use std::ops::Bound::{Excluded, Included, Unbounded};

use gridscope_schema::field::FieldKind;
use gridscope_store::indexes::Column;

use super::condition::{Condition, TextMatcher};
use super::context::ParseContext;
use crate::error::{EsError, Result};
use crate::{indexes, pattern};

const MAX_DEPTH: usize = 12;
const MAX_CLAUSES: usize = 10_000;
/// The maximum number of patterns in one query. Each is compiled, and is then tried on every value of its column.
const MAX_PATTERNS: usize = 32;
const RESERVED_WORDS: [&str; 5] = ["AND", "OR", "NOT", "&&", "||"];

/// What a value in a query is matched against.
#[derive(Clone, Copy)]
pub enum Target {
    AnyColumn,
    Column(&'static Column),
    /// The pseudo-field `_exists_`, whose value names a column that must exist.
    Exists,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    And,
    Or,
}

/// A prefix of one clause.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Modifier {
    /// `+`
    Required,
    /// `-`, `!` or `NOT`
    Prohibited,
}

/// The role of a clause in a boolean query, under Lucene's names.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Occur {
    Must,
    Should,
    MustNot,
}

struct Clause {
    occur: Occur,
    condition: Condition,
}

/// Parses a query string. `default_target` applies to values without a field, and `default_operator` joins clauses that
/// have no operator between them.
pub fn parse(
    text: &str,
    default_target: Target,
    default_operator: Operator,
    context: &ParseContext,
) -> Result<Condition> {
    if text.trim().is_empty() {
        return Ok(Condition::NOTHING);
    }
    let mut parser = Parser { text, rest: text, context, default_operator, clause_count: 0, pattern_count: 0 };
    let condition = parser.query(default_target, 0)?;
    if !parser.rest.is_empty() {
        return Err(parser.syntax_error("this ) closes nothing"));
    }
    Ok(condition)
}

struct Parser<'a> {
    /// The whole query.
    text: &'a str,
    /// The end of `text` that has not been consumed.
    rest: &'a str,
    context: &'a ParseContext,
    default_operator: Operator,
    clause_count: usize,
    pattern_count: usize,
}

impl<'a> Parser<'a> {
    /// Parses one or more clauses, up to a closing bracket or the end of the text.
    fn query(&mut self, target: Target, depth: usize) -> Result<Condition> {
        let mut clauses: Vec<Clause> = Vec::new();
        let mut follows_bare_word = false;
        loop {
            let operator = if clauses.is_empty() { None } else { self.eat_operator() };
            let modifier = self.eat_modifier()?;
            let first_word = self.peek_word();
            let length_before = self.rest.len();
            let condition = self.clause(target, depth)?;

            // Elasticsearch takes adjacent bare words as one value, which is rarely what the user means.
            let is_one_word = length_before - self.rest.len() == first_word.len();
            let has_wildcard = find_unescaped(first_word, is_wildcard) < first_word.len();
            let is_bare_word = is_one_word && !has_wildcard && operator.is_none() && modifier.is_none();
            if is_bare_word && follows_bare_word {
                return Err(EsError::unsupported(format!(
                    "two words side by side, as before {first_word:?}: put them in quotes, or join them with AND or OR"
                )));
            }
            follows_bare_word = is_bare_word;

            if let Some(previous) = clauses.last_mut() {
                previous.occur = self.occur_before(operator, previous.occur);
            }
            clauses.push(Clause { occur: self.occur_after(operator, modifier), condition });

            self.skip_spaces();
            if self.rest.is_empty() || self.rest.starts_with(')') {
                return Ok(combine(clauses));
            }
        }
    }

    /// Returns the new role of the clause before `operator`, whose role so far is `occur`.
    fn occur_before(&self, operator: Option<Operator>, occur: Occur) -> Occur {
        match operator {
            _ if occur == Occur::MustNot => Occur::MustNot,
            Some(Operator::And) => Occur::Must,
            Some(Operator::Or) if self.default_operator == Operator::And => Occur::Should,
            _ => occur,
        }
    }

    /// Returns the role of the clause after `operator` and `modifier`.
    fn occur_after(&self, operator: Option<Operator>, modifier: Option<Modifier>) -> Occur {
        if modifier == Some(Modifier::Prohibited) {
            return Occur::MustNot;
        }
        let is_required = match self.default_operator {
            Operator::And => operator != Some(Operator::Or),
            Operator::Or => modifier == Some(Modifier::Required) || operator == Some(Operator::And),
        };
        if is_required { Occur::Must } else { Occur::Should }
    }

    /// Parses an optional `field:`, and then a value or a query in brackets.
    fn clause(&mut self, default_target: Target, depth: usize) -> Result<Condition> {
        self.clause_count += 1;
        if depth > MAX_DEPTH || self.clause_count > MAX_CLAUSES {
            let limits = format!("a query may have {MAX_CLAUSES} clauses, in brackets {MAX_DEPTH} deep");
            return Err(self.syntax_error(&limits));
        }
        let target = self.eat_field()?.unwrap_or(default_target);
        let condition = if self.eat("(") {
            let inner = self.query(target, depth + 1)?;
            if !self.eat(")") {
                return Err(self.syntax_error("a ( is not closed"));
            }
            inner
        } else {
            self.value(target)?
        };
        match self.rest.trim_start_matches(is_space).chars().next() {
            Some('^') => Err(EsError::unsupported("boosts (^) in a query")),
            Some('~') => Err(EsError::unsupported("fuzzy or proximity searches (~)")),
            _ => Ok(condition),
        }
    }

    /// Parses a quoted phrase, a regular expression, a range in brackets, or a word.
    fn value(&mut self, target: Target) -> Result<Condition> {
        if self.eat("\"") {
            let phrase = unescape(self.eat_until('"')?)?;
            return self.equals(target, &phrase);
        }
        if self.eat("/") {
            let regexp = pattern::from_regexp(self.eat_until('/')?)?;
            return self.text_match(target, TextMatcher::Pattern(regexp));
        }
        let includes_low = self.eat("[");
        if includes_low || self.eat("{") {
            return self.bracketed_range(target, includes_low);
        }
        self.word_value(target)
    }

    /// Parses an unquoted value, which can have wildcards.
    fn word_value(&mut self, target: Target) -> Result<Condition> {
        let word = self.peek_word();
        if word.is_empty() || RESERVED_WORDS.contains(&word) {
            let expected = "expected a value; a sign such as - or / in one needs quotes, or a backslash before it";
            return Err(self.syntax_error(expected));
        }
        self.eat(word);
        let (prefix, from_wildcard) = word.split_at(find_unescaped(word, is_wildcard));
        match target {
            Target::AnyColumn if word == "*" => Ok(Condition::EVERYTHING),
            Target::Column(column) if word == "*" => Ok(Condition::exists(column)),
            _ if from_wildcard.is_empty() => self.comparison_or_equals(target, &unescape(word)?),
            _ if from_wildcard == "*" => self.text_match(target, TextMatcher::Prefix(unescape(prefix)?)),
            _ => self.text_match(target, TextMatcher::Pattern(pattern::from_wildcard(word)?)),
        }
    }

    /// Reads a word such as `>=5` as a comparison if the word has a field, and any other word as a value to equal.
    fn comparison_or_equals(&self, target: Target, word: &str) -> Result<Condition> {
        let Target::Column(column) = target else { return self.equals(target, word) };
        let operand_of = |sign: &str| word.strip_prefix(sign).filter(|operand| !operand.is_empty()).map(String::from);
        if let Some(low) = operand_of(">=").map(Included).or_else(|| operand_of(">").map(Excluded)) {
            return self.context.range(column, low, Unbounded);
        }
        if let Some(high) = operand_of("<=").map(Included).or_else(|| operand_of("<").map(Excluded)) {
            return self.context.range(column, Unbounded, high);
        }
        self.context.equals(column, word)
    }

    fn equals(&self, target: Target, text: &str) -> Result<Condition> {
        match target {
            Target::Column(column) => self.context.equals(column, text),
            Target::Exists => Ok(Condition::exists(self.context.column(text)?)),
            Target::AnyColumn => {
                // A column that cannot hold the value is skipped.
                let columns = self.context.index.columns().iter();
                Ok(Condition::Any(columns.filter_map(|column| self.context.equals(column, text).ok()).collect()))
            }
        }
    }

    fn text_match(&mut self, target: Target, matcher: TextMatcher) -> Result<Condition> {
        if !matches!(matcher, TextMatcher::Prefix(_)) {
            self.pattern_count += 1;
        }
        if self.pattern_count > MAX_PATTERNS {
            return Err(self.syntax_error(&format!("a query may have {MAX_PATTERNS} patterns")));
        }
        match target {
            Target::Column(column) => Condition::text(column, matcher),
            Target::Exists => Err(EsError::unsupported("a pattern after _exists_")),
            Target::AnyColumn => {
                // Only the keyword columns whose values the store can list are searched.
                let columns = self.context.index.columns().iter();
                let listable = columns.filter(|column| indexes::store_field(column).kind() != FieldKind::Key);
                Ok(Condition::Any(
                    listable.filter_map(|column| Condition::text(column, matcher.clone()).ok()).collect(),
                ))
            }
        }
    }

    /// Parses the rest of a range such as `[1 TO 5}`, after the opening bracket.
    fn bracketed_range(&mut self, target: Target, includes_low: bool) -> Result<Condition> {
        let low = self.eat_range_end()?;
        let has_to = self.eat("TO ");
        let high = self.eat_range_end()?;
        let includes_high = self.eat("]");
        if !has_to || !(includes_high || self.eat("}")) {
            return Err(self.syntax_error("a range is like [1 TO 5], {1 TO 5} or [1 TO *]"));
        }
        let Target::Column(column) = target else { return Err(self.syntax_error("a range needs a field")) };
        self.context.range(column, bound(low, includes_low), bound(high, includes_high))
    }

    /// Consumes one end of a range. Returns `None` for `*`, which leaves that end open.
    fn eat_range_end(&mut self) -> Result<Option<String>> {
        if self.eat("\"") {
            return Ok(Some(unescape(self.eat_until('"')?)?));
        }
        let length = self.rest.find([' ', ']', '}']).unwrap_or(self.rest.len());
        let (text, rest) = self.rest.split_at(length);
        self.rest = rest;
        if text == "*" { Ok(None) } else { Ok(Some(unescape(text)?)) }
    }

    fn eat_operator(&mut self) -> Option<Operator> {
        if self.eat_word(&["AND", "&&"]) {
            Some(Operator::And)
        } else if self.eat_word(&["OR", "||"]) {
            Some(Operator::Or)
        } else {
            None
        }
    }

    fn eat_modifier(&mut self) -> Result<Option<Modifier>> {
        let sign = if self.eat("+") {
            Modifier::Required
        } else if self.eat("-") || self.eat("!") {
            Modifier::Prohibited
        } else {
            return Ok(self.eat_word(&["NOT"]).then_some(Modifier::Prohibited));
        };
        if self.rest.starts_with(is_space) {
            return Err(self.syntax_error("a sign goes right before its value"));
        }
        Ok(Some(sign))
    }

    /// Consumes a field's name and its colon, if they come next.
    fn eat_field(&mut self) -> Result<Option<Target>> {
        let word = self.peek_word();
        let after_word = self.rest[word.len()..].trim_start_matches(is_space);
        if word.is_empty() || !after_word.starts_with(':') {
            return Ok(None);
        }
        let target = match unescape(word)?.as_str() {
            "*" => Target::AnyColumn,
            "_exists_" => Target::Exists,
            name => Target::Column(self.context.column(name)?),
        };
        self.eat(word);
        self.eat(":");
        Ok(Some(target))
    }

    fn skip_spaces(&mut self) {
        self.rest = self.rest.trim_start_matches(is_space);
    }

    /// Skips spaces, and consumes `token` if it comes next.
    fn eat(&mut self, token: &str) -> bool {
        self.skip_spaces();
        let Some(rest) = self.rest.strip_prefix(token) else { return false };
        self.rest = rest;
        true
    }

    /// Skips spaces, and returns the next word with its backslashes, without consuming the word. The word is empty if
    /// a sign or punctuation comes next.
    fn peek_word(&mut self) -> &'a str {
        self.skip_spaces();
        if self.rest.starts_with(['+', '-']) {
            return "";
        }
        &self.rest[..find_unescaped(self.rest, ends_word)]
    }

    /// Consumes the next word if it is one of `spellings`.
    fn eat_word(&mut self, spellings: &[&str]) -> bool {
        let word = self.peek_word();
        spellings.contains(&word) && self.eat(word)
    }

    /// Consumes the text up to and including the next unescaped `delimiter`, and returns the text before the delimiter.
    fn eat_until(&mut self, delimiter: char) -> Result<&'a str> {
        let (inner, rest) = self.rest.split_at(find_unescaped(self.rest, |character| character == delimiter));
        let Some(rest) = rest.strip_prefix(delimiter) else {
            return Err(self.syntax_error(&format!("a {delimiter} is not closed")));
        };
        self.rest = rest;
        Ok(inner)
    }

    /// Returns an error at the parser's current position.
    fn syntax_error(&self, message: &str) -> EsError {
        let consumed = &self.text[..self.text.len() - self.rest.len()];
        let position = consumed.chars().count() + 1;
        EsError::invalid(format!("cannot read the query at character {position}: {message}"))
    }
}

fn combine(clauses: Vec<Clause>) -> Condition {
    let mut must = Vec::new();
    let mut should = Vec::new();
    let mut must_not = Vec::new();
    for Clause { occur, condition } in clauses {
        match occur {
            Occur::Must => must.push(condition),
            Occur::Should => should.push(condition),
            Occur::MustNot => must_not.push(condition),
        }
    }
    // Beside a required clause, an optional clause affects only the score.
    if !must.is_empty() {
        should.clear();
    }
    Condition::boolean(must, should, must_not)
}

fn bound(value: Option<String>, is_included: bool) -> Bound<String> {
    match value {
        Some(value) if is_included => Included(value),
        Some(value) => Excluded(value),
        None => Unbounded,
    }
}

fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\t' | '\n' | '\r' | '\u{3000}')
}

fn is_wildcard(character: char) -> bool {
    matches!(character, '*' | '?')
}

fn ends_word(character: char) -> bool {
    is_space(character) || "!():^[]\"{}~/".contains(character)
}

/// Returns the offset of the first unescaped character that passes `predicate`, or else the length of `text`.
fn find_unescaped(text: &str, predicate: impl Fn(char) -> bool) -> usize {
    let mut characters = text.char_indices();
    while let Some((offset, character)) = characters.next() {
        if predicate(character) {
            return offset;
        }
        if character == '\\' {
            characters.next();
        }
    }
    text.len()
}

/// Removes the backslash from each escaped character.
fn unescape(text: &str) -> Result<String> {
    let mut unescaped = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            unescaped.push(character);
            continue;
        }
        match characters.next() {
            Some('u') => return Err(EsError::unsupported("\\u in a query: write the character itself")),
            Some(escaped) => unescaped.push(escaped),
            None => return Err(EsError::invalid("the query ends in a backslash")),
        }
    }
    Ok(unescaped)
}
