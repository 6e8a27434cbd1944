//! Operators on values, with `undefined` and `error` as the third and fourth truth values.

use std::cmp::Ordering;

use crate::Value::{AbsTime, Bool, Error, Int, Real, RelTime, Str, Undefined};
use crate::{BinaryOp, UnaryOp, Value};

pub(crate) fn unary(op: UnaryOp, operand: Value) -> Value {
    match (op, operand) {
        (_, Undefined) => Undefined,
        (UnaryOp::Not, value) => value.as_bool().map_or(Error, |b| Bool(!b)),
        (UnaryOp::BitNot, Int(n)) => Int(!n),
        (UnaryOp::Plus, value @ (Int(_) | Real(_) | RelTime(_))) => value,
        (UnaryOp::Minus, Int(n)) => Int(n.wrapping_neg()),
        (UnaryOp::Minus, Real(x)) => Real(-x),
        (UnaryOp::Minus, RelTime(x)) => RelTime(-x),
        _ => Error,
    }
}

/// Returns the result of `&&` or `||`, if the left operand alone decides the result.
pub(crate) fn short_circuit(op: BinaryOp, left: &Value) -> Option<Value> {
    match (op, left.as_bool()) {
        (BinaryOp::And, Some(false)) => Some(Bool(false)),
        (BinaryOp::Or, Some(true)) => Some(Bool(true)),
        _ => None,
    }
}

pub(crate) fn binary(op: BinaryOp, left: &Value, right: &Value) -> Value {
    use BinaryOp::*;
    match op {
        And | Or => logical(op, left, right),
        Is | Isnt => identical(left, right).map_or(Error, |same| Bool(same == (op == Is))),
        _ if left.is_error() || right.is_error() => Error,
        _ if left.is_undefined() || right.is_undefined() => Undefined,
        Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual => compare(op, left, right),
        Add | Subtract | Multiply | Divide | Remainder => arithmetic(op, left, right),
        BitOr | BitXor | BitAnd | ShiftLeft | ShiftRight | ShiftRightUnsigned => bitwise(op, left, right),
    }
}

fn logical(op: BinaryOp, left: &Value, right: &Value) -> Value {
    if let Some(decided) = short_circuit(op, left) {
        return decided;
    }
    if [left, right].iter().any(|value| value.as_bool().is_none() && !value.is_undefined()) {
        return Error;
    }
    match (short_circuit(op, right), right.as_bool()) {
        (Some(decided), _) => decided,
        (None, Some(b)) if !left.is_undefined() => Bool(b),
        _ => Undefined,
    }
}

/// Evaluates `=?=`, which requires the same type and the same value. Lists and ads cannot be compared.
fn identical(left: &Value, right: &Value) -> Option<bool> {
    Some(match (left, right) {
        (Undefined, Undefined) | (Error, Error) => true,
        (Bool(a), Bool(b)) => a == b,
        (Int(a), Int(b)) => a == b,
        (Real(a), Real(b)) | (RelTime(a), RelTime(b)) => a == b,
        (Str(a), Str(b)) => a == b,
        (AbsTime(a, a_offset), AbsTime(b, b_offset)) => (a, a_offset) == (b, b_offset),
        // To HTCondor, a list that a function built has a different type from a list literal.
        (Value::List(a), Value::List(b)) if a.source.is_some() != b.source.is_some() => false,
        (Value::List(_), Value::List(_)) | (Value::Ad(_), Value::Ad(_)) => return None,
        _ => false,
    })
}

enum Numbers {
    Ints(i64, i64),
    Reals(f64, f64),
}

/// Converts both operands to one numeric type. Booleans count as 0 and 1.
fn numbers(left: &Value, right: &Value) -> Option<Numbers> {
    let int = |value: &Value| match *value {
        Bool(b) => Some(i64::from(b)),
        Int(n) => Some(n),
        _ => None,
    };
    let real = |value: &Value| int(value).map(|n| n as f64).or(value.as_number());
    match (int(left), int(right)) {
        (Some(a), Some(b)) => Some(Numbers::Ints(a, b)),
        _ => Some(Numbers::Reals(real(left)?, real(right)?)),
    }
}

