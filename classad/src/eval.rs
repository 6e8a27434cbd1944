//! Evaluates expressions: resolves names in their scopes, detects cycles, and enforces the limits.

use std::sync::Arc;

use crate::value::Scope;
use crate::{Ad, Expr, List, Nested, ParseError, Record, Syntax, Value, functions, limits, operators};

/// Why an evaluation gave no value, not even `error`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    #[error("the expression needs more steps, depth or memory than an evaluation is allowed")]
    Budget,
    #[error("the value of {attribute} is not an expression: {source}")]
    Syntax { attribute: String, source: ParseError },
}

pub(crate) type Evaluated = Result<Value, EvalError>;

/// The ads that an expression sees. Each evaluation has its own budget.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    my: &'a Ad,
    target: Option<&'a Ad>,
    now: Option<i64>,
    hidden: Option<fn(&[u8]) -> bool>,
}

impl<'a> Context<'a> {
    pub fn new(my: &'a Ad) -> Self {
        Context { my, target: None, now: None, hidden: None }
    }

    /// Makes `target` the ad that `TARGET` refers to, and in which names that `MY` lacks are looked up.
    pub fn with_target(self, target: &'a Ad) -> Self {
        Context { target: Some(target), ..self }
    }

    /// Fixes the clock at `now`, in Unix seconds, and seeds `random()` with it, so that results repeat.
    pub fn at(self, now: i64) -> Self {
        Context { now: Some(now), ..self }
    }

    /// Makes the attributes whose names `hidden` accepts undefined, so that no expression can copy them.
    pub fn hiding(self, hidden: fn(&[u8]) -> bool) -> Self {
        Context { hidden: Some(hidden), ..self }
    }

    pub fn evaluate(&self, expr: &Expr) -> Result<Value, EvalError> {
        Evaluator::new(*self).evaluate(expr, &Scope::MY)
    }

    /// Returns the value of one of `MY`'s attributes. A literal value is returned even if the attribute is hidden,
    /// because the caller asked for the attribute by name.
    #[inline]
    pub fn attribute(&self, name: &str) -> Result<Value, EvalError> {
        let Some(position) = self.my.position(name.as_bytes()) else { return Ok(Value::Undefined) };
        match literal_value(self.my.text_at(position), self.my.syntax()) {
            Some(value) => Ok(value),
            None => match self.my.expr_at(position).as_deref() {
                Ok(Expr::Str(text)) => Ok(Value::string(&text[..])),
                _ => Ok(Evaluator::new(*self).root_attribute(name, false)?.unwrap_or(Value::Undefined)),
            },
        }
    }
}

/// Reads the numbers, booleans and simple strings that most attributes hold, without building a tree.
fn literal_value(text: &[u8], syntax: Syntax) -> Option<Value> {
    let digits = |text: &[u8]| {
        let fits = (1..=18).contains(&text.len()) && text.iter().all(u8::is_ascii_digit);
        fits.then(|| text.iter().fold(0, |n, digit| n * 10 + i64::from(digit - b'0')))
    };
    match text {
        [b'"', inner @ .., b'"'] => {
            let plain = memchr::memchr2(b'"', b'\\', inner).is_none()
                && !(syntax == Syntax::Json && inner.starts_with(b"/Expr("));
            plain.then(|| Value::string(inner))
        }
        b"true" => Some(Value::Bool(true)),
        b"false" => Some(Value::Bool(false)),
        [b'0'..=b'9', .., b'0'..=b'9'] | [b'0'..=b'9'] => match digits(text) {
            Some(n) => Some(Value::Int(n)),
            None if text.contains(&b'.') => std::str::from_utf8(text).ok()?.parse().ok().map(Value::Real),
            None => None,
        },
        _ => None,
    }
}

pub(crate) struct Evaluator<'a> {
    context: Context<'a>,
    steps: usize,
    bytes: usize,
    depth: usize,
    /// The addresses of the attribute values being evaluated. Reaching any of them again means a cycle.
    active: Vec<*const Expr>,
}

impl<'a> Evaluator<'a> {
    fn new(context: Context<'a>) -> Self {
        Evaluator { context, steps: 0, bytes: 0, depth: 0, active: Vec::new() }
    }

    pub fn now(&self) -> i64 {
        self.context.now.unwrap_or_else(|| jiff::Timestamp::now().as_second())
    }

    /// Returns a random number in `0.0..1.0`.
    pub fn random(&self) -> f64 {
        let seeded = |now: i64| fastrand::Rng::with_seed(now as u64 ^ self.steps as u64).f64();
        self.context.now.map_or_else(fastrand::f64, seeded)
    }

