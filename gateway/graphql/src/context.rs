//! The data that is attached to each request for its resolvers.

use std::sync::Arc;

use async_graphql::Context;
use gridscope_service::Gateway;
use gridscope_service::query::QueryContext;

/// Returns the request's access to the store, within the caller's scope.
pub fn request<'a>(context: &Context<'a>) -> &'a QueryContext {
    context.data_unchecked::<QueryContext>()
}

/// Returns the gateway, for the service functions that manage credentials or delete data.
pub fn gateway<'a>(context: &Context<'a>) -> &'a Gateway {
    context.data_unchecked::<Arc<Gateway>>()
}
