//! Lucene's query strings. They have no precedence: `AND` makes both its neighbours required, so `a OR b AND c` is
//! `b AND c`.

use std::ops::Bound;
use std::ops::Bound::{Excluded, Included, Unbounded};

use gridscope_schema::field::FieldKind;
use gridscope_store::indexes::{Column, ValueSource};

use crate::condition::{Condition, Reading, Shape};
use crate::problem::{Problem, Result};
use crate::{members, pattern};

const DEEPEST: usize = 12;
const MAX_CLAUSES: usize = 10_000;
/// Each is compiled, and tried on every value of its field.
const MAX_PATTERNS: usize = 32;

/// What a value with no field of its own is about.
#[derive(Clone, Copy)]
pub enum Subject {
    AnyColumn,
    Column(&'static Column),
    /// After `_exists_:`, a value names a column.
    Existence,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Occur {
    Must,
    Should,
    MustNot,
}

struct Parser<'a> {
    whole: &'a str,
    rest: &'a str,
    reading: &'a Reading,
    and_by_default: bool,
    clauses: usize,
    patterns: usize,
}

pub fn parse(text: &str, subject: Subject, and_by_default: bool, reading: &Reading) -> Result<Condition> {
    if text.trim().is_empty() {
        return Ok(Condition::NOTHING);
    }
    let mut parser = Parser { whole: text, rest: text, reading, and_by_default, clauses: 0, patterns: 0 };
    let condition = parser.query(subject, 0)?;
    if parser.rest.is_empty() { Ok(condition) } else { Err(parser.wrong("this ) closes nothing")) }
}

fn is_space(c: char) -> bool {
    " \t\n\r\u{3000}".contains(c)
}

/// How long `text` is up to the first character that `ends` it and has no backslash before it.
fn length_until(text: &str, ends: impl Fn(char) -> bool) -> usize {
    let mut is_escaped = false;
    let end = text.find(|c| {
        let was_escaped = std::mem::replace(&mut is_escaped, false);
        is_escaped = !was_escaped && c == '\\';
        !was_escaped && ends(c)
    });
    end.unwrap_or(text.len())
}

fn unescaped(text: &str) -> Result<String> {
    let (mut plain, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        plain.push(match character {
            '\\' => match characters.next() {
                Some('u') => return Err(Problem::unsupported("\\u in a query: write the character itself")),
                escaped => escaped.ok_or_else(|| Problem::wrong("the query ends in a backslash"))?,
            },
            other => other,
        });
    }
    Ok(plain)
}

impl<'a> Parser<'a> {
    fn wrong(&self, problem: &str) -> Problem {
        let place = self.whole[..self.whole.len() - self.rest.len()].chars().count() + 1;
        Problem::wrong(format!("cannot read the query at character {place}: {problem}"))
    }

    fn eat(&mut self, start: &str) -> bool {
        self.rest = self.rest.trim_start_matches(is_space);
        self.rest.strip_prefix(start).inspect(|rest| self.rest = rest).is_some()
    }

    /// The next word, with its backslashes. It is not taken.
    fn word(&mut self) -> &'a str {
        self.eat("");
        let length = length_until(self.rest, |c| is_space(c) || "!():^[]\"{}~/".contains(c));
        if self.rest.starts_with(['+', '-']) { "" } else { &self.rest[..length] }
    }

    fn eat_word(&mut self, spellings: &[&str]) -> bool {
        let word = self.word();
        spellings.contains(&word) && self.eat(word)
    }

