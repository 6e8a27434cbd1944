//! Lets small writes wait a moment for each other, so that they share a commit.
//!
//! Each commit writes several pages and waits for the disk, however little it holds. Thousands of agents make small
//! requests and need no quick answer, but a task that writes step by step would be slowed down. So the caller chooses.

tokio::task_local! {
    static IS_ALLOWED: bool;
}

/// Runs `work`. If `is_allowed`, each of its writes may take a fraction of a second longer on a busy store.
pub async fn allow_if<T>(is_allowed: bool, work: impl Future<Output = T>) -> T {
    IS_ALLOWED.scope(is_allowed, work).await
}

pub(crate) fn is_allowed() -> bool {
    IS_ALLOWED.try_get().unwrap_or(false)
}
