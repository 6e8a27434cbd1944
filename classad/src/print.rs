//! Expressions and values as text, spelled as HTCondor spells them.

use std::fmt;
use std::io::Write;

use jiff::Timestamp;

use crate::parser::{ESCAPES, is_name_byte, keyword};
use crate::{BinaryOp, Expr, Record, Syntax, UnaryOp, Value};

/// Appends text to `out`, and stops once `out` holds `limit` bytes. The limit is needed because lists that share
/// their elements can print far larger than they are in memory.
struct Printer<'a> {
    out: &'a mut Vec<u8>,
    old: bool,
    limit: usize,
}

impl Printer<'_> {
    fn put(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    fn format(&mut self, arguments: fmt::Arguments) {
        // Writing to a vector cannot fail.
        let _ = self.out.write_fmt(arguments);
    }

    fn joined<T>(&mut self, items: &[T], [open, separator, close]: [&str; 3], each: impl Fn(&mut Self, &T)) {
        self.put(open);
        for (position, item) in items.iter().enumerate() {
            if self.out.len() > self.limit {
                return;
            }
            self.put(if position == 0 { "" } else { separator });
            each(self, item);
        }
        self.put(close);
    }

    fn quoted(&mut self, bytes: &[u8], quote: u8) {
        self.out.push(quote);
        for &byte in bytes {
            match byte {
                _ if byte == quote => self.out.extend([b'\\', quote]),
                _ if self.old && quote == b'"' => self.out.push(byte),
                b'\\' => self.put("\\\\"),
                b' '..=b'~' => self.out.push(byte),
                _ => match ESCAPES.iter().find(|(_, control)| *control == byte) {
                    Some((letter, _)) => self.out.extend([b'\\', *letter]),
                    None => self.format(format_args!("\\{byte:03o}")),
                },
            }
        }
        self.out.push(quote);
    }

    fn name(&mut self, name: &str) {
        let reserved =
            keyword(name.as_bytes()).is_some() || ["is", "isnt"].iter().any(|w| name.eq_ignore_ascii_case(w));
        if name.starts_with(|c: char| !c.is_ascii_digit()) && name.bytes().all(is_name_byte) && !reserved {
            self.put(name);
        } else {
            self.quoted(name.as_bytes(), b'\'');
        }
    }

    /// Prints a real as C's `%.16G` in the old syntax and `%.15E` in the new.
    fn real(&mut self, x: f64) {
        if !x.is_finite() {
            return self.put(match x {
                f64::INFINITY => "real(\"INF\")",
                f64::NEG_INFINITY => "real(\"-INF\")",
                _ => "real(\"NaN\")",
            });
        }
        if x == 0.0 || (self.old && x.fract() == 0.0 && x.abs() < 1e15) {
            return self.format(format_args!("{x:.1}"));
        }
        let scientific = format!("{x:.15e}");
        let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
        let exponent: i32 = exponent.parse().unwrap_or(0);
        if !self.old {
            self.format(format_args!("{mantissa}E{exponent:+03}"));
        } else if (-4..16).contains(&exponent) {
            let fixed = format!("{x:.*}", (15 - exponent) as usize);
            let (whole, fraction) = fixed.split_once('.').unwrap_or((&fixed, ""));
            self.format(format_args!("{whole}.{:0<1}", fraction.trim_end_matches('0')));
        } else {
            self.format(format_args!("{}E{exponent:+03}", mantissa.trim_end_matches('0').trim_end_matches('.')));
        }
    }

    fn record(&mut self, record: &Record) {
        let mut attributes: Vec<_> = record.0.iter().collect();
        attributes.sort_by_cached_key(|(name, _)| (name.len(), name.to_ascii_lowercase()));
        self.joined(&attributes, ["[ ", "; ", " ]"], |printer, (name, value)| {
            printer.name(name);
            printer.put(" = ");
            printer.expr(value);
        });
    }

    fn operator(&mut self, op: BinaryOp) {
        let symbol = BinaryOp::SPELLINGS.iter().find(|(_, known)| *known == op).map_or("", |(symbol, _)| symbol);
        match op {
            BinaryOp::Is if !self.old => self.put(" is "),
            BinaryOp::Isnt if !self.old => self.put(" isnt "),
            _ => self.format(format_args!(" {symbol} ")),
        }
    }

    fn expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Undefined => self.put("undefined"),
            Expr::Error => self.put("error"),
            Expr::Bool(b) => self.format(format_args!("{b}")),
            Expr::Int(n) => self.format(format_args!("{n}")),
            Expr::Real(x) => self.real(*x),
            Expr::Str(bytes) => self.quoted(bytes, b'"'),
            Expr::Attr(name) => self.name(name),
            Expr::RootAttr(name) => {
                self.put(".");
                self.name(name);
            }
            Expr::Select(base, name) => {
                self.expr(base);
                self.put(".");
                self.name(name);
            }
            Expr::Index(base, index) => {
                self.expr(base);
                self.joined(&[index], ["[", "", "]"], |printer, index| printer.expr(index));
            }
            Expr::Unary(op, operand) => {
                self.put(match op {
                    UnaryOp::Plus => " +",
                    UnaryOp::Minus => " -",
                    UnaryOp::Not => " !",
                    UnaryOp::BitNot => " ~",
                });
                self.expr(operand);
            }
            Expr::Chain(first, rest) => {
                self.expr(first);
                for (op, operand) in rest {
                    self.operator(*op);
                    self.expr(operand);
                }
            }
            Expr::Default(value, fallback) => {
                self.joined(&[value, fallback], ["", " ?: ", ""], |printer, part| printer.expr(part));
            }
            Expr::Conditional(parts) => {
                self.expr(&parts[0]);
                self.joined(&parts[1..], [" ? ", " : ", ""], Self::expr);
            }
            Expr::Parens(inner) => self.joined(&[inner], ["(", "", ")"], |printer, inner| printer.expr(inner)),
            Expr::Call(name, arguments) => {
                self.put(name);
                self.joined(arguments, ["(", ",", ")"], Self::expr);
            }
            Expr::List(items) => self.joined(items, ["{ ", ",", " }"], Self::expr),
            Expr::Record(record) => self.record(record),
        }
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::Undefined => self.expr(&Expr::Undefined),
            Value::Error => self.expr(&Expr::Error),
            Value::Bool(b) => self.expr(&Expr::Bool(*b)),
            Value::Int(n) => self.expr(&Expr::Int(*n)),
            Value::Real(x) => self.real(*x),
            Value::Str(bytes) => self.quoted(bytes, b'"'),
            Value::AbsTime(seconds, offset) => self.format(format_args!("absTime(\"{}\")", date(*seconds, *offset))),
            Value::RelTime(seconds) => self.format(format_args!("relTime(\"{}\")", span(*seconds))),
            Value::List(list) => match &list.source {
                Some(written) => self.joined(written, ["{ ", ",", " }"], Self::expr),
                None => self.joined(&list.items, ["{ ", ",", " }"], Self::value),
            },
            Value::Ad(nested) => self.record(&nested.record),
        }
    }
}

