//! `/shared`: shows one job's report to whoever has a share link.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use gridscope_auth::{Credential, Identity};
use gridscope_report::choice::Choice;
use gridscope_service::annotations::share_links;
use gridscope_service::reports;
use gridscope_service::reports::job::Reader;
use gridscope_transport::{Refusal, read_body};
use serde::Deserialize;
use serde_json::json;

use super::{MAX_UNAUTHENTICATED_BODY_BYTES, UNAUTHENTICATED_BODY_TIMEOUT, uncached_json};
use crate::admission::Admission;
use crate::refusals::{STORE_ERROR_CODE, store_refusal};

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ReportFormat {
    #[default]
    Report,
    Pdf,
    Csv,
}

#[derive(Deserialize)]
struct SharedReportRequest {
    /// The share link's secret.
    code: String,
    #[serde(default)]
    choice: Choice,
    #[serde(default, rename = "form")]
    format: ReportFormat,
}

/// Responds with the `pdf` or `csv` field of a GraphQL `Report`, or with the report's whole content as `report`.
pub async fn open(State(admission): State<Arc<Admission>>, request: Request) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let permit = admission.admit_unauthenticated(&head)?;
    let body = read_body(body, MAX_UNAUTHENTICATED_BODY_BYTES, UNAUTHENTICATED_BODY_TIMEOUT).await?;
    let SharedReportRequest { code, choice, format } = serde_json::from_slice(&body)
        .map_err(|error| bad_request(format!("the body must be JSON with a link's `code`: {error}")))?;

    let gateway = &admission.gateway;
    let (id, link) = share_links::open(gateway.store(), &code).await.map_err(store_refusal)?.ok_or_else(link_ended)?;
    let mut identity = creator_identity(&admission, &link.credential, &link.author).await?;
    // Reports are queued by subject. The link's visitors then wait for each other, and its creator does not wait for
    // them.
    identity.subject = format!("the link {id}");

    let search_permits = Some(permit.limits.searches.clone());
    let context = gateway.queries.context(identity, search_permits).await.map_err(store_refusal)?;
    let query = reports::job::report(&context, &link.job, &choice, Reader::LinkHolder);
    let result = admission.run_query(&permit, query).await.map_err(store_refusal)?;
    let report = result.map_err(bad_request)?.ok_or_else(link_ended)?;
    let response = match format {
        ReportFormat::Report => json!({ "report": report }),
        ReportFormat::Pdf => json!({ "pdf": reports::pdf(&context, &report).await.map_err(bad_request)? }),
        ReportFormat::Csv => json!({ "csv": gridscope_report::export::csv(&report) }),
    };
    Ok(uncached_json(response))
}

/// Returns the identity that the link's creator has now. A visitor is not told why the creator's credential has ended.
async fn creator_identity(admission: &Admission, credential: &Credential, author: &str) -> Result<Identity, Refusal> {
    if let Credential::GatewayToken(fingerprint) = credential {
        let identity = admission.gateway.tokens.creator_identity(fingerprint, author).await.map_err(store_refusal)?;
        return identity.ok_or_else(link_ended);
    }
    match admission.identify(credential).await {
        Ok(identity) => Ok(identity),
        Err(refusal) if refusal.code == STORE_ERROR_CODE => Err(refusal),
        Err(_) => Err(link_ended()),
    }
}

fn bad_request(problem: impl ToString) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, "refused", problem)
}

fn link_ended() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "link-ended", "this link has expired or was revoked: ask for a new one")
}
