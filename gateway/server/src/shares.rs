//! `/shared`: shows one job's report to whoever has a share link.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use gridscope_auth::Basis;
use gridscope_report::choice::Choice;
use gridscope_service::annotations::share_links;
use gridscope_service::reports;
use gridscope_service::reports::job::Reader;
use gridscope_transport::{Refusal, read_body};
use serde::Deserialize;
use serde_json::json;

use crate::entrance::Authenticator;
use crate::http::store_refusal;

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Form {
    #[default]
    Report,
    Pdf,
    Csv,
}

#[derive(Deserialize)]
struct Visit {
    code: String,
    #[serde(default)]
    choice: Choice,
    #[serde(default)]
    form: Form,
}

/// Answers with the member of a GraphQL `Report` that is asked for, or with all its content as `report`.
pub async fn open(
    State(entrance): State<Arc<Authenticator>>,
    request: Request,
) -> std::result::Result<impl IntoResponse, Refusal> {
    let (head, body) = request.into_parts();
    let turn = entrance.admit_stranger(&head)?;
    let refused = |problem: String| Refusal::new(StatusCode::BAD_REQUEST, "refused", problem);
    let Visit { code, choice, form } =
        serde_json::from_slice(&read_body(body, 16 << 10, Duration::from_secs(5)).await?)
            .map_err(|error| refused(format!("the body must be JSON with a link's `code`: {error}")))?;
    let ended =
        || Refusal::new(StatusCode::NOT_FOUND, "link-ended", "this link has expired or was revoked: ask for a new one");
    let gateway = &entrance.gateway;
    let (id, link) = share_links::open(gateway.store(), &code).await.map_err(store_refusal)?.ok_or_else(ended)?;
    let mut maker = match &link.credential {
        Basis::OwnToken(token) => {
            gateway.tokens.standing(token, &link.author).await.map_err(store_refusal)?.ok_or_else(ended)?
        }
        other => {
            entrance.judge(other).await.map_err(|refusal| if refusal.code == "store" { refusal } else { ended() })?
        }
    };
    // Its visitors wait for each other, and not its maker for them.
    maker.subject = format!("the link {id}");
    let context = gateway.queries.context(maker, Some(turn.share.searches.clone())).await.map_err(store_refusal)?;
    let report =
        entrance.run_query(&turn, reports::job::report(&context, &link.job, &choice, Reader::LinkHolder)).await;
    let report = report.map_err(store_refusal)?.map_err(|error| refused(error.to_string()))?.ok_or_else(ended)?;
    let answer = match form {
        Form::Report => json!({ "report": report }),
        Form::Pdf => {
            json!({ "pdf": reports::pdf(&context, &report).await.map_err(|error| refused(error.to_string()))? })
        }
        Form::Csv => json!({ "csv": gridscope_report::export::csv(&report) }),
    };
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(answer)))
}
