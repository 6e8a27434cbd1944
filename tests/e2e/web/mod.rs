//! What the gateway serves: GraphQL, Grafana's search API and the dashboards.

mod browser;
mod dashboards;
mod grafana;
mod graphql;
mod query_limits;
mod search_oracle;
