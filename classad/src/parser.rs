//! Expressions in the old and the new syntax, which differ only in how strings escape.

use std::str::FromStr;
use std::sync::Arc;

use nom::branch::alt;
use nom::bytes::complete::{take_while, take_while_m_n};
use nom::character::complete::{char, digit0, digit1, one_of, satisfy};
use nom::combinator::{opt, recognize};
use nom::error::ErrorKind;
use nom::{IResult, Parser};

use crate::{BinaryOp, Expr, Record, Syntax, UnaryOp, json, limits};

/// Why text is not an expression.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} at character {}", offset + 1)]
pub struct ParseError {
    /// The position of the problem, in bytes from the start of the text.
    pub offset: usize,
    pub problem: &'static str,
}

/// A parse error whose position is still counted from the end of the input.
pub(crate) struct RawError {
    remaining: usize,
    problem: &'static str,
}

impl nom::error::ParseError<&[u8]> for RawError {
    fn from_error_kind(input: &[u8], _: ErrorKind) -> Self {
        RawError { remaining: input.len(), problem: "expected a value" }
    }

    fn append(_: &[u8], _: ErrorKind, other: Self) -> Self {
        other
    }
}

pub(crate) type Parsed<'a, T> = IResult<&'a [u8], T, RawError>;

pub(crate) fn stop<'a, T>(input: &'a [u8], problem: &'static str) -> Parsed<'a, T> {
    Err(nom::Err::Failure(RawError { remaining: input.len(), problem }))
}

pub(crate) const TOO_DEEP: &str = "nested more than 200 levels deep";

impl Expr {
    /// Parses the whole of `text`.
    pub fn parse(text: &[u8], syntax: Syntax) -> Result<Expr, ParseError> {
        let parsed = match syntax {
            Syntax::Json => json::value(text, 0),
            Syntax::Old | Syntax::New => Grammar { old_strings: syntax == Syntax::Old, depth: 0 }.expression(text),
        };
        let RawError { remaining, problem } = match parsed {
            Ok((rest, expr)) if blank(rest).is_empty() => return Ok(expr),
            Ok((rest, _)) => RawError { remaining: blank(rest).len(), problem: "expected an operator" },
            Err(nom::Err::Error(stop) | nom::Err::Failure(stop)) => stop,
            Err(nom::Err::Incomplete(_)) => RawError { remaining: 0, problem: "expected a value" },
        };
        Err(ParseError { offset: text.len() - remaining, problem })
    }
}

/// Parses the old syntax, as HTCondor's tools do with an expression on the command line.
impl FromStr for Expr {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Expr::parse(text.as_bytes(), Syntax::Old)
    }
}

/// Skips white space and comments.
pub(crate) fn blank(mut input: &[u8]) -> &[u8] {
    loop {
        input = input.trim_ascii_start();
        input = match input {
            [b'/', b'/', rest @ ..] => memchr::memchr(b'\n', rest).map_or(&[], |end| &rest[end..]),
            [b'/', b'*', rest @ ..] => match memchr::memmem::find(rest, b"*/") {
                Some(end) => &rest[end + 2..],
                None => return input,
            },
            _ => return input,
        };
    }
}

/// Returns the input after `symbol`, if `symbol` is the next token.
pub(crate) fn after(input: &[u8], symbol: u8) -> Option<&[u8]> {
    blank(input).strip_prefix(&[symbol])
}

pub(crate) fn expect<'a>(input: &'a [u8], symbol: u8, problem: &'static str) -> Parsed<'a, ()> {
    after(input, symbol).map_or_else(|| stop(blank(input), problem), |rest| Ok((rest, ())))
}

pub(crate) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn word(input: &[u8]) -> Parsed<'_, &[u8]> {
    recognize((satisfy(|c| c.is_ascii_alphabetic() || c == '_'), take_while(is_name_byte))).parse(input)
}