/// Formats a date as ISO 8601, except that a zero offset is `-00:00`, as in HTCondor.
pub(crate) fn date(seconds: i64, offset: i32) -> String {
    let local = Timestamp::from_second(seconds.saturating_add(offset.into())).unwrap_or(Timestamp::MAX);
    let (sign, minutes) = (if offset > 0 { '+' } else { '-' }, offset.unsigned_abs() / 60);
    format!("{}{sign}{:02}:{:02}", local.strftime("%Y-%m-%dT%H:%M:%S"), minutes / 60, minutes % 60)
}

/// Formats a duration as `days+hh:mm:ss.fff`, without leading parts that are zero.
pub(crate) fn span(seconds: f64) -> String {
    let whole = seconds.abs() as u64;
    let fraction = format!("{:.6}", seconds.abs().fract());
    let fraction = fraction.get(1..).unwrap_or_default().trim_end_matches('0').trim_end_matches('.');
    let sign = if seconds < 0.0 { "-" } else { "" };
    let (days, hours, minutes, rest) = (whole / 86_400, whole / 3600 % 24, whole / 60 % 60, whole % 60);
    match (days, hours, minutes) {
        (0, 0, 0) => format!("{sign}{rest:02}{fraction}"),
        (0, 0, _) => format!("{sign}{minutes:02}:{rest:02}{fraction}"),
        (0, _, _) => format!("{sign}{hours:02}:{minutes:02}:{rest:02}{fraction}"),
        _ => format!("{sign}{days}+{hours:02}:{minutes:02}:{rest:02}{fraction}"),
    }
}

impl Expr {
    /// Returns the expression as text: in the old syntax for [`Syntax::Old`], and otherwise in the new syntax.
    pub fn to_text(&self, syntax: Syntax) -> Vec<u8> {
        let mut out = Vec::new();
        Printer { out: &mut out, old: syntax == Syntax::Old, limit: usize::MAX }.expr(self);
        out
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(String::from_utf8_lossy(&self.to_text(Syntax::New)).trim_start())
    }
}

impl Value {
    /// Appends the value as `condor_q -autoformat` prints it: a string is its bytes, without quotes.
    pub fn write_to(&self, out: &mut Vec<u8>) {
        self.write_in(Syntax::Old, out);
    }

    pub(crate) fn write_in(&self, syntax: Syntax, out: &mut Vec<u8>) {
        let limit = out.len() + crate::limits::EVAL_BYTES;
        match self {
            Value::Str(bytes) => out.extend_from_slice(bytes),
            _ => Printer { out, old: syntax == Syntax::Old, limit }.value(self),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut out = Vec::new();
        self.write_to(&mut out);
        f.write_str(&String::from_utf8_lossy(&out))
    }
}
