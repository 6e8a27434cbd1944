//! What the gateway serves: GraphQL, Grafana's search API and the dashboards.

mod browser;
mod dashboards;
mod forms_browser;
mod grafana;
mod graphql;
mod query_limits;
mod search_oracle;
mod sites_browser;
mod tasks_browser;
