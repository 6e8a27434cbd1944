//! The built-in functions. Each gives `error` for arguments of the wrong number or type, as does an unknown name.

mod arguments;
mod list;
mod numeric;
mod regexp;
mod string;
mod string_list;
mod time;

use std::cmp::Ordering;
use std::collections::BTreeMap;

use crate::eval::{Evaluated, Evaluator, named_scope};
use crate::value::Scope;
use crate::{Expr, Syntax, Value};

pub(crate) fn call(evaluator: &mut Evaluator, name: &str, arguments: &[Expr], scope: &Scope) -> Evaluated {
    let name = name.to_ascii_lowercase();
    // These functions decide for themselves which arguments are evaluated.
    match (name.as_str(), arguments) {
        ("ifthenelse", _) => return arguments.try_into().map_or(Ok(Value::Error), |all| evaluator.choose(all, scope)),
        ("evalineachcontext", [expr, ads]) => return in_each_context(evaluator, expr, ads, scope),
        ("countmatches", [expr, ads]) => {
            return Ok(match in_each_context(evaluator, expr, ads, scope)? {
                Value::List(results) => Value::Int(results.items.iter().filter(|value| value.is_true()).count() as i64),
                Value::Undefined => Value::Int(0),
                other => other,
            });
        }
        ("unparse", [reference @ (Expr::Attr(_) | Expr::Select(..))]) => {
            let text = referenced_expr(evaluator, reference, scope)?.map(|expr| expr.to_text(Syntax::New));
            return Ok(Value::string(text.unwrap_or_default()));
        }
        ("unresolved", [reference @ (Expr::Attr(_) | Expr::Select(..)), pattern @ ..]) if pattern.len() < 2 => {
            return unresolved(evaluator, reference, pattern.first(), scope);
        }
        _ => {}
    }
    let values = arguments.iter().map(|expr| evaluator.evaluate(expr, scope)).collect::<Result<Vec<_>, _>>()?;
    match (name.as_str(), &values[..]) {
        ("eval", [code]) => {
            let Some(code) = string::text(code) else { return Ok(Value::Error) };
            evaluator.spend_steps(code.len() / 4)?;
            Expr::parse(&code, Syntax::New).map_or(Ok(Value::Error), |expr| evaluator.evaluate(&expr, scope))
        }
        ("regexp" | "regexpmember" | "regexps" | "replace" | "replaceall" | "stringlist_regexpmember", _) => {
            regexp::call(evaluator, &name, &values)
        }
        ("strcat" | "join", _) => string::concatenate(evaluator, name == "join", &values),
        _ => {
            // A list of shared strings is cheap to build and expensive to search.
            for value in &values {
                if let Value::List(list) = value {
                    evaluator.spend_bytes(list.items.iter().filter_map(Value::as_bytes).map(<[u8]>::len).sum())?;
                }
            }
            Ok(call_with_values(evaluator, &name, &values).unwrap_or(Value::Error))
        }
    }
}