/// Parses an attribute name, bare or in single quotes.
pub(crate) fn name(input: &[u8]) -> Parsed<'_, Box<str>> {
    let input = blank(input);
    if let [b'\'', rest @ ..] = input {
        let (rest, bytes) = new_string(rest, b'\'')?;
        return Ok((rest, String::from_utf8_lossy(&bytes).into()));
    }
    match word(input) {
        Ok((rest, bytes)) => Ok((rest, String::from_utf8_lossy(bytes).into())),
        Err(_) => stop(input, "expected an attribute name"),
    }
}

pub(crate) fn number(input: &[u8]) -> Parsed<'_, Expr> {
    let mantissa = alt((recognize((digit0, char('.'), digit1)), digit1));
    let exponent = (one_of("eE"), opt(one_of("+-")), digit1);
    let (rest, digits) = recognize((opt(char('-')), mantissa, opt(exponent))).parse(input)?;
    let text = std::str::from_utf8(digits).unwrap_or_default();
    let parsed = if text.contains(['.', 'e', 'E']) {
        text.parse().ok().map(Expr::Real)
    } else {
        text.parse().ok().map(Expr::Int)
    };
    // Older HTCondor versions accepted a size such as `2G`, and their files still contain such sizes.
    if let Ok((after_unit, [unit])) = word(rest)
        && let Some(power) = b"BKMGT".iter().position(|known| known.eq_ignore_ascii_case(unit))
    {
        return Ok((after_unit, Expr::Real(text.parse().unwrap_or(0.0) * 1024f64.powi(power as i32))));
    }
    parsed.map_or_else(|| stop(input, "the number does not fit in 64 bits"), |expr| Ok((rest, expr)))
}

/// Parses a string in the old syntax. The only escape is `\"`, which is no escape at the very end of the value.
fn old_string(mut input: &[u8]) -> Parsed<'_, Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(quote) = memchr::memchr(b'"', input) {
        let (text, rest) = (&input[..quote], &input[quote + 1..]);
        match text.strip_suffix(b"\\") {
            Some(unescaped) if !rest.trim_ascii_start().is_empty() => {
                bytes.extend_from_slice(unescaped);
                bytes.push(b'"');
            }
            _ => {
                bytes.extend_from_slice(text);
                return Ok((rest, bytes));
            }
        }
        input = rest;
    }
    stop(&[], "the string has no closing quote")
}

/// Parses a string in the new syntax, which has C's escapes, with up to three octal digits for any byte.
fn new_string(mut input: &[u8], quote: u8) -> Parsed<'_, Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(special) = memchr::memchr2(quote, b'\\', input) {
        bytes.extend_from_slice(&input[..special]);
        let rest = &input[special + 1..];
        if input[special] == quote {
            return Ok((rest, bytes));
        }
        let Some(&escaped) = rest.first() else { break };
        let max_digits = if escaped <= b'3' { 3 } else { 2 };
        let (after_digits, digits) = take_while_m_n(0, max_digits, |b| matches!(b, b'0'..=b'7')).parse(rest)?;
        if digits.is_empty() {
            bytes.push(control_character(escaped).unwrap_or(escaped));
            input = &rest[1..];
        } else {
            bytes.push(digits.iter().fold(0, |byte, digit| byte * 8 + (digit - b'0')));
            input = after_digits;
        }
    }
    stop(&[], "the string has no closing quote")
}

/// The letters that stand for control characters after a backslash.
pub(crate) const ESCAPES: [(u8, u8); 7] =
    [(b'a', 7), (b'b', 8), (b't', 9), (b'n', 10), (b'v', 11), (b'f', 12), (b'r', 13)];

pub(crate) fn control_character(letter: u8) -> Option<u8> {
    ESCAPES.iter().find(|(known, _)| *known == letter).map(|(_, byte)| *byte)
}