pub(crate) fn compare_ignoring_case(a: &[u8], b: &[u8]) -> Ordering {
    a.iter().map(u8::to_ascii_lowercase).cmp(b.iter().map(u8::to_ascii_lowercase))
}

fn compare(op: BinaryOp, left: &Value, right: &Value) -> Value {
    let order = match (left, right) {
        (Str(a), Str(b)) => Some(compare_ignoring_case(a, b)),
        (AbsTime(a, _), AbsTime(b, _)) => Some(a.cmp(b)),
        (RelTime(a), RelTime(b)) => a.partial_cmp(b),
        _ => match numbers(left, right) {
            Some(Numbers::Ints(a, b)) => Some(a.cmp(&b)),
            Some(Numbers::Reals(a, b)) => a.partial_cmp(&b),
            None => return Error,
        },
    };
    Bool(order.map_or(op == BinaryOp::NotEqual, |order| match op {
        BinaryOp::Equal => order.is_eq(),
        BinaryOp::NotEqual => order.is_ne(),
        BinaryOp::Less => order.is_lt(),
        BinaryOp::LessOrEqual => order.is_le(),
        BinaryOp::Greater => order.is_gt(),
        _ => order.is_ge(),
    }))
}

fn arithmetic(op: BinaryOp, left: &Value, right: &Value) -> Value {
    use BinaryOp::{Add, Divide, Multiply, Subtract};
    match numbers(left, right) {
        Some(Numbers::Ints(a, b)) => match op {
            Add => Int(a.wrapping_add(b)),
            Subtract => Int(a.wrapping_sub(b)),
            Multiply => Int(a.wrapping_mul(b)),
            _ if b == 0 => Error,
            Divide => Int(a.saturating_div(b)),
            _ => Int(a.wrapping_rem(b)),
        },
        Some(Numbers::Reals(a, b)) => {
            let result = match op {
                Add => a + b,
                Subtract => a - b,
                Multiply => a * b,
                Divide => a / b,
                _ => return Error,
            };
            // As in HTCondor, only positive overflow is an error.
            if result == f64::INFINITY { Error } else { Real(result) }
        }
        None => time_arithmetic(op, left, right).unwrap_or(Error),
    }
}

fn time_arithmetic(op: BinaryOp, left: &Value, right: &Value) -> Option<Value> {
    use BinaryOp::{Add, Divide, Multiply, Subtract};
    Some(match (op, left, right) {
        (Add, AbsTime(at, offset), RelTime(span)) | (Add, RelTime(span), AbsTime(at, offset)) => {
            AbsTime(at.checked_add(*span as i64)?, *offset)
        }
        (Subtract, AbsTime(at, offset), RelTime(span)) => AbsTime(at.checked_sub(*span as i64)?, *offset),
        (Subtract, AbsTime(a, _), AbsTime(b, _)) => RelTime(a.checked_sub(*b)? as f64),
        (Add, RelTime(a), RelTime(b)) => RelTime(a + b),
        (Subtract, RelTime(a), RelTime(b)) => RelTime(a - b),
        (Multiply, RelTime(span), factor) | (Multiply, factor, RelTime(span)) => RelTime(span * factor.as_number()?),
        (Divide, RelTime(span), divisor) => RelTime(span / divisor.as_number()?),
        _ => return None,
    })
}

fn bitwise(op: BinaryOp, left: &Value, right: &Value) -> Value {
    let (&Int(a), &Int(b)) = (left, right) else { return Error };
    Int(match op {
        BinaryOp::BitOr => a | b,
        BinaryOp::BitXor => a ^ b,
        BinaryOp::BitAnd => a & b,
        BinaryOp::ShiftLeft => a.wrapping_shl(b as u32),
        BinaryOp::ShiftRight if a < 0 => a >> b.clamp(0, 63),
        BinaryOp::ShiftRight => a.wrapping_shr(b as u32),
        _ => (a as u64).wrapping_shr(b as u32) as i64,
    })
}