/// Calls a function whose arguments have all been evaluated. `None` stands for `error`.
fn call_with_values(evaluator: &Evaluator, name: &str, values: &[Value]) -> Option<Value> {
    let is = |holds: bool| Some(Value::Bool(holds));
    match (name, values) {
        ("isundefined", [value]) => is(value.is_undefined()),
        ("iserror", [value]) => is(value.is_error()),
        ("isstring", [value]) => is(matches!(value, Value::Str(_))),
        ("isinteger", [value]) => is(matches!(value, Value::Int(_))),
        ("isreal", [value]) => is(matches!(value, Value::Real(_))),
        ("isboolean", [value]) => is(matches!(value, Value::Bool(_))),
        ("islist", [value]) => is(matches!(value, Value::List(_))),
        ("isclassad", [value]) => is(matches!(value, Value::Ad(_))),
        ("isabstime", [value]) => is(matches!(value, Value::AbsTime(..))),
        ("isreltime", [value]) => is(matches!(value, Value::RelTime(_))),
        ("debug", [value]) => Some(value.clone()),

        ("int" | "real" | "bool" | "string" | "toupper" | "tolower" | "size", [Value::Undefined])
        | ("sum" | "avg" | "min" | "max" | "abstime" | "reltime" | "splittime", [Value::Undefined]) => {
            Some(Value::Undefined)
        }
        ("int", [value]) => numeric::to_int(value).map(Value::Int),
        ("real", [value]) => numeric::to_real(value).map(Value::Real),
        ("bool", [value]) => numeric::to_bool(value),
        ("floor", [value]) => numeric::round(value, f64::floor),
        ("ceil" | "ceiling", [value]) => numeric::round(value, f64::ceil),
        ("round", [value]) => numeric::round(value, f64::round_ties_even),
        ("pow", [base, exponent]) => numeric::pow(base, exponent),
        ("quantize", [value, step]) => numeric::quantize(value, step),
        ("random", []) => Some(Value::Real(evaluator.random())),
        ("random", [Value::Int(below @ 1..)]) => Some(Value::Int((evaluator.random() * *below as f64) as i64)),
        ("random", [Value::Real(below)]) if *below > 0.0 => Some(Value::Real(evaluator.random() * below)),

        ("size", [value]) => list::size(value),
        ("member", [item, items]) => list::member(item, items, false),
        ("identicalmember", [item, items]) => list::member(item, items, true),
        ("sum", [items]) => list::sum(items).map(|(sum, _)| sum),
        ("avg", [items]) => list::average(items),
        ("min", [items]) => list::extreme(items, crate::BinaryOp::Less),
        ("max", [items]) => list::extreme(items, crate::BinaryOp::Greater),
        ("anycompare", [op, items, value]) => list::compare_each(op, items, value, false),
        ("allcompare", [op, items, value]) => list::compare_each(op, items, value, true),

        ("string", [value]) => string::text(value).map(Value::Str),
        ("toupper", [value]) => Some(Value::string(string::text(value)?.to_ascii_uppercase())),
        ("tolower", [value]) => Some(Value::string(string::text(value)?.to_ascii_lowercase())),
        ("substr", [_, _] | [_, _, _]) => string::substring(values),
        ("strcmp", [a, b]) => string::compare(a, b, |a, b| Value::Int(a.cmp(b) as i64)),
        ("stricmp", [a, b]) => {
            string::compare(a, b, |a, b| Value::Int(crate::operators::compare_ignoring_case(a, b) as i64))
        }
        ("versioncmp", [a, b]) => string::compare(a, b, |a, b| Value::Int(string::version_difference(a, b))),
        ("versionlt", [a, b]) => string::versions(a, b, Ordering::is_lt),
        ("versionle", [a, b]) => string::versions(a, b, Ordering::is_le),
        ("versioneq", [a, b]) => string::versions(a, b, Ordering::is_eq),
        ("versionge", [a, b]) => string::versions(a, b, Ordering::is_ge),
        ("versiongt", [a, b]) => string::versions(a, b, Ordering::is_gt),
        ("version_in_range", [version, low, high]) => string::version_in_range(version, low, high),
        ("split", [text, separators @ ..]) => string::split(text, separators),
        ("splitusername", [text]) => string::split_at_sign(text, false),
        ("splitslotname", [text]) => string::split_at_sign(text, true),

        ("stringlistsize", [items, separators @ ..]) => string_list::size(items, separators),
        ("stringlistsum" | "stringlistavg" | "stringlistmin" | "stringlistmax", [items, separators @ ..]) => {
            string_list::summarize(&name["stringlist".len()..], items, separators)
        }
        ("stringlistmember", [item, items, rest @ ..]) => string_list::member(item, items, rest, false),
        ("stringlistimember", [item, items, rest @ ..]) => string_list::member(item, items, rest, true),
        ("stringlistsubsetmatch", [part, whole, rest @ ..]) => string_list::subset(part, whole, rest, false),
        ("stringlistisubsetmatch", [part, whole, rest @ ..]) => string_list::subset(part, whole, rest, true),
        ("stringlistsintersect", [a, b, separators @ ..]) => string_list::intersect(a, b, separators),

        ("envv1tov2", [Value::Undefined]) => Some(Value::Undefined),
        ("envv1tov2", [old]) => arguments::environment_from_v1(old.as_bytes()?),
        ("mergeenvironment", _) => arguments::merge_environments(values),
        ("argstolist", [text]) => Some(Value::list(arguments::split(text.as_bytes()?)?.iter().map(Value::string))),
        ("listtoargs", [Value::List(list)]) => arguments::join(&list.items),
        // In an HTCondor daemon, these two functions read password and map files. Here they give their default.
        ("userhome", [_, default]) | ("usermap", [_, _, _, default]) => Some(default.clone()),
        ("userhome", [_]) | ("usermap", [_, _] | [_, _, _]) => Some(Value::Undefined),

        _ => time::call(name, values, || evaluator.now()),
    }
}

