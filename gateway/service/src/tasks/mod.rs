//! Tasks: lists, totals and progress. A task is not stored; its totals are computed from its jobs.

mod find;
mod list;
mod outlook;
mod parts;
mod task;

pub use self::find::find;
pub use self::list::{TaskCounter, TaskList, TaskListRequest, TaskOrder, list};
pub use self::outlook::{Estimate, MainCause};
pub use self::parts::RelatedSubmission;
pub use self::task::Task;
pub(crate) use self::task::load;
