//! The results of a search by name.

use async_graphql::{Enum, SimpleObject};
use gridscope_service::jobs::search;

/// What was found.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "search::HitKind", rename_items = "camelCase")]
pub enum HitKind {
    /// A job, by the whole scheduler id of any of its attempts.
    Job,
    /// A site.
    Site,
    /// An account.
    User,
    /// A task.
    Task,
    /// A machine.
    Host,
}

/// Something whose name fits.
#[derive(SimpleObject)]
pub struct Hit {
    /// What it is.
    kind: HitKind,
    /// Its name.
    name: String,
    /// A task's or a job's id, and otherwise the name again.
    id: String,
    /// What tells it from others of its name: a job's task, a task's account, a machine's site.
    detail: Option<String>,
}

impl From<search::Hit> for Hit {
    fn from(search::Hit { kind, name, id, detail }: search::Hit) -> Self {
        Hit { kind: kind.into(), name, id, detail }
    }
}
