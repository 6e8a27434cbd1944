//! Sends GraphQL requests through a sign-in socket, as the Unix account that runs the command.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use gridscope_server::socket;
use gridscope_transport::client::StatusCode;
use gridscope_transport::sign_in_socket::NO_SIGN_IN;
use gridscope_transport::{Refusal, sign_in_socket};
use serde_json::Value;

use crate::output;

/// How long a socket has to say whether it signs this account in.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RATE_LIMIT_RETRIES: u32 = 5;

async fn send(path: &Path, body: Vec<u8>) -> anyhow::Result<Result<Value, Refusal>> {
    socket::post(sign_in_socket::connect(path).await?, "/graphql", body).await
}

pub async fn post(path: &Path, body: Vec<u8>) -> anyhow::Result<Value> {
    let mut retries = 0;
    loop {
        match send(path, body.clone()).await.with_context(|| format!("cannot use {}", path.display()))? {
            Err(refusal) if refusal.status == StatusCode::TOO_MANY_REQUESTS && retries < MAX_RATE_LIMIT_RETRIES => {
                retries += 1;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            result => return result.map_err(|refusal| anyhow!(refusal.message)),
        }
    }
}

/// Returns the first of this host's sockets that signs this account in. Says why another socket does not, unless its
/// admin has meant it so.
pub async fn find_socket() -> Option<PathBuf> {
    for path in sign_in_socket::find_all() {
        let probe = send(&path, br#"{"query": "{ time }"}"#.into());
        let problem = match tokio::time::timeout(PROBE_TIMEOUT, probe).await {
            Ok(Ok(Ok(_))) => return Some(path),
            Ok(Ok(Err(refusal))) if refusal.status == StatusCode::TOO_MANY_REQUESTS => return Some(path),
            Ok(Ok(Err(refusal))) if refusal.code == NO_SIGN_IN => continue,
            Ok(Ok(Err(refusal))) => refusal.message,
            Ok(Err(error)) => format!("{error:#}"),
            Err(_) => "it has not responded in 10 s".into(),
        };
        output::note(format!("note: not signed in through {}: {problem}", path.display()));
    }
    None
}