    pub fn spend_steps(&mut self, steps: usize) -> Result<(), EvalError> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > limits::EVAL_STEPS { Err(EvalError::Budget) } else { Ok(()) }
    }

    pub fn spend_bytes(&mut self, bytes: usize) -> Result<(), EvalError> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > limits::EVAL_BYTES { Err(EvalError::Budget) } else { Ok(()) }
    }

    pub fn evaluate(&mut self, expr: &Expr, scope: &Scope) -> Evaluated {
        self.spend_steps(1)?;
        if self.depth >= limits::EVAL_DEPTH {
            return Err(EvalError::Budget);
        }
        self.depth += 1;
        let value = self.evaluate_node(expr, scope)?;
        self.depth -= 1;
        match &value {
            Value::Str(bytes) => self.spend_bytes(bytes.len())?,
            Value::List(list) => self.spend_bytes(list.items.len() * size_of::<Value>())?,
            _ => {}
        }
        Ok(value)
    }

    fn evaluate_node(&mut self, expr: &Expr, scope: &Scope) -> Evaluated {
        Ok(match expr {
            Expr::Undefined => Value::Undefined,
            Expr::Error => Value::Error,
            Expr::Bool(b) => Value::Bool(*b),
            Expr::Int(n) => Value::Int(*n),
            Expr::Real(x) => Value::Real(*x),
            Expr::Str(bytes) => Value::Str(bytes.clone()),
            Expr::Attr(name) => self.name(name, scope)?,
            Expr::RootAttr(name) => self.root_attribute(name, scope.in_target)?.unwrap_or(Value::Undefined),
            Expr::Select(base, name) => self.select(base, name, scope)?,
            Expr::Index(base, index) => self.index(base, index, scope)?,
            Expr::Unary(op, operand) => operators::unary(*op, self.evaluate(operand, scope)?),
            Expr::Chain(first, rest) => {
                let mut left = self.evaluate(first, scope)?;
                for (op, operand) in rest {
                    if let Some(decided) = operators::short_circuit(*op, &left) {
                        return Ok(decided);
                    }
                    left = operators::binary(*op, &left, &self.evaluate(operand, scope)?);
                }
                left
            }
            Expr::Default(value, fallback) => match self.evaluate(value, scope)? {
                Value::Undefined => self.evaluate(fallback, scope)?,
                value => value,
            },
            Expr::Conditional(parts) => self.choose(parts, scope)?,
            Expr::Parens(inner) => self.evaluate(inner, scope)?,
            Expr::Call(name, arguments) => functions::call(self, name, arguments, scope)?,
            Expr::List(written) => {
                let items = written.iter().map(|item| self.evaluate(item, scope)).collect::<Result<_, _>>()?;
                Value::List(Arc::new(List { items, source: Some(written.clone()) }))
            }
            Expr::Record(record) => Value::Ad(Arc::new(Nested { record: record.clone(), outer: scope.clone() })),
        })
    }

    pub fn choose(&mut self, [condition, then, otherwise]: &[Expr; 3], scope: &Scope) -> Evaluated {
        let condition = self.evaluate(condition, scope)?;
        match condition.as_bool() {
            Some(holds) => self.evaluate(if holds { then } else { otherwise }, scope),
            None if condition.is_undefined() => Ok(Value::Undefined),
            None => Ok(Value::Error),
        }
    }

    fn root(&self, in_target: bool) -> Option<&'a Ad> {
        if in_target { self.context.target } else { Some(self.context.my) }
    }

    fn is_hidden(&self, name: &[u8]) -> bool {
        self.context.hidden.is_some_and(|hidden| hidden(name))
    }

    /// Returns the unevaluated value of an attribute of the outermost ad.
    pub fn root_expr(&mut self, name: &str, in_target: bool) -> Result<Option<Arc<Expr>>, EvalError> {
        let Some(ad) = self.root(in_target).filter(|_| !self.is_hidden(name.as_bytes())) else { return Ok(None) };
        ad.expr(name).transpose().map_err(|source| EvalError::Syntax { attribute: name.into(), source })
    }

    fn root_attribute(&mut self, name: &str, in_target: bool) -> Result<Option<Value>, EvalError> {
        let Some((ad, text)) = self.root(in_target).and_then(|ad| Some((ad, ad.text(name)?))) else { return Ok(None) };
        if let Some(value) = literal_value(text, ad.syntax()) {
            return Ok((!self.is_hidden(name.as_bytes())).then_some(value));
        }
        let Some(expr) = self.root_expr(name, in_target)? else { return Ok(None) };
        self.attribute_value(&expr, &Scope { in_target, nested: None }).map(Some)
    }

    fn attribute_value(&mut self, expr: &Expr, scope: &Scope) -> Evaluated {
        if self.active.contains(&std::ptr::from_ref(expr)) {
            return Ok(Value::Undefined);
        }
        self.active.push(expr);
        let value = self.evaluate(expr, scope);
        self.active.pop();
        value
    }

    /// Looks up `name` in the innermost ad first, and then in the enclosing ads.
    fn lookup(&mut self, name: &str, mut scope: &Scope) -> Result<Option<Value>, EvalError> {
        while let Some(nested) = &scope.nested {
            self.spend_steps(nested.record.0.len() / 16)?;
            if let Some(expr) = nested.record.get(name) {
                return self.attribute_value(expr, scope).map(Some);
            }
            scope = &nested.outer;
        }
        self.root_attribute(name, scope.in_target)
    }

    fn name(&mut self, name: &str, scope: &Scope) -> Evaluated {
        if let Some(value) = self.lookup(name, scope)? {
            return Ok(value);
        }
        if let Some(named) = named_scope(name, scope) {
            return self.scope_as_value(named);
        }
        if name.eq_ignore_ascii_case("CurrentTime") {
            return Ok(Value::Int(self.now()));
        }
        Ok(self.root_attribute(name, !scope.in_target)?.unwrap_or(Value::Undefined))
    }

    fn scope_as_value(&mut self, scope: Scope) -> Evaluated {
        if let Some(nested) = scope.nested {
            return Ok(Value::Ad(nested));
        }
        let Some(ad) = self.root(scope.in_target) else { return Ok(Value::Undefined) };
        let mut record = Record::default();
        for (name, text) in ad.iter() {
            self.spend_bytes(text.len() + size_of::<Expr>())?;
            let name = String::from_utf8_lossy(name);
            if let Some(expr) = self.root_expr(&name, scope.in_target)? {
                record.0.push((name.into(), Expr::clone(&expr)));
            }
        }
        Ok(Value::Ad(Arc::new(Nested { record: Arc::new(record), outer: scope })))
    }

    fn select(&mut self, base: &Expr, name: &str, scope: &Scope) -> Evaluated {
        if let Expr::Attr(base) = base
            && let Some(named) = named_scope(base, scope)
            && self.root(scope.in_target).is_none_or(|ad| !ad.contains(base))
        {
            return Ok(self.lookup(name, &named)?.unwrap_or(Value::Undefined));
        }
        let base = self.evaluate(base, scope)?;
        self.member(&base, name)
    }

    /// Evaluates `base.name`. If `base` is a list, `name` is selected from each element.
    fn member(&mut self, base: &Value, name: &str) -> Evaluated {
        self.spend_steps(1)?;
        Ok(match base {
            Value::Undefined => Value::Undefined,
            Value::Ad(nested) => self.lookup(name, &Scope::inside(nested))?.unwrap_or(Value::Undefined),
            Value::List(list) => {
                Value::list(list.items.iter().map(|item| self.member(item, name)).collect::<Result<Vec<_>, _>>()?)
            }
            _ => Value::Error,
        })
    }

    fn index(&mut self, base: &Expr, index: &Expr, scope: &Scope) -> Evaluated {
        Ok(match (self.evaluate(base, scope)?, self.evaluate(index, scope)?) {
            (Value::Error, _) | (_, Value::Error) => Value::Error,
            (Value::Undefined, _) | (_, Value::Undefined) => Value::Undefined,
            (Value::List(list), Value::Int(position)) => {
                usize::try_from(position).ok().and_then(|at| list.items.get(at)).cloned().unwrap_or(Value::Error)
            }
            (Value::Ad(nested), Value::Str(name)) => {
                self.spend_steps(nested.record.0.len() / 16)?;
                match nested.record.get(&String::from_utf8_lossy(&name)) {
                    Some(expr) => self.attribute_value(expr, &Scope::inside(&nested))?,
                    None => Value::Undefined,
                }
            }
            _ => Value::Error,
        })
    }
}

/// Returns the scope that `name` refers to, if `name` is `MY`, `TARGET` or a similar keyword.
pub(crate) fn named_scope(name: &str, scope: &Scope) -> Option<Scope> {
    let is = |word: &str| name.eq_ignore_ascii_case(word);
    if is("target") || is("other") {
        Some(Scope { in_target: !scope.in_target, nested: None })
    } else if is("my") || is("self") {
        Some(scope.clone())
    } else if is("toplevel") || is("root") {
        Some(Scope { in_target: scope.in_target, nested: None })
    } else if is("parent") {
        scope.nested.as_ref().map(|nested| nested.outer.clone())
    } else {
        None
    }
}
