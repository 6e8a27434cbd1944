//! The value of a field.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// A field's value. Every number is an integer, so that sums are exact in any order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Scalar<'a> {
    Number(i64),
    Text(Cow<'a, str>),
}

impl Scalar<'_> {
    pub fn into_owned(self) -> Scalar<'static> {
        match self {
            Scalar::Number(number) => Scalar::Number(number),
            Scalar::Text(text) => Scalar::Text(text.into_owned().into()),
        }
    }

    pub fn number(&self) -> Option<i64> {
        match self {
            Scalar::Number(number) => Some(*number),
            Scalar::Text(_) => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Scalar::Number(_) => None,
            Scalar::Text(text) => Some(text),
        }
    }
}

impl From<i64> for Scalar<'_> {
    fn from(number: i64) -> Self {
        Scalar::Number(number)
    }
}

impl From<&str> for Scalar<'static> {
    fn from(text: &str) -> Self {
        Scalar::Text(text.to_owned().into())
    }
}

impl From<String> for Scalar<'static> {
    fn from(text: String) -> Self {
        Scalar::Text(text.into())
    }
}