fn binary_operator(input: &[u8]) -> Option<(&[u8], BinaryOp)> {
    let input = blank(input);
    match *input.first()? {
        b')' | b',' | b';' | b'}' | b']' => None,
        b'i' | b'I' => match word(input).ok()? {
            (rest, text) if text.eq_ignore_ascii_case(b"is") => Some((rest, BinaryOp::Is)),
            (rest, text) if text.eq_ignore_ascii_case(b"isnt") => Some((rest, BinaryOp::Isnt)),
            _ => None,
        },
        _ => BinaryOp::SPELLINGS.iter().find_map(|(text, op)| Some((input.strip_prefix(text.as_bytes())?, *op))),
    }
}

#[derive(Clone, Copy)]
struct Grammar {
    old_strings: bool,
    depth: usize,
}

impl Grammar {
    fn deeper(self, input: &[u8]) -> Result<Self, nom::Err<RawError>> {
        if self.depth >= limits::NESTING {
            return Err(nom::Err::Failure(RawError { remaining: input.len(), problem: TOO_DEEP }));
        }
        Ok(Grammar { depth: self.depth + 1, ..self })
    }

    fn expression(self, input: &[u8]) -> Parsed<'_, Expr> {
        let inner = self.deeper(input)?;
        let (input, condition) = inner.binary(input, 0)?;
        let Some(input) = after(input, b'?') else { return Ok((input, condition)) };
        if let Some(input) = after(input, b':') {
            let (input, fallback) = inner.expression(input)?;
            // This operator is printed as `?:`, which binds tighter than the `? :` that was parsed here.
            let condition = Expr::Parens(condition.into());
            let is_loose = matches!(fallback, Expr::Chain(..) | Expr::Conditional(_) | Expr::Default(..));
            let fallback = if is_loose { Expr::Parens(fallback.into()) } else { fallback };
            return Ok((input, Expr::Default(condition.into(), fallback.into())));
        }
        let (input, then) = inner.expression(input)?;
        let (input, ()) = expect(input, b':', "expected ':'")?;
        let (input, otherwise) = inner.expression(input)?;
        Ok((input, Expr::Conditional(Box::new([condition, then, otherwise]))))
    }

    /// Parses a chain of the binary operators whose precedence is above `floor`.
    fn binary(self, input: &[u8], floor: u8) -> Parsed<'_, Expr> {
        let (mut input, mut left) = self.unary(input)?;
        let mut chained = None;
        while let Some((rest, op)) = binary_operator(input).filter(|(_, op)| op.precedence() > floor) {
            let (rest, right) = self.binary(rest, op.precedence())?;
            match &mut left {
                Expr::Chain(_, operands) if chained == Some(op.precedence()) => operands.push((op, right)),
                _ => left = Expr::Chain(left.into(), vec![(op, right)]),
            }
            chained = Some(op.precedence());
            input = rest;
        }
        Ok((input, left))
    }

    fn unary(self, input: &[u8]) -> Parsed<'_, Expr> {
        let input = blank(input);
        let op = match input {
            [b'-', b'0'..=b'9', ..] => return self.postfix(input),
            [b'-', ..] => UnaryOp::Minus,
            [b'+', ..] => UnaryOp::Plus,
            [b'!', ..] => UnaryOp::Not,
            [b'~', ..] => UnaryOp::BitNot,
            _ => return self.postfix(input),
        };
        let (input, operand) = self.deeper(input)?.unary(&input[1..])?;
        Ok((input, Expr::Unary(op, operand.into())))
    }

    fn postfix(mut self, input: &[u8]) -> Parsed<'_, Expr> {
        let (start, (mut input, mut base)) = (self.depth, self.primary(input)?);
        loop {
            (input, base) = match blank(input) {
                [b'.', rest @ ..] => {
                    let (rest, name) = name(rest)?;
                    (rest, Expr::Select(base.into(), name))
                }
                [b'[', rest @ ..] => {
                    let (rest, index) = self.expression(rest)?;
                    let (rest, ()) = expect(rest, b']', "expected ']'")?;
                    (rest, Expr::Index(base.into(), index.into()))
                }
                // HTCondor binds `?:` tighter than any other operator, but `? :` like a conditional.
                [b'?', b':', rest @ ..] => {
                    let (rest, fallback) = self.deeper(rest)?.unary(rest)?;
                    (rest, Expr::Default(base.into(), fallback.into()))
                }
                // A suffix nests the whole preceding expression one level deeper.
                _ if self.depth > start && start + base.height() > limits::NESTING => return stop(input, TOO_DEEP),
                _ => return Ok((input, base)),
            };
            self = self.deeper(input)?;
        }
    }

    fn primary(self, input: &[u8]) -> Parsed<'_, Expr> {
        match input {
            [b'0'..=b'9' | b'-', ..] | [b'.', b'0'..=b'9', ..] => number(input),
            [b'"', rest @ ..] => {
                let (rest, bytes) = if self.old_strings { old_string(rest) } else { new_string(rest, b'"') }?;
                Ok((rest, Expr::Str(bytes.into())))
            }
            [b'(', rest @ ..] => {
                let (rest, inner) = self.expression(rest)?;
                let (rest, ()) = expect(rest, b')', "expected ')'")?;
                Ok((rest, Expr::Parens(inner.into())))
            }
            [b'{', rest @ ..] => {
                let (rest, items) = self.sequence(rest, b'}', "expected ',' or '}'")?;
                Ok((rest, Expr::List(items.into())))
            }
            [b'[', rest @ ..] => self.record(rest),
            [b'.', rest @ ..] => name(rest).map(|(rest, name)| (rest, Expr::RootAttr(name))),
            [b'\'', ..] => name(input).map(|(rest, name)| (rest, Expr::Attr(name))),
            _ => self.named(input),
        }
    }

    /// Parses a keyword, a function call or an attribute reference.
    fn named(self, input: &[u8]) -> Parsed<'_, Expr> {
        let (input, text) = word(input)?;
        if let Some(literal) = keyword(text) {
            return Ok((input, literal));
        }
        let name = String::from_utf8_lossy(text).into();
        let Some(input) = after(input, b'(') else { return Ok((input, Expr::Attr(name))) };
        let (input, arguments) = self.sequence(input, b')', "expected ',' or ')'")?;
        Ok((input, Expr::Call(name, arguments)))
    }

    fn sequence<'a>(self, mut input: &'a [u8], close: u8, problem: &'static str) -> Parsed<'a, Vec<Expr>> {
        let mut items = Vec::new();
        loop {
            if let Some(rest) = after(input, close) {
                return Ok((rest, items));
            }
            let (rest, item) = self.expression(input)?;
            items.push(item);
            // Old ads separate a function's arguments with semicolons.
            match after(rest, b',').or_else(|| after(rest, b';').filter(|_| close == b')')) {
                Some(rest) => input = rest,
                None => return expect(rest, close, problem).map(|(rest, ())| (rest, items)),
            }
        }
    }

    fn record(self, mut input: &[u8]) -> Parsed<'_, Expr> {
        let mut record = Record::default();
        loop {
            while let Some(rest) = after(input, b';') {
                input = rest;
            }
            if let Some(rest) = after(input, b']') {
                return Ok((rest, Expr::Record(Arc::new(record))));
            }
            let (rest, key) = name(input)?;
            let (rest, ()) = expect(rest, b'=', "expected '='")?;
            let (rest, value) = self.expression(rest)?;
            if !matches!(blank(rest), [b';' | b']', ..]) {
                return stop(blank(rest), "expected ';' or ']'");
            }
            record.0.push((key, value));
            input = rest;
        }
    }
}

pub(crate) fn keyword(text: &[u8]) -> Option<Expr> {
    match text.len() {
        4 if text.eq_ignore_ascii_case(b"true") => Some(Expr::Bool(true)),
        5 if text.eq_ignore_ascii_case(b"false") => Some(Expr::Bool(false)),
        5 if text.eq_ignore_ascii_case(b"error") => Some(Expr::Error),
        9 if text.eq_ignore_ascii_case(b"undefined") => Some(Expr::Undefined),
        _ => None,
    }
}
