//! Rows and their fields: the flat view of an attempt by which stores filter, sort and group.

pub mod chain;
mod definition;
mod row;
mod scalar;

pub use self::definition::{Field, FieldKind, Table};
pub use self::row::{Row, pilot_hour};
pub use self::scalar::Scalar;
