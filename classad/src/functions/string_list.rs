//! Lists written as one string, such as `"T2_CH_CERN, T1_US_FNAL"`.

use std::borrow::Cow;
use std::collections::HashSet;

use super::numeric::leading_number;
use crate::Value;

/// For each byte value, whether that byte is a separator.
pub type Separators = [bool; 256];

/// Returns the separators in a function's optional last argument, or else the `default` separators.
pub fn separators(argument: &[Value], default: &[u8]) -> Option<Separators> {
    let bytes = match argument {
        [] => default,
        [Value::Str(bytes)] => bytes,
        _ => return None,
    };
    let mut separators = [false; 256];
    bytes.iter().for_each(|byte| separators[usize::from(*byte)] = true);
    Some(separators)
}

pub fn items(list: &[u8], separators: Separators) -> impl Iterator<Item = &[u8]> {
    list.split(move |byte| separators[usize::from(*byte)]).map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

pub fn size(list: &Value, argument: &[Value]) -> Option<Value> {
    Some(Value::Int(items(list.as_bytes()?, separators(argument, b", ")?).count() as i64))
}

/// Aggregates a list of numbers. `how` is `sum`, `avg`, `min` or `max`. The result is an integer if all elements are.
pub fn summarize(how: &str, list: &Value, argument: &[Value]) -> Option<Value> {
    let items: Vec<&[u8]> = items(list.as_bytes()?, separators(argument, b", ")?).collect();
    let numbers = items.iter().map(|item| leading_number(item)).collect::<Option<Vec<f64>>>()?.into_iter();
    let result = match how {
        "sum" | "avg" if items.is_empty() => return Some(Value::Real(0.0)),
        "sum" => Some(numbers.fold(0.0, |sum, x| sum + x)),
        "avg" => Some(numbers.fold(0.0, |sum, x| sum + x) / items.len() as f64),
        "min" => numbers.reduce(f64::min),
        _ => numbers.reduce(f64::max),
    };
    let whole = items.iter().all(|item| item.iter().all(|byte| b"+-0123456789".contains(byte)));
    Some(result.map_or(Value::Undefined, |x| if whole { Value::Int(x as i64) } else { Value::Real(x) }))
}

/// Applies `test` to two strings. One of them may be undefined, and then counts as empty.
fn relate(
    [a, b]: [&Value; 2],
    argument: &[Value],
    fold_case: bool,
    test: impl Fn(&[u8], &[u8], Separators) -> bool,
) -> Option<Value> {
    fn bytes(value: &Value, fold_case: bool) -> Option<Cow<'_, [u8]>> {
        let bytes = if value.is_undefined() { &[] } else { value.as_bytes()? };
        Some(if fold_case { bytes.to_ascii_lowercase().into() } else { bytes.into() })
    }
    let argument = if let [Value::Undefined] = argument { &[] } else { argument };
    let holds = test(&bytes(a, fold_case)?, &bytes(b, fold_case)?, separators(argument, b", \t\r\n")?);
    Some(if a.is_undefined() && b.is_undefined() { Value::Undefined } else { Value::Bool(holds) })
}

pub fn member(item: &Value, list: &Value, argument: &[Value], fold_case: bool) -> Option<Value> {
    relate([item, list], argument, fold_case, |item, list, separators| items(list, separators).any(|x| x == item))
}

pub fn subset(part: &Value, whole: &Value, argument: &[Value], fold_case: bool) -> Option<Value> {
    relate([part, whole], argument, fold_case, |part, whole, separators| {
        let whole: HashSet<_> = items(whole, separators).collect();
        let mut wanted = items(part, separators).peekable();
        part.is_empty() || (wanted.peek().is_some() && wanted.all(|item| whole.contains(item)))
    })
}

pub fn intersect(a: &Value, b: &Value, argument: &[Value]) -> Option<Value> {
    let all = || [a, b].into_iter().chain(argument);
    if argument.len() < 2 && !all().any(Value::is_error) && all().any(Value::is_undefined) {
        return Some(Value::Undefined);
    }
    let argument = if matches!(argument, [Value::Str(bytes)] if bytes.is_empty()) { &[] } else { argument };
    let separators = separators(argument, b", ")?;
    let known: HashSet<_> = items(b.as_bytes()?, separators).collect();
    Some(Value::Bool(items(a.as_bytes()?, separators).any(|item| known.contains(item))))
}
