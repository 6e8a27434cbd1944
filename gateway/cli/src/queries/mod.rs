//! The GraphQL operations that the commands send, with Rust types for their variables and responses.
//!
//! `graphql_client` generates a struct and a module for each operation (`ListJobs` and `list_jobs`), and checks the
//! selected fields against the schema at compile time. Arguments are checked only by the gateway.
//!
//! To add an operation, write it in a `.graphql` file of this folder, list it below, and pass it to
//! [`Client::query`](crate::client::Client::query). Only a nullable field may have `@include` or `@skip`, because the
//! generated types ignore directives.

mod document;
mod response;
mod time;

use graphql_client::GraphQLQuery;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::document::operation_text;
pub(crate) use self::response::field;
pub use self::response::{Field, Response, decode};
pub use self::shared_types::{
    ErrorClass, ErrorGroup, GroupBy, HoldFilter, JobFilter, ReportChoice, Role, SortKey, State,
};
pub use self::time::Time;

/// Generates the types of the operations in each file.
///
/// The list after a file's name replaces generated input types with shared ones. The list goes by position: its first
/// entry is the type of the file's first variable, and so on.
macro_rules! operations {
    (schema = $schema:tt; $($file:tt $input_types:tt { $($(#[$attribute:meta])* $operation:ident),+ $(,)? })+) => {
        // Makes Cargo rebuild this crate when the schema changes.
        const _: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", $schema));

        #[derive(GraphQLQuery)]
        #[graphql(
            schema_path = $schema,
            query_path = "src/queries/shared_types.graphql",
            normalization = "rust",
            skip_serializing_none,
            variables_derives = "Clone, Default, PartialEq"
        )]
        #[allow(dead_code)]
        pub struct SharedTypes;

        $($(
            #[derive(GraphQLQuery)]
            #[graphql(
                schema_path = $schema,
                query_path = $file,
                normalization = "rust",
                skip_serializing_none,
                response_derives = "Clone, PartialEq, Serialize",
                extern_enums("GroupBy", "Role", "SortKey", "State"),
                variable_types $input_types
            )]
            $(#[$attribute])*
            pub struct $operation;
        )+)+
    };
}

// Every shared input type derives `Default`, and `ErrorClass` has a blame. The generated enums derive no `Default`.
#[allow(clippy::derivable_impls)]
impl Default for shared_types::Blame {
    fn default() -> Self {
        Self::Unknown
    }
}

operations! {
    schema = "../server/schema.graphql";

    "src/queries/agents.graphql" () { ListAgents, InviteAgent, ForgetAgent, WithdrawOrigin, ConfirmPrivacy }
    "src/queries/budgets.graphql" () { ListBudgets, SetBudget, RemoveBudgets }
    "src/queries/errors.graphql" ("super::JobFilter") { ListAttemptFiles, JobLogs }
    "src/queries/findings.graphql" ("super::JobFilter") { ListFindings, ListRules }
    "src/queries/gateway.graphql" () {
        GatewayHealth, GatewayAddress, IsSimulated, CountJobs, ListSchedulers, ListImports, WithdrawImport,
    }
    "src/queries/groups.graphql" ("super::JobFilter", "super::HoldFilter") { CountHolds, ListHolds, SumUsage }
    "src/queries/identity.graphql" () { Whoami, CreateLoginLink, ListTokens, CreateToken, RenewToken, RevokeToken }
    "src/queries/job_report.graphql" ("super::ReportChoice") { JobReportPdf, JobReportCsv }
    "src/queries/jobs.graphql" ("super::JobFilter") { ListJobs, ListAttempts, AttemptDetail }
    "src/queries/lookup.graphql" ("super::JobFilter") {
        FindTaskId, FindTasksByName, FindJob, FindFirstJob, OwnAccount, CountTasks, TaskOutcome, FindTrouble,
    }
    "src/queries/nodes.graphql" () { ListNodes }
    "src/queries/notifications.graphql" () { ListSubscriptions, Subscribe, ConfirmSubscription, Unsubscribe }
    "src/queries/period_report.graphql" ("super::JobFilter") { PeriodReportPdf, PeriodReportCsv }
    "src/queries/queue.graphql" ("super::JobFilter") { ListQueue }
    "src/queries/status.graphql" ("super::JobFilter", "super::ErrorGroup") {
        ListTasks, TaskDetail, ExplainTask, ExplainJob, ExplainAttempt, TaskScript, JobScript,
        ListSites, ListIncidents, AnnotateIncident, SilenceIncident,
    }
}

/// Gives a fragment one type for the code that renders it.
///
/// Each operation gets its own copy of a fragment's type. The first operation's copy is exported, and the other copies
/// convert to it with `From`. The operations must be in one file, so that the copies have the same fields.
macro_rules! shared_fragments {
    ($($fragment:ident: $first:ident $(, $other:ident)+;)+) => {$(
        pub use self::$first::$fragment;
        $(impl From<&$other::$fragment> for $fragment {
            fn from(copy: &$other::$fragment) -> $fragment {
                let json = serde_json::to_value(copy).expect("generated types have only string keys");
                serde_json::from_value(json).expect("both types are generated from one fragment")
            }
        })+
    )+};
}

shared_fragments! {
    AttemptFiles: list_attempt_files, job_logs;
    AttemptRow: list_jobs, list_attempts;
    GroupKey: count_holds, sum_usage;
    Incident: explain_task, list_incidents;
    StateCounts: list_tasks, task_detail, list_sites;
    TaskSummary: list_tasks, task_detail;
    Why: explain_task, explain_job, explain_attempt, task_detail;
}

/// An operation whose response is one page of a list.
pub trait Paged: GraphQLQuery {
    type Node;

    /// The largest page that stays within the gateway's limit on a query's cost.
    const MAX_PAGE_SIZE: u64;

    fn page(response: &Response<Self::ResponseData>) -> Page<'_, Self::Node>;
}

pub struct Page<'a, Node> {
    pub nodes: Field<'a, Vec<Node>>,
    /// The number of nodes on all pages.
    pub total_count: i64,
    pub has_next_page: bool,
    pub end_cursor: Option<String>,
}

