//! Conversions to numbers, and rounding.

use nom::Parser;
use nom::number::complete::recognize_float;

use crate::Value;

/// Returns the number that `text` begins with, as C's `strtod` reads it.
pub fn leading_number(text: &[u8]) -> Option<f64> {
    let text = text.trim_ascii_start().to_ascii_lowercase();
    let (sign, unsigned) = match &text[..] {
        [b'-', rest @ ..] => (-1.0, rest),
        [b'+', rest @ ..] => (1.0, rest),
        all => (1.0, all),
    };
    match unsigned {
        [b'i', b'n', b'f', ..] => Some(sign * f64::INFINITY),
        [b'n', b'a', b'n', ..] => Some(f64::NAN),
        [b'0', b'x', digits @ ..] => {
            let digits = digits.iter().map_while(|digit| char::from(*digit).to_digit(16));
            Some(sign * digits.fold(0.0, |sum, digit| sum * 16.0 + f64::from(digit)))
        }
        _ => {
            // An `e` with no exponent after it is not part of the number.
            let float = |text| recognize_float::<_, ()>.parse(text).ok().map(|(_, digits)| digits);
            let digits = float(&text[..]).or_else(|| float(text.split(|byte| *byte == b'e').next()?))?;
            std::str::from_utf8(digits).ok()?.parse().ok()
        }
    }
}

pub fn to_real(value: &Value) -> Option<f64> {
    match value {
        Value::Bool(b) => Some(f64::from(*b)),
        Value::Int(n) | Value::AbsTime(n, _) => Some(*n as f64),
        Value::Real(x) | Value::RelTime(x) => Some(*x),
        Value::Str(text) => leading_number(text),
        _ => None,
    }
}

pub fn to_int(value: &Value) -> Option<i64> {
    match value {
        Value::Int(n) => Some(*n),
        _ => to_real(value).map(|x| x as i64),
    }
}

pub fn to_bool(value: &Value) -> Option<Value> {
    match value {
        Value::Str(text) if text.eq_ignore_ascii_case(b"true") => Some(Value::Bool(true)),
        Value::Str(text) if text.eq_ignore_ascii_case(b"false") => Some(Value::Bool(false)),
        Value::Str(_) => Some(Value::Undefined),
        Value::RelTime(seconds) => Some(Value::Bool(seconds.abs() >= 1.0)),
        _ => value.as_bool().map(Value::Bool),
    }
}

pub fn round(value: &Value, rounding: fn(f64) -> f64) -> Option<Value> {
    match value {
        Value::Int(_) => Some(value.clone()),
        _ => Some(Value::Int(rounding(to_real(value)?) as i64)),
    }
}

pub fn pow(base: &Value, exponent: &Value) -> Option<Value> {
    let power = to_real(base)?.powf(to_real(exponent)?);
    Some(match (base, exponent) {
        // HTCondor rounds this way, which puts negative powers off by one. Our matching must agree with HTCondor's.
        (Value::Int(_), Value::Int(0..)) => Value::Int((power + 0.5) as i64),
        _ => Value::Real(power),
    })
}

/// Returns the first step of a list that is large enough, or else the next multiple of the last or only step.
pub fn quantize(value: &Value, steps: &Value) -> Option<Value> {
    let wanted = to_real(value)?;
    let mut step = steps;
    if let Value::List(list) = steps {
        step = &Value::Int(0);
        for candidate in &list.items {
            if to_real(candidate)? >= wanted {
                return Some(candidate.clone());
            }
            step = candidate;
        }
    }
    let size = to_real(step)?;
    Some(match (value, step) {
        _ if size.abs() <= 1e-8 => value.clone(),
        (Value::Int(n), Value::Int(size)) => {
            Value::Int(n.wrapping_add(*size).wrapping_sub(1).wrapping_div(*size).wrapping_mul(*size))
        }
        _ => Value::Real((wanted / size).ceil() * size),
    })
}
