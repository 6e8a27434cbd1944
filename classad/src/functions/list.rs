//! Functions of lists. The arithmetic functions skip undefined elements.

use crate::operators::binary;
use crate::{BinaryOp, Value};

pub fn size(value: &Value) -> Option<Value> {
    let size = match value {
        Value::Str(bytes) => bytes.len(),
        Value::List(list) => list.items.len(),
        Value::Ad(nested) => nested.record.0.len(),
        _ => return None,
    };
    Some(Value::Int(size as i64))
}

pub fn member(item: &Value, items: &Value, identical: bool) -> Option<Value> {
    match (item, items) {
        (_, Value::Undefined) => Some(Value::Undefined),
        (Value::Undefined, _) if !identical => Some(Value::Undefined),
        (Value::Error, _) if !identical => None,
        (Value::List(_) | Value::Ad(_), _) => None,
        (_, Value::List(list)) => {
            let op = if identical { BinaryOp::Is } else { BinaryOp::Equal };
            Some(Value::Bool(list.items.iter().any(|element| binary(op, element, item).is_true())))
        }
        _ => None,
    }
}

fn numbers(items: &Value) -> Option<Vec<&Value>> {
    let Value::List(list) = items else { return None };
    list.items.iter().filter(|item| !item.is_undefined()).map(|item| item.as_bool().map(|_| item)).collect()
}

/// Returns the sum, and the number of elements that were added.
pub fn sum(items: &Value) -> Option<(Value, usize)> {
    let numbers = numbers(items)?;
    let sum = numbers.iter().copied().cloned().reduce(|sum, next| binary(BinaryOp::Add, &sum, &next));
    Some((sum.unwrap_or(Value::Int(0)), numbers.len()))
}

pub fn average(items: &Value) -> Option<Value> {
    Some(match sum(items)? {
        (_, 0) => Value::Int(0),
        (sum, count) => binary(BinaryOp::Divide, &sum, &Value::Real(count as f64)),
    })
}

/// Returns the minimum or the maximum, depending on the comparison `beats`. The result is a real if any element is.
pub fn extreme(items: &Value, beats: BinaryOp) -> Option<Value> {
    let best = numbers(items)?.into_iter().cloned().reduce(|best, next| {
        let zero = if matches!((&best, &next), (Value::Real(_), _) | (_, Value::Real(_))) {
            Value::Real(-0.0)
        } else {
            Value::Int(0)
        };
        binary(BinaryOp::Add, if binary(beats, &next, &best).is_true() { &next } else { &best }, &zero)
    });
    Some(best.unwrap_or(Value::Undefined))
}

/// Implements `allCompare` and `anyCompare`. An undefined comparison makes either function false.
pub fn compare_each(op: &Value, items: &Value, value: &Value, all: bool) -> Option<Value> {
    if op.is_undefined() {
        return Some(Value::Undefined);
    }
    let op = match op.as_bytes()? {
        b"<" => BinaryOp::Less,
        b"<=" => BinaryOp::LessOrEqual,
        b"==" => BinaryOp::Equal,
        b"!=" => BinaryOp::NotEqual,
        b">=" => BinaryOp::GreaterOrEqual,
        b">" => BinaryOp::Greater,
        b"is" => BinaryOp::Is,
        b"isnt" => BinaryOp::Isnt,
        _ => return None,
    };
    let list = match items {
        Value::List(list) => list,
        Value::Undefined => return Some(Value::Undefined),
        _ => return None,
    };
    for item in &list.items {
        match binary(op, item, value) {
            Value::Bool(holds) if holds == all => {}
            Value::Bool(holds) => return Some(Value::Bool(holds)),
            Value::Undefined => return Some(Value::Bool(false)),
            _ => return None,
        }
    }
    Some(Value::Bool(all))
}
