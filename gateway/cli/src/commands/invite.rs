//! `gridscope invite`

use anyhow::Context;
use clap::Args;
use serde_json::json;

use crate::arguments::Target;
use crate::client::Client;
use crate::output::cell;
use crate::{output, when};

#[derive(Args)]
pub struct Arguments {
    /// The name under which the agent is to report.
    origin: String,
    /// Let the certificate with this subject report, and make no token.
    #[arg(long, value_name = "/DC=.../CN=...")]
    subject: Option<String>,
    /// A site whose admins look after the agent, beside one of the origin's name. Can be given more than once.
    #[arg(long, value_name = "NAME")]
    site: Vec<String>,
    /// Another origin that the agent may relay for. Can be given more than once.
    #[arg(long, value_name = "ORIGIN")]
    relay_for: Vec<String>,
    /// When the credential ends: 90d, 2027-06-01. By default, when it is revoked.
    #[arg(long, value_name = "TIME", value_parser = when::parse_future)]
    expires: Option<i64>,
    #[command(flatten)]
    target: Target,
}

/// Single quotes, where a shell needs them.
fn quoted(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-./:=_".contains(&byte));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub fn run(Arguments { origin, subject, site, relay_for, expires, target }: &Arguments) -> anyhow::Result<()> {
    const INVITE: &str = "mutation($origin: String!, $subject: String, $sites: [String!]!, $relaysFor: [String!]!, $expires: Time) {
        inviteAgent(origin: $origin, subject: $subject, sites: $sites, relaysFor: $relaysFor, expires: $expires) { id token url pin } }";
    let variables =
        json!({ "origin": origin, "subject": subject, "sites": site, "relaysFor": relay_for, "expires": expires });
    let invitation = Client::for_admin(target)?.query(INVITE, variables)?["inviteAgent"].take();
    let url = invitation["url"].as_str().context("the gateway's answer has no address")?;
    let credential = match invitation["token"].as_str() {
        Some(token) => format!("BEARER_TOKEN={}", quoted(token)),
        None => "X509_USER_CERT=/etc/grid-security/hostcert.pem X509_USER_KEY=/etc/grid-security/hostkey.pem".into(),
    };
    let pin = invitation["pin"].as_str().map(|pin| format!(" --pin {}", quoted(pin))).unwrap_or_default();
    output::note(format!("On the submit host of {}, as the account `condor`, run:\n", cell::safe(origin)));
    output::print(&format!(
        "{credential} gridscope-agent run --gateway {}{pin} --state /var/lib/gridscope-agent\n",
        quoted(url)
    ))?;
    let secret = if subject.is_none() {
        "The token is a secret, and cannot be shown again. "
    } else {
        "Name a copy of the pair that `condor` can read. The certificate can now only report, and no longer read.\n"
    };
    output::note(format!(
        "\n{secret}`gridscope token --revoke {}` ends the invitation.",
        cell::text(&invitation["id"])
    ));
    if url.starts_with("http://") || url.contains("://127.") {
        output::note(
            "note: only this host can reach that address. For others, serve with --listen 0.0.0.0:8470, and --self-signed or --cert",
        );
    }
    Ok(())
}
