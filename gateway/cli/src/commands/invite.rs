//! `gridscope invite`

use clap::{Args, ValueEnum};

use crate::client::Client;
use crate::options::Target;
use crate::output::cell;
use crate::queries::invite_agent::InviteAgentInviteAgent as Invitation;
use crate::queries::{InviteAgent, Time, invite_agent};
use crate::{output, when};

/// What an agent is for.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Purpose {
    Htcondor,
    Slurm,
    Node,
    /// A login host, whose agent only signs accounts in.
    Login,
}

impl Purpose {
    /// Returns where and as whom the agent runs, and its command's arguments beside the gateway's.
    fn instructions(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Purpose::Htcondor => {
                ("On an HTCondor submit host, as the account `condor`", "run", " --state /var/lib/gridscope-agent")
            }
            Purpose::Slurm => (
                "On one host with Slurm's commands, as an account that may see all jobs, such as `slurm`",
                "run",
                " --slurm --state /var/lib/gridscope-agent",
            ),
            Purpose::Node => ("On each worker node, as root", "run", " --node --state /var/lib/gridscope-node"),
            Purpose::Login => ("On each other login host, as root", "sign-in", ""),
        }
    }
}

#[derive(Args)]
pub struct Arguments {
    /// The origin: the name under which the agent will report its jobs.
    origin: String,
    /// The kind of agent to print the command for. By default HTCondor's, with the other kinds' on standard error.
    #[arg(long = "for", value_enum, value_name = "KIND")]
    purpose: Option<Purpose>,
    /// Let the agent sign its host's accounts in. Each account then sees its own jobs at this origin, with no token.
    #[arg(long, required_if_eq("purpose", "login"))]
    sign_in: bool,
    /// Print the lines for the package's /etc/gridscope/agent.env instead of a command.
    #[arg(long)]
    env: bool,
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
    anyhow::ensure!(
        !arguments.sign_in || arguments.purpose != Some(Purpose::Node),
        "a token with --sign-in can read any user's jobs, so it does not belong on worker nodes: invite them without it"
    );
    let variables = invite_agent::Variables {
        origin: arguments.origin.clone(),
        subject: arguments.subject.clone(),
        sites: arguments.site.clone(),
        relays_for: arguments.relay_for.clone(),
        sign_in: arguments.sign_in,
        expires: arguments.expires.map(Time::from_seconds),
    };
    let invitation = Client::for_admin(&arguments.target)?.query::<InviteAgent>(variables)?.data.invite_agent;

    if arguments.env {
        output::print(&environment_file(&invitation, arguments.purpose))?;
    } else {
        print_commands(&invitation, arguments)?;
    }
    let credential_note = if arguments.subject.is_none() {
        "The token is a secret, and cannot be shown again. "
    } else {
        "Use a copy of the certificate and key that the agent's account can read. The certificate can now only report, and no longer read.\n"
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

fn print_commands(invitation: &Invitation, arguments: &Arguments) -> std::io::Result<()> {
    let introduce = |purpose: Purpose| format!("{}, run:\n", purpose.instructions().0);
    let purpose = arguments.purpose.unwrap_or(Purpose::Htcondor);
    output::note(introduce(purpose));
    output::print(&format!("{}\n", agent_command(invitation, purpose)))?;
    if arguments.purpose.is_none() {
        for other in [Purpose::Slurm, Purpose::Node].into_iter().chain(arguments.sign_in.then_some(Purpose::Login)) {
            output::note(format!("\n{}\n{}", introduce(other), agent_command(invitation, other)));
        }
    }
    Ok(())
}

/// Returns the variables that hold the agent's credential.
fn credential_variables(invitation: &Invitation) -> Vec<String> {
    match &invitation.token {
        Some(token) => vec![format!("BEARER_TOKEN={}", shell_quoted(token))],
        None => ["X509_USER_CERT=/etc/grid-security/hostcert.pem", "X509_USER_KEY=/etc/grid-security/hostkey.pem"]
            .map(String::from)
            .into(),
    }
}

/// Returns the shell command that starts the invited agent.
fn agent_command(invitation: &Invitation, purpose: Purpose) -> String {
    let credential = credential_variables(invitation).join(" ");
    let url = shell_quoted(&invitation.url);
    let pin = invitation.pin.as_ref().map(|pin| format!(" --pin {}", shell_quoted(pin))).unwrap_or_default();
    let (_, command, options) = purpose.instructions();
    format!("{credential} gridscope-agent {command} --gateway {url}{pin}{options}")
}

fn environment_file(invitation: &Invitation, purpose: Option<Purpose>) -> String {
    let mut lines = vec![format!("GRIDSCOPE_URL={}", shell_quoted(&invitation.url))];
    lines.extend(invitation.pin.as_ref().map(|pin| format!("GRIDSCOPE_PIN={}", shell_quoted(pin))));
    lines.extend(credential_variables(invitation));
    lines.push(if purpose == Some(Purpose::Slurm) { "OPTIONS=--slurm" } else { "OPTIONS=" }.into());
    lines.join("\n") + "\n"
}

/// Puts text in single quotes if a shell needs them.
fn shell_quoted(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-./:=_".contains(&byte));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
