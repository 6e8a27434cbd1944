//! Values in HTCondor's JSON, which is not quite JSON: strings hold bytes that need not be UTF-8, and an expression
//! is a string of the form `/Expr(...)/`.

use std::sync::Arc;

use crate::parser::{Parsed, TOO_DEEP, after, blank, control_character, expect, number, stop};
use crate::{Expr, Record, Syntax, limits};

pub(crate) fn value(input: &[u8], depth: usize) -> Parsed<'_, Expr> {
    let input = blank(input);
    if depth >= limits::NESTING {
        return stop(input, TOO_DEEP);
    }
    match input {
        [b'"', ..] => {
            let (rest, bytes) = string(input)?;
            let Some(code) = bytes.strip_prefix(b"/Expr(").and_then(|code| code.strip_suffix(b")/")) else {
                return Ok((rest, Expr::Str(bytes.into())));
            };
            match Expr::parse(code, Syntax::New) {
                Ok(expr) => Ok((rest, expr)),
                Err(error) => stop(input, error.problem),
            }
        }
        [b'[', rest @ ..] => {
            let (rest, items) = separated(rest, b']', |input| value(input, depth + 1))?;
            Ok((rest, Expr::List(items.into())))
        }
        [b'{', rest @ ..] => {
            let (rest, members) = separated(rest, b'}', |input| {
                let (input, name) = string(blank(input))?;
                let (input, ()) = expect(input, b':', "expected ':'")?;
                let (input, member) = value(input, depth + 1)?;
                Ok((input, (String::from_utf8_lossy(&name).into(), member)))
            })?;
            Ok((rest, Expr::Record(Arc::new(Record(members)))))
        }
        [b't', b'r', b'u', b'e', rest @ ..] => Ok((rest, Expr::Bool(true))),
        [b'f', b'a', b'l', b's', b'e', rest @ ..] => Ok((rest, Expr::Bool(false))),
        [b'n', b'u', b'l', b'l', rest @ ..] => Ok((rest, Expr::Undefined)),
        _ => number(input),
    }
}

fn separated<'a, T>(mut input: &'a [u8], close: u8, item: impl Fn(&'a [u8]) -> Parsed<'a, T>) -> Parsed<'a, Vec<T>> {
    let mut items = Vec::new();
    loop {
        if let Some(rest) = after(input, close) {
            return Ok((rest, items));
        }
        if !items.is_empty() {
            (input, ()) = expect(input, b',', "expected ','")?;
        }
        let (rest, parsed) = item(input)?;
        items.push(parsed);
        input = rest;
    }
}

pub(crate) fn string(input: &[u8]) -> Parsed<'_, Vec<u8>> {
    let Some(mut input) = input.strip_prefix(b"\"") else { return stop(input, "expected a string") };
    let mut bytes = Vec::new();
    while let Some(special) = memchr::memchr2(b'"', b'\\', input) {
        bytes.extend_from_slice(&input[..special]);
        input = &input[special..];
        match input {
            [b'"', rest @ ..] => return Ok((rest, bytes)),
            [b'\\', b'u', ..] => {
                let mut units = Vec::new();
                while let Some(unit) = utf16_unit(input) {
                    units.push(unit);
                    input = &input[6..];
                }
                if units.is_empty() {
                    return stop(input, "expected four hexadecimal digits");
                }
                bytes.extend_from_slice(String::from_utf16_lossy(&units).as_bytes());
            }
            [b'\\', escaped, rest @ ..] => {
                bytes.push(control_character(*escaped).unwrap_or(*escaped));
                input = rest;
            }
            _ => break,
        }
    }
    stop(&[], "the string has no closing quote")
}

fn utf16_unit(input: &[u8]) -> Option<u16> {
    let digits = input.strip_prefix(b"\\u")?.get(..4)?;
    u16::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
}
