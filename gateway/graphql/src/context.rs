//! What every resolver gets from its request.

use std::sync::Arc;

use async_graphql::Context;
use gridscope_service::Gateway;
use gridscope_service::query::QueryContext;

/// The request's access to the store, within the caller's scope.
pub fn request<'a>(context: &Context<'a>) -> &'a QueryContext {
    context.data_unchecked::<QueryContext>()
}

/// The gateway, for the service functions that manage credentials or delete data.
pub fn gateway<'a>(context: &Context<'a>) -> &'a Gateway {
    context.data_unchecked::<Arc<Gateway>>()
}
