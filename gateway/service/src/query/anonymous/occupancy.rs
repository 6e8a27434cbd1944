//! Which nodes jobs occupy. A caller may learn that a node is in use, and not by whom.

use gridscope_schema::attempt::Attempt;
use gridscope_schema::facts::Description;
use gridscope_schema::field::Row;
use gridscope_store::Result;
use gridscope_store::query::PageRequest;

use super::AnonymousQueries;

/// An attempt on some nodes.
pub(crate) struct Occupant {
    /// Whether the caller may see the job. If not, `attempt` has only its place, its times and its size.
    pub is_visible: bool,
    pub attempt: Attempt,
}

pub(crate) struct OccupantPage {
    pub occupants: Vec<Occupant>,
    /// The number of occupants on all pages.
    pub total: u64,
    pub next: Option<PageRequest>,
}

fn without_names(attempt: Attempt) -> Attempt {
    Attempt {
        origin: attempt.origin,
        scheduler: attempt.scheduler,
        site: attempt.site,
        host: attempt.host,
        request: attempt.request,
        host_allocations: attempt.host_allocations,
        started: attempt.started,
        ended: attempt.ended,
        is_open: attempt.is_open,
        description: Description { task_kind: attempt.description.task_kind, ..Description::default() },
        ..Attempt::default()
    }
}

impl AnonymousQueries<'_> {
    pub(crate) async fn occupants(&self, request: PageRequest) -> Result<OccupantPage> {
        let context = self.context();
        let page = context.with_search_permit(context.engine.store.page(&self.0.scope, request.clone())).await?;
        let next = request.next_after(&page.rows);
        let occupant = |row: Row| {
            let is_visible = context.scope.includes(&row);
            Occupant { is_visible, attempt: if is_visible { row.attempt } else { without_names(row.attempt) } }
        };
        Ok(OccupantPage { occupants: page.rows.into_iter().map(occupant).collect(), total: page.total, next })
    }
}
