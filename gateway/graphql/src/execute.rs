//! Runs a request against the schema.

use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use async_graphql::{EmptySubscription, Request, Response, Schema, ServerError};
use gridscope_auth::Identity;
use gridscope_service::Gateway;
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::freshness::Freshness;
use crate::mutation::Mutation;
use crate::query::Query;
use crate::{limits, unset_variables};

static SCHEMA: LazyLock<Schema<Query, Mutation, EmptySubscription>> = LazyLock::new(|| {
    Schema::build(Query, Mutation, EmptySubscription)
        .limit_depth(limits::MAX_DEPTH)
        .limit_complexity(limits::MAX_COMPLEXITY)
        .finish()
});

/// Returns the schema in GraphQL's schema definition language.
pub fn schema_text() -> String {
    SCHEMA.sdl()
}

/// Returns a response with one error and no data.
pub fn error_response(message: impl ToString) -> Response {
    Response::from_errors(vec![ServerError::new(message.to_string(), None)])
}

/// Runs a request within the caller's scope, and adds the data's freshness and the caller under `extensions`. `search_permits`
/// limits how many searches of the store the caller has running.
///
/// The future is boxed, or each crate that awaits it would compile all resolvers again.
#[inline(never)]
pub fn execute(
    gateway: Arc<Gateway>,
    identity: Identity,
    search_permits: Option<Arc<Semaphore>>,
    request: Request,
) -> Pin<Box<dyn Future<Output = Response> + Send>> {
    Box::pin(async move {
        let began = Instant::now();
        let response = respond(&gateway, identity, search_permits, request).await.unwrap_or_else(error_response);
        gateway.metrics.query_seconds.observe(began.elapsed().as_secs_f64());
        gateway.metrics.failed_queries.inc_by(response.is_err().into());
        response
    })
}

async fn respond(
    gateway: &Arc<Gateway>,
    identity: Identity,
    search_permits: Option<Arc<Semaphore>>,
    request: Request,
) -> gridscope_service::Result<Response> {
    let context = gateway.queries.context(effective_identity(identity, &request)?, search_permits).await?;
    let freshness = Freshness::from(gridscope_service::freshness::Freshness::of(&context).await);
    let caller = context.identity.describe();
    let mut response = match limits::check_size(&request.query) {
        Ok(()) => {
            let request = unset_variables::remove_arguments(request).data(context).data(gateway.clone());
            SCHEMA.execute(request).await
        }
        Err(problem) => error_response(problem),
    };
    for error in &mut response.errors {
        limits::append_limit(&mut error.message);
    }
    Ok(response
        .extension("caller", caller.into())
        .extension("freshness", async_graphql::to_value(freshness).unwrap_or_default()))
}

/// Returns the caller, or the account that the request's extension `viewAs` names.
fn effective_identity(identity: Identity, request: &Request) -> Result<Identity, &'static str> {
    #[derive(Deserialize)]
    struct Account {
        user: String,
        origin: String,
    }
    let Some(view_as) = request.extensions.get("viewAs") else { return Ok(identity) };
    let Account { user, origin } =
        async_graphql::from_value(view_as.clone()).map_err(|_| "`viewAs` needs a `user` and an `origin`")?;
    let viewer = identity.view_as(&origin, &user);
    tracing::info!(user, origin, is_allowed = viewer.is_some(), by = identity.subject, "asked for an account's view");
    viewer.ok_or("only support and admins may see another's view")
}