/// Implements [`Paged`] for an operation whose list has the alias `page`.
macro_rules! paged {
    ($operation:ident, $node:ty, max_page_size = $max_page_size:literal) => {
        impl Paged for $operation {
            type Node = $node;
            const MAX_PAGE_SIZE: u64 = $max_page_size;

            fn page(response: &Response<Self::ResponseData>) -> Page<'_, $node> {
                let page = &response.data.page;
                Page {
                    nodes: field!(response.page.nodes),
                    total_count: page.total_count,
                    has_next_page: page.page_info.has_next_page,
                    end_cursor: page.page_info.end_cursor.clone(),
                }
            }
        }
    };
}

paged!(ListAttemptFiles, AttemptFiles, max_page_size = 5000);
paged!(ListAttempts, list_attempts::ListAttemptsPageNodes, max_page_size = 4000);
paged!(ListHolds, list_holds::Hold, max_page_size = 4000);
paged!(ListJobs, list_jobs::ListJobsPageNodes, max_page_size = 4000);
paged!(ListQueue, list_queue::WaitingJob, max_page_size = 2000);
paged!(ListTasks, TaskSummary, max_page_size = 500);

/// Returns the variant of a generated enum with this name in the schema. An unknown name gives `Other`.
pub fn enum_from_name<E: DeserializeOwned>(name: &str) -> E {
    serde_json::from_value(name.into()).expect("a generated enum accepts every name")
}

/// Returns the name that a variant of a generated enum has in the schema.
pub fn enum_name(variant: &impl Serialize) -> String {
    match serde_json::to_value(variant) {
        Ok(serde_json::Value::String(name)) => name,
        _ => String::new(),
    }
}

/// Converts a count, which GraphQL types as a signed `Int`.
pub fn unsigned(count: i64) -> u64 {
    u64::try_from(count).unwrap_or(0)
}

/// Returns the list filter for a repeatable option. An option that was not given filters nothing.
pub fn any_of<T: Clone>(values: &[T]) -> Option<Vec<T>> {
    if values.is_empty() { None } else { Some(values.to_vec()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_enum_value_from_a_newer_gateway_keeps_its_name() {
        assert!(enum_from_name::<State>("held") == State::Held);
        assert_eq!(enum_name(&enum_from_name::<State>("suspended")), "suspended");
    }

    #[test]
    fn unset_filters_are_not_sent() {
        let filter = JobFilter { user: any_of(&["alice".to_owned()]), site: any_of(&[]), ..JobFilter::default() };
        assert_eq!(serde_json::to_string(&filter).unwrap(), r#"{"user":["alice"]}"#);
    }
}
