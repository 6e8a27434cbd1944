//! The results of a search by name.

use async_graphql::{Enum, SimpleObject};
use gridscope_service::jobs::search;

/// The kind of object that a search has found.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "search::HitKind", rename_items = "camelCase")]
pub enum HitKind {
    /// A job. The text must be the job's whole id, or the whole scheduler id of any of its attempts.
    Job,
    /// A site whose name contains the text.
    Site,
    /// An account whose name contains the text.
    User,
    /// A task whose name contains the text.
    Task,
    /// A machine whose name contains the text.
    Host,
}

/// One result of a search by name.
#[derive(SimpleObject)]
pub struct Hit {
    /// Whether the result is a job, a site, an account, a task or a machine.
    kind: HitKind,
    /// The result's name. For a job, the scheduler id.
    name: String,
    /// The id of a task or a job. For the other kinds, the same as `name`.
    id: String,
    /// Context that tells apart results with the same name: a job's task, a task's account or a machine's site. Null
    /// for a site or an account, and if unknown.
    detail: Option<String>,
}

impl From<search::Hit> for Hit {
    fn from(search::Hit { kind, name, id, detail }: search::Hit) -> Self {
        Hit { kind: kind.into(), name, id, detail }
    }
}
