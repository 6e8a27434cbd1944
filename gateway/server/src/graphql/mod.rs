//! The GraphQL API. Resolvers are thin: they build store queries, and hand records to `gridscope_insight`.

mod admin;
mod agents;
mod allocation;
pub(crate) mod anomalies;
mod attempt;
mod board;
mod cluster;
mod coverage;
mod filter;
pub(crate) mod findings;
mod freshness;
mod groups;
mod histogram;
mod incidents;
mod limits;
mod nodes;
mod notices;
mod paging;
mod pledges;
mod query;
mod remarks;
pub(crate) mod reports;
pub(crate) mod scalars;
mod search;
mod series;
mod sites;
pub(crate) mod task;
mod timeline;
mod unset;
mod usage;
pub(crate) mod why;

use std::pin::Pin;
use std::sync::Arc;

use async_graphql::{Context, EmptySubscription, Request, Response};

pub use self::filter::state_filter;
pub use self::nodes::measured_hosts;
use crate::reads::QueryContext;

pub type Schema = async_graphql::Schema<query::Query, admin::Mutation, EmptySubscription>;

pub fn schema() -> Schema {
    let builder = Schema::build(query::Query, admin::Mutation, EmptySubscription);
    builder.limit_depth(limits::DEPTH).limit_complexity(limits::COMPLEXITY).finish()
}

/// The schema in GraphQL's own language.
pub fn schema_text() -> String {
    schema().sdl()
}

/// Boxed, or each crate that awaits it would compile all the resolvers again.
#[inline(never)]
pub fn execute(reads: Arc<QueryContext>, request: Request) -> Pin<Box<dyn Future<Output = Response> + Send>> {
    Box::pin(answer(reads, request))
}

async fn answer(reads: Arc<QueryContext>, request: Request) -> Response {
    let freshness = async_graphql::to_value(freshness::Freshness::of(&reads).await).unwrap_or_default();
    let mut response = match limits::check(&request.query) {
        Ok(()) => reads.gateway.schema.execute(unset::leave_out(request).data(reads.clone())).await,
        Err(problem) => Response::from_errors(vec![async_graphql::ServerError::new(problem, None)]),
    };
    response.errors.iter_mut().for_each(|error| limits::name_limit(&mut error.message));
    response.extension("freshness", freshness)
}

fn reads<'a>(context: &Context<'a>) -> &'a QueryContext {
    context.data_unchecked::<Arc<QueryContext>>()
}