    /// What lies before `end`, which is taken too.
    fn enclosed(&mut self, end: char) -> Result<&'a str> {
        let (inner, rest) = self.rest.split_at(length_until(self.rest, |c| c == end));
        self.rest = rest.strip_prefix(end).ok_or_else(|| self.wrong(&format!("a {end} is not closed")))?;
        Ok(inner)
    }

    fn query(&mut self, subject: Subject, depth: usize) -> Result<Condition> {
        let mut clauses: Vec<(Occur, Condition)> = Vec::new();
        let mut follows_bare_word = false;
        while clauses.is_empty() || !(self.rest.is_empty() || self.rest.starts_with(')')) {
            let is_and = !clauses.is_empty() && self.eat_word(&["AND", "&&"]);
            let is_or = !clauses.is_empty() && !is_and && self.eat_word(&["OR", "||"]);
            let is_required = self.eat("+");
            let has_sign = is_required || self.eat("-") || self.eat("!");
            if has_sign && self.rest.starts_with(is_space) {
                return Err(self.wrong("a sign goes right before its value"));
            }
            let is_forbidden = !is_required && (has_sign || self.eat_word(&["NOT"]));
            let (start, word) = (self.rest.trim_start_matches(is_space), self.word());
            let condition = self.clause(subject, depth)?;

            // Elasticsearch takes such a run of words as one value, which is rarely what is meant.
            let is_plain =
                start.len() - self.rest.len() == word.len() && length_until(word, |c| "*?".contains(c)) == word.len();
            let is_bare = is_plain && !(is_and || is_or || is_required || is_forbidden);
            if is_bare && follows_bare_word {
                return Err(Problem::unsupported(format!(
                    "two words side by side, as before {word:?}: put them in quotes, or join them with AND or OR"
                )));
            }
            follows_bare_word = is_bare;

            if let Some((before, _)) = clauses.last_mut().filter(|(before, _)| *before != Occur::MustNot) {
                *before = if is_and {
                    Occur::Must
                } else if is_or && self.and_by_default {
                    Occur::Should
                } else {
                    *before
                };
            }
            let is_must = if self.and_by_default { !is_or } else { is_required || is_and };
            clauses.push((
                if is_forbidden {
                    Occur::MustNot
                } else if is_must {
                    Occur::Must
                } else {
                    Occur::Should
                },
                condition,
            ));
            self.eat("");
        }
        let mut taken =
            |wanted| Vec::from_iter(clauses.extract_if(.., |(occur, _)| *occur == wanted).map(|(_, it)| it));
        let (required, forbidden) = (taken(Occur::Must), taken(Occur::MustNot));
        let one_of = if required.is_empty() { taken(Occur::Should) } else { Vec::new() };
        Ok(Condition::of_clauses(required, one_of, forbidden))
    }

    fn clause(&mut self, mut subject: Subject, depth: usize) -> Result<Condition> {
        self.clauses += 1;
        if depth > DEEPEST || self.clauses > MAX_CLAUSES {
            return Err(self.wrong(&format!("a query may have {MAX_CLAUSES} clauses, in brackets {DEEPEST} deep")));
        }
        let word = self.word();
        if !word.is_empty() && self.rest[word.len()..].trim_start_matches(is_space).starts_with(':') {
            subject = match unescaped(word)?.as_str() {
                "*" => Subject::AnyColumn,
                "_exists_" => Subject::Existence,
                name => Subject::Column(members::column(self.reading.index, name)?),
            };
            _ = self.eat(word) && self.eat(":");
        }
        let condition = if self.eat("(") {
            let inner = self.query(subject, depth + 1)?;
            self.eat(")").then_some(inner).ok_or_else(|| self.wrong("a ( is not closed"))?
        } else {
            self.value(subject)?
        };
        match self.rest.trim_start_matches(is_space).chars().next() {
            Some('^') => Err(Problem::unsupported("boosts (^) in a query")),
            Some('~') => Err(Problem::unsupported("fuzzy or proximity searches (~)")),
            _ => Ok(condition),
        }
    }

    fn value(&mut self, subject: Subject) -> Result<Condition> {
        if self.eat("\"") {
            let text = unescaped(self.enclosed('"')?)?;
            return self.equal(subject, &text);
        }
        if self.eat("/") {
            let inner = self.enclosed('/')?;
            return self.shaped(subject, Shape::Pattern(pattern::regular(inner)?));
        }
        if let Some(is_included) = self.eat("[").then_some(true).or_else(|| self.eat("{").then_some(false)) {
            return self.bracketed_range(subject, is_included);
        }
        let word = self.word();
        if word.is_empty() || ["AND", "OR", "NOT", "&&", "||"].contains(&word) {
            return Err(
                self.wrong("expected a value; a sign such as - or / in one needs quotes, or a backslash before it")
            );
        }
        self.eat(word);
        let before_wildcard = length_until(word, |c| "*?".contains(c));
        match (subject, &word[before_wildcard..]) {
            (Subject::AnyColumn, "*") if word == "*" => Ok(Condition::EVERYTHING),
            (Subject::Column(column), "*") if word == "*" => Ok(Condition::exists(column)),
            (_, "") => self.plain(subject, &unescaped(word)?),
            (_, "*") => self.shaped(subject, Shape::Prefix(unescaped(&word[..before_wildcard])?)),
            _ => self.shaped(subject, Shape::Pattern(pattern::wildcard(word)?)),
        }
    }

    fn plain(&mut self, subject: Subject, text: &str) -> Result<Condition> {
        let after = |sign: &str| text.strip_prefix(sign).filter(|rest| !rest.is_empty()).map(String::from);
        let low = after(">=").map(Included).or_else(|| after(">").map(Excluded));
        let high = after("<=").map(Included).or_else(|| after("<").map(Excluded));
        if low.is_none() && high.is_none() || !matches!(subject, Subject::Column(_)) {
            return self.equal(subject, text);
        }
        self.range(subject, low.unwrap_or(Unbounded), high.unwrap_or(Unbounded))
    }

    fn equal(&self, subject: Subject, text: &str) -> Result<Condition> {
        let index = self.reading.index;
        match subject {
            Subject::Column(column) => self.reading.equal(column, text),
            Subject::Existence => members::column(index, text).map(Condition::exists),
            Subject::AnyColumn => {
                Ok(Condition::Any(index.columns().iter().filter_map(|it| self.reading.equal(it, text).ok()).collect()))
            }
        }
    }

    fn shaped(&mut self, subject: Subject, shape: Shape) -> Result<Condition> {
        self.patterns += usize::from(!matches!(shape, Shape::Prefix(_)));
        if self.patterns > MAX_PATTERNS {
            return Err(self.wrong(&format!("a query may have {MAX_PATTERNS} patterns")));
        }
        let is_listed =
            |column: &&Column| !matches!(column.source, ValueSource::Row(field) if field.kind() == FieldKind::Key);
        match subject {
            Subject::Column(column) => Condition::text(column, shape),
            Subject::Existence => Err(Problem::unsupported("a pattern after _exists_")),
            Subject::AnyColumn => {
                let columns = self.reading.index.columns().iter().filter(is_listed);
                Ok(Condition::Any(columns.filter_map(|column| Condition::text(column, shape.clone()).ok()).collect()))
            }
        }
    }

    fn range(&self, subject: Subject, low: Bound<String>, high: Bound<String>) -> Result<Condition> {
        let Subject::Column(column) = subject else { return Err(self.wrong("a range needs a field")) };
        self.reading.range(column, low, high)
    }

    fn bracketed_range(&mut self, subject: Subject, low_is_included: bool) -> Result<Condition> {
        let end = |parser: &mut Self| {
            if parser.eat("\"") {
                return unescaped(parser.enclosed('"')?).map(Some);
            }
            let (text, rest) = parser.rest.split_at(parser.rest.find([' ', ']', '}']).unwrap_or(parser.rest.len()));
            parser.rest = rest;
            (text != "*").then(|| unescaped(text)).transpose()
        };
        let (low, has_to, high) = (end(self)?, self.eat("TO "), end(self)?);
        let high_is_included = self.eat("]");
        if !has_to || !(high_is_included || self.eat("}")) {
            return Err(self.wrong("a range is like [1 TO 5], {1 TO 5} or [1 TO *]"));
        }
        let bound =
            |end: Option<String>, is_included| end.map_or(Unbounded, if is_included { Included } else { Excluded });
        self.range(subject, bound(low, low_is_included), bound(high, high_is_included))
    }
}
