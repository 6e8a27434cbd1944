//! HTCondor's ClassAd language.
//!
//! A [`Reader`] streams [`Ad`]s in the old, new, JSON, JSON Lines or XML syntax. An ad keeps each value as the bytes
//! it was written in, and parses the value only when a [`Context`] evaluates it.
//!
//! ```
//! use classad::{Ad, Context, Expr};
//!
//! let job = Ad::parse(b"RequestMemory = 2 * 1024\n")?;
//! let slot = Ad::parse(b"[ Memory = 4096 ]")?;
//! let fits: Expr = "TARGET.Memory >= MY.RequestMemory".parse()?;
//! assert!(Context::new(&job).with_target(&slot).evaluate(&fits)?.is_true());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Ads are written by untrusted people, so size, nesting and evaluation all have [`limits`].

mod ad;
mod eval;
mod expr;
mod functions;
mod json;
mod operators;
mod parser;
mod print;
mod reader;
mod value;

pub use ad::{Ad, Syntax, TooLarge};
pub use eval::{Context, EvalError};
pub use expr::{BinaryOp, Expr, Record, UnaryOp};
pub use parser::ParseError;
pub use reader::{Damage, Next, Reader};
pub use value::{List, Nested, Value};

/// The limits on the size of one ad and on the cost of one evaluation.
pub mod limits {
    /// The most bytes in one ad.
    pub const AD_BYTES: usize = 8 << 20;
    /// The most attributes in one ad, repeats included.
    pub const AD_ATTRIBUTES: usize = 20_000;
    /// The most levels of nesting in one expression. A chain of operators, such as `a || b || c`, is one level.
    pub const NESTING: usize = 200;
    /// The most levels of nesting during evaluation, through all the attributes referred to.
    pub const EVAL_DEPTH: usize = 600;
    /// The most operations in one evaluation.
    pub const EVAL_STEPS: usize = 200_000;
    /// The most bytes of strings and lists that one evaluation may read or build.
    pub const EVAL_BYTES: usize = 16 << 20;
}
