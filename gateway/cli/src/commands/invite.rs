//! `gridscope invite`

use clap::Args;

use crate::client::Client;
use crate::options::Target;
use crate::output::cell;
use crate::queries::invite_agent::InviteAgentInviteAgent as Invitation;
use crate::queries::{InviteAgent, Time, invite_agent};
use crate::{output, when};

#[derive(Args)]
pub struct Arguments {
    /// The origin: the name under which the agent will report its jobs.
    origin: String,
    /// Authorize the certificate with this subject instead of creating a token.
    #[arg(long, value_name = "/DC=.../CN=...")]
    subject: Option<String>,
    /// A site whose admins manage the agent, in addition to the site that has the origin's name. Can be given more than
    /// once.
    #[arg(long, value_name = "NAME")]
    site: Vec<String>,
    /// Another origin that the agent may relay for. Can be given more than once.
    #[arg(long, value_name = "ORIGIN")]
    relay_for: Vec<String>,
    /// When the credential expires, such as 90d or 2027-06-01. By default it is valid until it is revoked.
    #[arg(long, value_name = "TIME", value_parser = when::parse_future)]
    expires: Option<i64>,
    #[command(flatten)]
    target: Target,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let variables = invite_agent::Variables {
        origin: arguments.origin.clone(),
        subject: arguments.subject.clone(),
        sites: arguments.site.clone(),
        relays_for: arguments.relay_for.clone(),
        expires: arguments.expires.map(Time::from_seconds),
    };
    let invitation = Client::for_admin(&arguments.target)?.query::<InviteAgent>(variables)?.data.invite_agent;

    output::note(format!("On the submit host of {}, as the account `condor`, run:\n", cell::safe(&arguments.origin)));
    output::print(&agent_command(&invitation))?;
    let credential_note = if arguments.subject.is_none() {
        "The token is a secret, and cannot be shown again. "
    } else {
        "Name a copy of the pair that `condor` can read. The certificate can now only report, and no longer read.\n"
    };
    let id = cell::text(&invitation.id);
    output::note(format!("\n{credential_note}`gridscope token --revoke {id}` ends the invitation."));
    if invitation.url.starts_with("http://") || invitation.url.contains("://127.") {
        output::note(
            "note: only this host can reach that address. For others, serve with --listen 0.0.0.0:8470, and --self-signed or --cert",
        );
    }
    Ok(())
}

/// Returns the shell command that starts the invited agent.
fn agent_command(invitation: &Invitation) -> String {
    let credential = match &invitation.token {
        Some(token) => format!("BEARER_TOKEN={}", shell_quoted(token)),
        None => "X509_USER_CERT=/etc/grid-security/hostcert.pem X509_USER_KEY=/etc/grid-security/hostkey.pem".into(),
    };
    let url = shell_quoted(&invitation.url);
    let pin = invitation.pin.as_ref().map(|pin| format!(" --pin {}", shell_quoted(pin))).unwrap_or_default();
    format!("{credential} gridscope-agent run --gateway {url}{pin} --state /var/lib/gridscope-agent\n")
}

/// Puts text in single quotes if a shell needs them.
fn shell_quoted(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-./:=_".contains(&byte));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
