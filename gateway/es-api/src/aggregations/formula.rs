//! The arithmetic of a `bucket_script`: numbers, `params.NAME`, brackets and `+ - * /`.

use crate::error::{EsError, Result};

/// The maximum length of a script. This also limits how deep the parser recurses.
const MAX_SCRIPT_BYTES: usize = 500;

pub enum Formula {
    Number {
        value: f64,
        is_integer: bool,
    },
    /// The parameter at this position in the list of names that the formula was parsed with.
    Parameter(usize),
    Binary {
        operator: Operator,
        left: Box<Formula>,
        right: Box<Formula>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Formula {
    pub fn parse(script: &str, parameter_names: &[&str]) -> Result<Formula> {
        parse_script(script, parameter_names).ok_or_else(|| {
            EsError::unsupported(format!(
                "the script {script:?}: only + - * /, brackets, numbers and params.NAME of the buckets_path, in up to \
                 {MAX_SCRIPT_BYTES} bytes, with no whole number divided by another"
            ))
        })
    }

    /// Computes the formula. `parameters` are in the order of the names that the formula was parsed with.
    pub fn evaluate(&self, parameters: &[f64]) -> f64 {
        match self {
            Formula::Number { value, .. } => *value,
            Formula::Parameter(position) => parameters[*position],
            Formula::Binary { operator, left, right } => {
                let left = left.evaluate(parameters);
                let right = right.evaluate(parameters);
                match operator {
                    Operator::Add => left + right,
                    Operator::Subtract => left - right,
                    Operator::Multiply => left * right,
                    Operator::Divide => left / right,
                }
            }
        }
    }

    /// Joins two formulas. Returns `None` for a division of two integers, whose quotient Painless would truncate.
    fn binary(left: Formula, operator: Operator, right: Formula) -> Option<Formula> {
        if operator == Operator::Divide && left.is_integer() && right.is_integer() {
            return None;
        }
        Some(Formula::Binary { operator, left: left.into(), right: right.into() })
    }

    /// Whether the formula would have an integer type in Painless, Elasticsearch's scripting language.
    fn is_integer(&self) -> bool {
        match self {
            Formula::Number { is_integer, .. } => *is_integer,
            Formula::Parameter(_) => false,
            Formula::Binary { left, right, .. } => left.is_integer() && right.is_integer(),
        }
    }
}

fn parse_script(script: &str, parameter_names: &[&str]) -> Option<Formula> {
    if script.len() > MAX_SCRIPT_BYTES {
        return None;
    }
    let statement = script.trim().trim_end_matches(';');
    let expression = statement.strip_prefix("return ").unwrap_or(statement);
    let mut parser = Parser { rest: expression, parameter_names };
    let formula = parser.sum()?;
    parser.rest.trim().is_empty().then_some(formula)
}

/// A recursive descent parser. Each method returns `None` for text that is not supported.
struct Parser<'a> {
    rest: &'a str,
    parameter_names: &'a [&'a str],
}

impl Parser<'_> {
    fn sum(&mut self) -> Option<Formula> {
        let mut formula = self.product()?;
        while let Some(operator) = self.eat_operator([('+', Operator::Add), ('-', Operator::Subtract)]) {
            formula = Formula::binary(formula, operator, self.product()?)?;
        }
        Some(formula)
    }

    fn product(&mut self) -> Option<Formula> {
        let mut formula = self.operand()?;
        while let Some(operator) = self.eat_operator([('*', Operator::Multiply), ('/', Operator::Divide)]) {
            formula = Formula::binary(formula, operator, self.operand()?)?;
        }
        Some(formula)
    }

    fn operand(&mut self) -> Option<Formula> {
        if self.eat('(') {
            let inner = self.sum()?;
            return self.eat(')').then_some(inner);
        }
        if self.eat('-') {
            let zero = Formula::Number { value: 0.0, is_integer: true };
            return Formula::binary(zero, Operator::Subtract, self.operand()?);
        }
        let is_word_character = |character: char| character.is_ascii_alphanumeric() || matches!(character, '.' | '_');
        let length = self.rest.find(|character| !is_word_character(character)).unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(length);
        self.rest = rest;
        if let Some(name) = word.strip_prefix("params.") {
            return self.parameter_names.iter().position(|known| *known == name).map(Formula::Parameter);
        }
        if !word.starts_with(|character: char| character.is_ascii_digit()) {
            return None;
        }
        Some(Formula::Number { value: word.parse().ok()?, is_integer: word.parse::<u64>().is_ok() })
    }

    fn eat_operator(&mut self, operators: [(char, Operator); 2]) -> Option<Operator> {
        for (sign, operator) in operators {
            if self.eat(sign) {
                return Some(operator);
            }
        }
        None
    }

    /// Skips white space, and consumes `sign` if it comes next.
    fn eat(&mut self, sign: char) -> bool {
        self.rest = self.rest.trim_start();
        let Some(rest) = self.rest.strip_prefix(sign) else { return false };
        self.rest = rest;
        true
    }
}
