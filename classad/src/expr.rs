//! The syntax tree.

use std::sync::Arc;

/// A parsed expression. `Display` prints it in the new syntax.
#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Undefined,
    Error,
    Bool(bool),
    Int(i64),
    Real(f64),
    /// Bytes, which need not be UTF-8.
    Str(Arc<[u8]>),
    /// `name`
    Attr(Box<str>),
    /// `.name`, looked up in the outermost ad.
    RootAttr(Box<str>),
    /// `base.name`
    Select(Box<Expr>, Box<str>),
    /// `base[index]`
    Index(Box<Expr>, Box<Expr>),
    Unary(UnaryOp, Box<Expr>),
    /// Operators of one precedence, applied left to right. The chain is flat, so a thousand `||` need no recursion.
    Chain(Box<Expr>, Vec<(BinaryOp, Expr)>),
    /// `value ?: fallback`
    Default(Box<Expr>, Box<Expr>),
    /// `condition ? then : otherwise`
    Conditional(Box<[Expr; 3]>),
    /// Parentheses, which are kept so that an expression prints as it was written.
    Parens(Box<Expr>),
    Call(Box<str>, Vec<Expr>),
    List(Arc<[Expr]>),
    Record(Arc<Record>),
}

impl Expr {
    /// Returns the depth of nesting. Binary operators add no depth, as the number of precedences limits their nesting.
    pub(crate) fn height(&self) -> usize {
        fn max_height<'a>(parts: impl IntoIterator<Item = &'a Expr>) -> usize {
            parts.into_iter().map(Expr::height).max().unwrap_or(0)
        }
        match self {
            Expr::Chain(first, rest) => first.height().max(max_height(rest.iter().map(|(_, operand)| operand))),
            Expr::Select(inner, _) | Expr::Unary(_, inner) | Expr::Parens(inner) => 1 + inner.height(),
            Expr::Index(left, right) | Expr::Default(left, right) => 1 + left.height().max(right.height()),
            Expr::Conditional(parts) => 1 + max_height(&parts[..]),
            Expr::Call(_, arguments) => 1 + max_height(arguments),
            Expr::List(items) => 1 + max_height(&items[..]),
            Expr::Record(record) => 1 + max_height(record.0.iter().map(|(_, value)| value)),
            _ => 0,
        }
    }
}

/// The attributes of a nested ad, in the order written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record(pub Vec<(Box<str>, Expr)>);

impl Record {
    /// Returns the last attribute with this name, ignoring case.
    pub fn get(&self, name: &str) -> Option<&Expr> {
        self.0.iter().rev().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnaryOp {
    Plus,
    Minus,
    Not,
    BitNot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    Or,
    And,
    BitOr,
    BitXor,
    BitAnd,
    Equal,
    NotEqual,
    Is,
    Isnt,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    ShiftLeft,
    ShiftRight,
    ShiftRightUnsigned,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl BinaryOp {
    /// Returns the operator's precedence. A higher precedence binds tighter.
    pub(crate) fn precedence(self) -> u8 {
        use BinaryOp::*;
        match self {
            Or => 1,
            And => 2,
            BitOr => 3,
            BitXor => 4,
            BitAnd => 5,
            Equal | NotEqual | Is | Isnt => 6,
            Less | LessOrEqual | Greater | GreaterOrEqual => 7,
            ShiftLeft | ShiftRight | ShiftRightUnsigned => 8,
            Add | Subtract => 9,
            Multiply | Divide | Remainder => 10,
        }
    }

    /// Every operator with its spelling. Where one spelling begins another, the longer comes first.
    pub(crate) const SPELLINGS: [(&str, Self); 21] = [
        ("&&", Self::And),
        ("||", Self::Or),
        ("==", Self::Equal),
        ("!=", Self::NotEqual),
        ("=?=", Self::Is),
        ("=!=", Self::Isnt),
        ("+", Self::Add),
        ("-", Self::Subtract),
        ("*", Self::Multiply),
        ("/", Self::Divide),
        ("%", Self::Remainder),
        (">>>", Self::ShiftRightUnsigned),
        (">>", Self::ShiftRight),
        (">=", Self::GreaterOrEqual),
        (">", Self::Greater),
        ("<<", Self::ShiftLeft),
        ("<=", Self::LessOrEqual),
        ("<", Self::Less),
        ("|", Self::BitOr),
        ("^", Self::BitXor),
        ("&", Self::BitAnd),
    ];
}

impl Expr {
    /// Returns the expression inside any parentheses.
    pub fn without_parens(&self) -> &Expr {
        let mut expr = self;
        while let Expr::Parens(inner) = expr {
            expr = inner;
        }
        expr
    }

    /// Returns the operands of the outermost `&&`s, or the expression itself.
    pub fn conjuncts(&self) -> Vec<&Expr> {
        match self.without_parens() {
            Expr::Chain(first, rest) if rest.iter().all(|(op, _)| *op == BinaryOp::And) => {
                std::iter::once(&**first).chain(rest.iter().map(|(_, e)| e)).flat_map(Expr::conjuncts).collect()
            }
            other => vec![other],
        }
    }

    /// Calls `visit` with each attribute name in the expression, whichever ad it refers to.
    pub fn visit_names(&self, visit: &mut impl FnMut(&str)) {
        match self {
            Expr::Undefined | Expr::Error | Expr::Bool(_) | Expr::Int(_) | Expr::Real(_) | Expr::Str(_) => {}
            Expr::Attr(name) | Expr::RootAttr(name) => visit(name),
            Expr::Select(base, name) => {
                base.visit_names(visit);
                visit(name);
            }
            Expr::Index(a, b) | Expr::Default(a, b) => {
                a.visit_names(visit);
                b.visit_names(visit);
            }
            Expr::Unary(_, inner) | Expr::Parens(inner) => inner.visit_names(visit),
            Expr::Chain(first, rest) => {
                first.visit_names(visit);
                rest.iter().for_each(|(_, e)| e.visit_names(visit));
            }
            Expr::Conditional(parts) => parts.iter().for_each(|e| e.visit_names(visit)),
            Expr::Call(_, items) => items.iter().for_each(|e| e.visit_names(visit)),
            Expr::List(items) => items.iter().for_each(|e| e.visit_names(visit)),
            Expr::Record(record) => record.0.iter().for_each(|(_, e)| e.visit_names(visit)),
        }
    }
}
