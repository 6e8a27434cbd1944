//! Functions of strings and version numbers.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::eval::{Evaluated, Evaluator};
use crate::{Syntax, Value, print};

/// Converts any defined value to a string.
pub fn text(value: &Value) -> Option<Arc<[u8]>> {
    let mut out = Vec::new();
    match value {
        Value::Undefined | Value::Error => return None,
        Value::Str(bytes) => return Some(bytes.clone()),
        Value::AbsTime(seconds, offset) => out = print::date(*seconds, *offset).into(),
        Value::RelTime(seconds) => out = print::span(*seconds).into(),
        _ => value.write_in(Syntax::New, &mut out),
    }
    Some(out.into())
}

/// Implements `strcat` and `join`. An undefined argument makes `strcat` undefined, and is skipped by `join`.
pub fn concatenate(evaluator: &mut Evaluator, join: bool, values: &[Value]) -> Evaluated {
    let nothing = Value::string("");
    let (separator, parts) = match values {
        _ if !join => (&nothing, values),
        [Value::List(list)] => (&nothing, &list.items[..]),
        [separator, Value::List(list)] => (separator, &list.items[..]),
        [separator, parts @ ..] => (separator, parts),
        [] => return Ok(nothing),
    };
    if separator.is_error() {
        return Ok(Value::Error);
    }
    let glue = text(separator).unwrap_or_default();
    let mut out = Vec::new();
    for part in parts {
        let part = match text(part) {
            Some(part) => part,
            None if join && part.is_undefined() => continue,
            None => return Ok(part.clone()),
        };
        evaluator.spend_bytes(glue.len() + part.len())?;
        if !out.is_empty() {
            out.extend_from_slice(&glue);
        }
        out.extend_from_slice(&part);
    }
    let only_undefined = parts.iter().all(Value::is_undefined) && (separator.is_undefined() || !parts.is_empty());
    Ok(if only_undefined { Value::Undefined } else { Value::string(out) })
}

/// Implements `substr`. A negative offset counts from the end, and a negative length drops that many bytes at the end.
pub fn substring(values: &[Value]) -> Option<Value> {
    if values.iter().any(Value::is_undefined) {
        return Some(Value::Undefined);
    }
    let (text, offset, length) = match values {
        [Value::Str(text), Value::Int(offset)] => (text, *offset, i64::MAX),
        [Value::Str(text), Value::Int(offset), Value::Int(length)] => (text, *offset, *length),
        _ => return None,
    };
    let size = text.len() as i64;
    let start = if offset < 0 { size + offset } else { offset }.clamp(0, size);
    let end = if length < 0 { size + length } else { start.saturating_add(length) }.clamp(start, size);
    Some(Value::string(&text[start as usize..end as usize]))
}

pub fn compare(a: &Value, b: &Value, result: impl Fn(&[u8], &[u8]) -> Value) -> Option<Value> {
    if a.is_undefined() || b.is_undefined() {
        return Some(Value::Undefined);
    }
    Some(result(&text(a)?, &text(b)?))
}

/// Compares two versions as `strverscmp` does, and returns a negative, zero or positive number. Digits compare as
/// numbers, and more leading zeros come first.
pub fn version_difference(a: &[u8], b: &[u8]) -> i64 {
    let common = a.iter().zip(b).take_while(|(x, y)| x == y).count();
    let byte_at = |text: &[u8]| text.get(common).map_or(0, |byte| i64::from(*byte as i8));
    let by_byte = byte_at(a) - byte_at(b);
    let number_start = common - a[..common].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let digits_and_zeros = |text: &[u8]| {
        let digits = text[number_start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let zeros = text[number_start..].iter().take_while(|byte| **byte == b'0').count();
        (digits as i64, zeros.min(digits.saturating_sub(1)) as i64)
    };
    match (digits_and_zeros(a), digits_and_zeros(b)) {
        ((0, _), _) | (_, (0, _)) => by_byte,
        ((_, a_zeros), (_, b_zeros)) if a_zeros != b_zeros => b_zeros - a_zeros,
        ((a_digits, 0), (b_digits, _)) if a_digits != b_digits => a_digits - b_digits,
        _ => by_byte,
    }
}

pub fn versions(a: &Value, b: &Value, holds: fn(Ordering) -> bool) -> Option<Value> {
    compare(a, b, |a, b| Value::Bool(holds(version_difference(a, b).cmp(&0))))
}

pub fn version_in_range(version: &Value, low: &Value, high: &Value) -> Option<Value> {
    if low.is_undefined() || high.is_undefined() {
        return Some(Value::Undefined);
    }
    let (version, low, high) = (text(version)?, text(low)?, text(high)?);
    Some(Value::Bool(version_difference(&low, &version) <= 0 && version_difference(&version, &high) <= 0))
}

/// Splits a string. Consecutive separators count as one, except that repeating a separator that is not white space
/// makes an empty element.
pub fn split(text: &Value, separators: &[Value]) -> Option<Value> {
    let separators = super::string_list::separators(separators, b", \t")?;
    let is_separator = |byte: &u8| separators[usize::from(*byte)];
    let mut items = Vec::new();
    let mut last_mark = None;
    for piece in text.as_bytes()?.split_inclusive(is_separator) {
        let (item, mark) = match piece {
            [item @ .., mark] if is_separator(mark) => (item, Some(*mark).filter(|mark| !mark.is_ascii_whitespace())),
            item => (item, None),
        };
        if !item.is_empty() || (mark.is_some() && mark == last_mark) {
            items.push(Value::string(item));
        }
        last_mark = mark.or(last_mark);
    }
    Some(Value::list(items))
}

/// Returns the parts before and after the first `@`. Without an `@`, a user has no domain and a machine has no slot.
pub fn split_at_sign(text: &Value, is_slot: bool) -> Option<Value> {
    let text = text.as_bytes()?;
    let parts: [&[u8]; 2] = match memchr::memchr(b'@', text) {
        Some(at) => [&text[..at], &text[at + 1..]],
        None if is_slot => [b"", text],
        None => [text, b""],
    };
    Some(Value::list(parts.map(Value::string)))
}