/// Returns the unevaluated value that `Name`, `MY.Name` or `TARGET.Name` refers to.
fn referenced_expr(
    evaluator: &mut Evaluator,
    reference: &Expr,
    scope: &Scope,
) -> Result<Option<Expr>, crate::EvalError> {
    let (name, scope) = match reference {
        Expr::Attr(name) => (name, Some(scope.clone())),
        Expr::Select(base, name) => match &**base {
            Expr::Attr(base) => (name, named_scope(base, scope)),
            _ => return Ok(None),
        },
        _ => return Ok(None),
    };
    let Some(scope) = scope else { return Ok(None) };
    let expr = match scope.nested.as_ref().and_then(|nested| nested.record.get(name)) {
        Some(expr) => Some(expr.clone()),
        None => evaluator.root_expr(name, scope.in_target)?.map(|expr| Expr::clone(&expr)),
    };
    evaluator.spend_bytes(expr.as_ref().map_or(0, |expr| expr.to_text(Syntax::New).len()))?;
    Ok(expr)
}

fn in_each_context(evaluator: &mut Evaluator, expr: &Expr, ads: &Expr, scope: &Scope) -> Evaluated {
    let referred = referenced_expr(evaluator, expr, scope)?;
    let ads = match evaluator.evaluate(ads, scope)? {
        Value::List(ads) => ads,
        Value::Undefined => return Ok(Value::Undefined),
        _ => return Ok(Value::Error),
    };
    let results = ads.items.iter().map(|ad| match ad {
        Value::Ad(nested) => evaluator.evaluate(referred.as_ref().unwrap_or(expr), &Scope::inside(nested)),
        Value::Undefined => Ok(Value::Undefined),
        _ => Ok(Value::Error),
    });
    Ok(Value::list(results.collect::<Result<Vec<_>, _>>()?))
}

/// Returns the names that an attribute needs from another ad, as a string list. With a `pattern`, returns whether any
/// of those names matches.
fn unresolved(evaluator: &mut Evaluator, reference: &Expr, pattern: Option<&Expr>, scope: &Scope) -> Evaluated {
    let Some(expr) = referenced_expr(evaluator, reference, scope)? else { return Ok(Value::Undefined) };
    let mut seen = BTreeMap::new();
    let mut waiting = vec![expr];
    while let Some(expr) = waiting.pop() {
        let mut names = Vec::new();
        expr.visit_names(&mut |name| names.push(name.to_owned()));
        evaluator.spend_steps(names.len())?;
        for name in names {
            if named_scope(&name, scope).is_some() || seen.contains_key(&name.to_ascii_lowercase()) {
                continue;
            }
            let defined = referenced_expr(evaluator, &Expr::Attr(name.as_str().into()), scope)?;
            seen.insert(name.to_ascii_lowercase(), defined.is_none().then_some(name));
            waiting.extend(defined);
        }
    }
    let missing: Vec<String> = seen.into_values().flatten().collect();
    let Some(pattern) = pattern else { return Ok(Value::string(missing.join(","))) };
    let arguments =
        [evaluator.evaluate(pattern, scope)?, Value::list(missing.iter().map(Value::string)), Value::string("i")];
    regexp::call(evaluator, "regexpmember", &arguments)
}
