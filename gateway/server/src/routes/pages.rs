//! The web app's files. They hold no data, so they need no credential.

use std::borrow::Cow;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};

/// A function that returns the media type and the content of a file of the web app, given its path.
pub type Assets = fn(&str) -> Option<(String, Cow<'static, [u8]>)>;

/// The Content Security Policy of the web app.
const APP_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
/// The Content Security Policy of the GraphQL console. GraphiQL uses inline styles and embedded fonts.
const CONSOLE_POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; font-src 'self' data:; \
                              img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'";
/// The first path segments of the web app's pages.
const SECTIONS: [&str; 14] = [
    "login",
    "tasks",
    "jobs",
    "compare",
    "holds",
    "sites",
    "nodes",
    "usage",
    "users",
    "projects",
    "report",
    "findings",
    "anomalies",
    "notifications",
];

/// Returns a route that serves the web app's HTML page.
pub fn app<S: Clone + Send + Sync + 'static>(assets: Assets) -> MethodRouter<S> {
    get(move || async move { serve_file(assets, "index.html") })
}

pub fn routes(assets: Assets) -> Router {
    Router::new()
        .route("/", app(assets))
        .route("/console", get(console))
        .route("/assets/{file}", get(asset))
        .route("/{section}", get(section))
        .route("/{section}/{name}", get(section))
        .with_state(assets)
}

async fn console(State(assets): State<Assets>) -> Response {
    serve_file(assets, "console.html")
}

async fn asset(State(assets): State<Assets>, Path(name): Path<String>) -> Response {
    serve_file(assets, &format!("assets/{name}"))
}

/// Serves the web app, which shows the page itself. An unknown section gets the app too, but with the status 404.
async fn section(State(assets): State<Assets>, Path(segments): Path<Vec<String>>) -> Response {
    let mut response = serve_file(assets, "index.html");
    if !SECTIONS.contains(&segments[0].as_str()) {
        *response.status_mut() = StatusCode::NOT_FOUND;
    }
    response
}

fn serve_file(assets: Assets, path: &str) -> Response {
    let Some((media_type, bytes)) = assets(path) else {
        return (StatusCode::NOT_FOUND, "no such page in this build of gridscope\n").into_response();
    };
    let policy = if path == "console.html" { CONSOLE_POLICY } else { APP_POLICY };
    // An asset's name changes with its content.
    let caching = if path.starts_with("assets/") { "public, max-age=31536000, immutable" } else { "no-cache" };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, caching),
    ];
    ([(header::CONTENT_TYPE, media_type)], headers, bytes).into_response()
}
