//! Perl-style regular expressions over bytes.
//!
//! The engine works on text, so each byte stands for one character: ASCII for itself, and the others for characters
//! of the private-use area, which have no case and belong to no class.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use fancy_regex::{Regex, RegexBuilder};

use super::string_list;
use crate::eval::{Evaluated, Evaluator};
use crate::{EvalError, Value};

const PRIVATE_USE_START: u32 = 0xE000;
const MAX_BACKTRACKS: usize = 20_000;
const MAX_COMPILED_BYTES: usize = 256 << 10;
const MAX_CACHED_PATTERNS: usize = 64;
/// The evaluation steps that one search costs. This bounds the time of an evaluation, whatever its patterns.
const SEARCH_STEPS: usize = 200;
const COMPILE_STEPS: usize = 1000;

thread_local! {
    static COMPILED: RefCell<HashMap<String, Option<Rc<Regex>>>> = RefCell::default();
}

fn bytes_to_text(bytes: &[u8]) -> String {
    let character = |byte: &u8| if byte.is_ascii() { u32::from(*byte) } else { PRIVATE_USE_START + u32::from(*byte) };
    bytes.iter().map(character).filter_map(char::from_u32).collect()
}

fn text_to_value(text: &str) -> Value {
    Value::string(text.chars().map(|character| character as u8).collect::<Vec<u8>>())
}

fn compile(pattern: &[u8], options: &[u8]) -> Option<Rc<Regex>> {
    let flags: String = "imsx".chars().filter(|flag| options.contains(&(*flag as u8))).collect();
    let pattern =
        if flags.is_empty() { bytes_to_text(pattern) } else { format!("(?{flags}){}", bytes_to_text(pattern)) };
    COMPILED.with_borrow_mut(|compiled| {
        if compiled.len() >= MAX_CACHED_PATTERNS {
            compiled.clear();
        }
        let build = |pattern: &String| {
            RegexBuilder::new(pattern)
                .backtrack_limit(MAX_BACKTRACKS)
                .delegate_size_limit(MAX_COMPILED_BYTES)
                .build()
                .ok()
        };
        compiled.entry(pattern).or_insert_with_key(|pattern| build(pattern).map(Rc::new)).clone()
    })
}

pub fn call(evaluator: &mut Evaluator, name: &str, values: &[Value]) -> Evaluated {
    let needed = match name {
        "regexp" | "regexpmember" => 2,
        "stringlist_regexpmember" => values.len().clamp(2, 3),
        _ => 3,
    };
    if !(needed..=needed + 1).contains(&values.len()) || values.iter().any(Value::is_error) {
        return Ok(Value::Error);
    }
    if values.iter().any(Value::is_undefined) {
        return Ok(if name == "stringlist_regexpmember" { Value::Error } else { Value::Undefined });
    }
    let options = values.get(needed).map_or(Some(&[][..]), Value::as_bytes);
    let (Some(pattern), Some(options)) = (values[0].as_bytes(), options) else { return Ok(Value::Error) };
    evaluator.spend_steps(COMPILE_STEPS + pattern.len())?;
    let Some(regex) = compile(pattern, options) else {
        let is_text = |item: &Value| item.as_bytes().is_some();
        let searches_list =
            name == "regexpmember" && matches!(&values[1], Value::List(list) if list.items.iter().all(is_text));
        return Ok(if searches_list { Value::Bool(false) } else { Value::Error });
    };
    match (name, &values[1..needed]) {
        ("regexp", subject @ [Value::Str(_)]) => any_match(evaluator, &regex, subject),
        ("regexpmember", [Value::List(list)]) => any_match(evaluator, &regex, &list.items),
        ("stringlist_regexpmember", [Value::Str(list), separators @ ..]) => {
            let Some(separators) = string_list::separators(separators, b", ") else { return Ok(Value::Error) };
            let items: Vec<Value> = string_list::items(list, separators).map(Value::string).collect();
            if items.is_empty() { Ok(Value::Undefined) } else { any_match(evaluator, &regex, &items) }
        }
        (_, [Value::Str(subject), Value::Str(replacement)]) => {
            let keep_rest = name != "regexps" || options.contains(&b'f');
            let matches = if name == "replaceall" || options.contains(&b'g') { usize::MAX } else { 1 };
            substitute(evaluator, &regex, &bytes_to_text(subject), &bytes_to_text(replacement), keep_rest, matches)
        }
        _ => Ok(Value::Error),
    }
}

fn any_match(evaluator: &mut Evaluator, regex: &Regex, subjects: &[Value]) -> Evaluated {
    let mut otherwise = Value::Bool(false);
    for subject in subjects {
        match subject {
            Value::Undefined => otherwise = Value::Undefined,
            Value::Str(bytes) => {
                evaluator.spend_steps(SEARCH_STEPS + bytes.len() / 8)?;
                if regex.is_match(&bytes_to_text(bytes)).map_err(|_| EvalError::Budget)? {
                    return Ok(Value::Bool(true));
                }
            }
            _ => return Ok(Value::Error),
        }
    }
    Ok(otherwise)
}

/// Substitutes the matches of a pattern. In the replacement, `\0` to `\9` stand for the match and its groups.
fn substitute(
    evaluator: &mut Evaluator,
    regex: &Regex,
    subject: &str,
    replacement: &str,
    keep_rest: bool,
    matches: usize,
) -> Evaluated {
    evaluator.spend_steps(subject.len() / 8)?;
    let mut out = String::new();
    let mut done = 0;
    for captures in regex.captures_iter(subject).take(matches) {
        evaluator.spend_steps(SEARCH_STEPS)?;
        let captures = captures.map_err(|_| EvalError::Budget)?;
        let Some(whole) = captures.get(0) else { continue };
        if keep_rest {
            out.push_str(subject.get(done..whole.start()).unwrap_or_default());
        }
        done = whole.end();
        let last_group = (0..captures.len()).rfind(|group| captures.get(*group).is_some()).unwrap_or(0);
        let mut pieces = replacement.split('\\');
        out.push_str(pieces.next().unwrap_or_default());
        evaluator.spend_bytes(replacement.len())?;
        for piece in pieces {
            let (inserted, rest) = match piece.chars().next().and_then(|digit| digit.to_digit(10)) {
                Some(group) if group as usize > last_group => return Ok(Value::Error),
                Some(group) => (captures.get(group as usize).map_or("", |found| found.as_str()), &piece[1..]),
                None => ("\\", piece),
            };
            evaluator.spend_bytes(inserted.len())?;
            out.extend([inserted, rest]);
        }
    }
    if keep_rest {
        out.push_str(&subject[done..]);
    }
    Ok(text_to_value(&out))
}
