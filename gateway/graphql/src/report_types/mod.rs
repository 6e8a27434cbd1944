//! The GraphQL types of reports. They wrap the types of `gridscope_report`, which knows no GraphQL.
//!
//! The output types borrow from the report, so that its charts are not copied. The doc comments on the types' fields
//! and on their `impl` blocks are the descriptions in the schema.

mod chart;
mod choice;
mod drawing;
mod report;
mod section;
mod table;
mod threshold;
mod values;

pub use self::choice::Choice;
pub use self::drawing::Drawing;
pub use self::report::{MetricName, Report};
pub use self::section::Section;
pub use self::threshold::Threshold;
