//! Tasks: lists, totals and progress. A task is not stored; its totals are computed from its jobs.

mod find;
mod outlook;
mod parts;
mod task;

pub use self::find::{TaskListRequest, TaskOrder, find, list};
pub use self::outlook::{Estimate, MainCause};
pub use self::parts::RelatedSubmission;
pub use self::task::Task;
pub(crate) use self::task::load;
