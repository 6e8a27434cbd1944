//! The arithmetic of a `bucket_script`: numbers, `params.NAME`, brackets and `+ - * /`.

use crate::problem::{Problem, Result};

const LONGEST: usize = 500;

pub enum Formula {
    Number {
        value: f64,
        is_whole: bool,
    },
    /// By its place among the names.
    Parameter(usize),
    Apply(char, Box<[Formula; 2]>),
}

struct Parser<'a> {
    rest: &'a str,
    names: &'a [&'a str],
}

impl Formula {
    pub fn parse(text: &str, names: &[&str]) -> Result<Formula> {
        let source = text.trim().trim_end_matches(';');
        let mut parser = Parser { rest: source.strip_prefix("return ").unwrap_or(source), names };
        let formula = (text.len() <= LONGEST).then(|| parser.operations(&["+-", "*/"])).flatten();
        formula.filter(|_| parser.rest.trim().is_empty()).ok_or_else(|| {
            Problem::unsupported(format!(
                "the script {text:?}: only + - * /, brackets, numbers and params.NAME of the buckets_path, in up to \
                 {LONGEST} bytes, with no whole number divided by another"
            ))
        })
    }

    /// Painless would round the quotient of two of these.
    fn is_whole(&self) -> bool {
        match self {
            Formula::Number { is_whole, .. } => *is_whole,
            Formula::Parameter(_) => false,
            Formula::Apply(_, sides) => sides.iter().all(Formula::is_whole),
        }
    }

    pub fn value(&self, parameters: &[f64]) -> f64 {
        match self {
            Formula::Number { value, .. } => *value,
            Formula::Parameter(place) => parameters[*place],
            Formula::Apply(operator, sides) => match (operator, sides.each_ref().map(|side| side.value(parameters))) {
                ('+', [a, b]) => a + b,
                ('-', [a, b]) => a - b,
                ('*', [a, b]) => a * b,
                (_, [a, b]) => a / b,
            },
        }
    }
}

impl Parser<'_> {
    fn sign(&mut self, signs: &str) -> Option<char> {
        let sign = self.rest.trim_start().chars().next().filter(|sign| signs.contains(*sign))?;
        self.rest = &self.rest.trim_start()[1..];
        Some(sign)
    }

    /// `levels` are the operators, those that bind least first.
    fn operations(&mut self, levels: &[&str]) -> Option<Formula> {
        let Some((signs, tighter)) = levels.split_first() else { return self.operand() };
        let mut left = self.operations(tighter)?;
        while let Some(sign) = self.sign(signs) {
            left = Some(Formula::Apply(sign, [left, self.operations(tighter)?].into()))
                .filter(|it| sign != '/' || !it.is_whole())?;
        }
        Some(left)
    }

    fn operand(&mut self) -> Option<Formula> {
        match self.sign("(-") {
            Some('(') => return self.operations(&["+-", "*/"]).filter(|_| self.sign(")").is_some()),
            Some(minus) => {
                return Some(Formula::Apply(
                    minus,
                    [Formula::Number { value: 0.0, is_whole: true }, self.operand()?].into(),
                ));
            }
            None => self.rest = self.rest.trim_start(),
        }
        let length =
            self.rest.find(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c)).unwrap_or(self.rest.len());
        let word;
        (word, self.rest) = self.rest.split_at(length);
        match word.strip_prefix("params.") {
            Some(name) => self.names.iter().position(|known| *known == name).map(Formula::Parameter),
            None if word.starts_with(|c: char| c.is_ascii_digit()) => {
                Some(Formula::Number { value: word.parse().ok()?, is_whole: word.parse::<u64>().is_ok() })
            }
            None => None,
        }
    }
}
