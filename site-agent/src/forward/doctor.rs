//! `gridscope-agent doctor`: checks the settings, the scheduler, the gateway, the credential and the clock.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use gridscope_runtime::{clock, format};
use gridscope_transport::client::{RequestFailure, StatusCode};
use gridscope_transport::sign_in_socket;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::configured_sources::{ConfiguredSources, SourceArguments};
use super::gateway_client::{GatewayArguments, GatewayClient};
use crate::sources::checks::{Check, Health};
use crate::sources::watch::Scheduler;
use crate::sources::{htcondor, slurm};

const GATEWAY_TIMEOUT: Duration = Duration::from_secs(25);
/// A smaller difference between two clocks can come from a slow request.
const NOTABLE_SKEW_SECONDS: i64 = 30;
/// From this difference on, the gateway ignores the agent's heartbeats or takes its jobs for stale.
const HARMFUL_SKEW_SECONDS: i64 = 300;
const QUERY: &str = "{ time me { warnings grants { role origin signsInUsers } } }";

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    gateway: GatewayArguments,
    /// The agent's state folder, in which agent.toml is looked for.
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    #[command(flatten)]
    source: SourceArguments,
}

#[derive(Deserialize)]
struct Response {
    data: GatewayView,
}

#[derive(Deserialize)]
struct GatewayView {
    time: String,
    me: Caller,
}

#[derive(Deserialize)]
struct Caller {
    warnings: Vec<String>,
    grants: Vec<Grant>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Grant {
    role: String,
    origin: String,
    signs_in_users: bool,
}

/// Runs all checks. Nothing is sent but one query about the agent's own credential.
pub fn run(arguments: &Arguments) -> anyhow::Result<Vec<Check>> {
    let mut checks = check_sources(arguments);
    if let Err(error) = arguments.gateway.endpoint() {
        checks.push(Check::bad(
            "gateway",
            Health::Broken,
            format!("{error:#}"),
            "`gridscope invite` prints the address",
        ));
        return Ok(checks);
    }
    match arguments.gateway.client() {
        Ok(gateway) => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            checks.extend(runtime.block_on(check_gateway(&gateway)));
        }
        Err(error) => {
            let fix = "give the same options and variables as to `gridscope-agent run`";
            checks.push(Check::bad("credential", Health::Broken, format!("{error:#}"), fix));
        }
    }
    Ok(checks)
}

fn check_sources(arguments: &Arguments) -> Vec<Check> {
    let state_folder = arguments.state.as_deref();
    let settings = match arguments.source.load_settings(state_folder) {
        Ok(settings) => settings,
        Err(error) => return vec![Check::bad("settings", Health::Broken, format!("{error:#}"), "correct the file")],
    };
    let file = arguments.source.settings_file(state_folder);
    let mut checks =
        vec![Check::good("settings", file.map_or("the defaults".into(), |path| path.display().to_string()))];
    if let Some(folder) = state_folder.filter(|folder| folder.exists())
        && let Err(error) = tempfile::tempfile_in(folder)
    {
        let problem = format!("cannot write to {}: {}", folder.display(), error.kind());
        checks.push(Check::bad(
            "state",
            Health::Broken,
            problem,
            "run the agent as the folder's owner, or name another folder",
        ));
    }
    match ConfiguredSources::new(&arguments.source, &settings).map(|sources| sources.scheduler) {
        Ok(Some(Scheduler::Htcondor(..))) => {
            checks.extend(htcondor::discover::examine(&settings.htcondor));
            if slurm::discover::is_configured() {
                let fix = "run a second agent with --slurm and a state folder of its own";
                checks.push(Check::bad(
                    "Slurm",
                    Health::Limited,
                    "this host has Slurm too, which this agent does not read",
                    fix,
                ));
            }
        }
        Ok(Some(Scheduler::Slurm(settings))) => checks.extend(slurm::discover::run_checks(&settings)),
        Ok(None) => checks.push(Check::good("scheduler", "none is read, as only this node is sampled")),
        Err(error) => {
            let fix = "run this on the scheduler's host, as the agent's account and with the agent's options";
            checks.push(Check::bad("scheduler", Health::Broken, format!("{error:#}"), fix));
        }
    }
    checks
}

async fn check_gateway(gateway: &GatewayClient) -> Vec<Check> {
    let url = gateway.url.as_str().trim_end_matches('/');
    let responds = Check::good("gateway", format!("{url} responds"));
    let broken = |subject, problem: String, fix| Check::bad(subject, Health::Broken, problem, fix);
    let request = gateway.post_graphql(json!({ "query": QUERY }).to_string().into(), None);
    let no_response = || RequestFailure::Unreachable(format!("{url} has not responded in 25 s"));
    let body = match tokio::time::timeout(GATEWAY_TIMEOUT, request).await.unwrap_or_else(|_| Err(no_response())) {
        Ok(body) => body,
        Err(RequestFailure::Refused(refusal)) if refusal.status == StatusCode::UNAUTHORIZED => {
            // The gateway's own advice is for people, and not for agents.
            let problem = refusal.message.split(". The gateway's admin").next().unwrap_or_default();
            return vec![
                responds,
                broken("credential", problem.into(), "have the gateway's admin run `gridscope invite`"),
            ];
        }
        Err(RequestFailure::Refused(refusal)) if refusal.status == StatusCode::NOT_FOUND => {
            let problem =
                format!("{url} is a relay or another server, so the credential and the clock are not checked");
            return vec![Check::bad("gateway", Health::Limited, problem, "run `gridscope agents` at the gateway")];
        }
        Err(failure) => {
            return vec![broken(
                "gateway",
                failure.to_string(),
                "check that the gateway runs, and then the address, its pin or CA, and the firewall",
            )];
        }
    };
    let Ok(Response { data }) = serde_json::from_slice(&body) else {
        return vec![broken("gateway", format!("{url} is no gateway of this release"), "upgrade the gateway first")];
    };
    let mut checks = vec![responds];
    checks.extend(check_credential(&data.me));
    checks.extend(data.time.parse().ok().map(|time: Timestamp| check_clock(clock::now() - time.as_second())));
    checks
}

fn check_credential(caller: &Caller) -> Vec<Check> {
    let Some(grant) = caller.grants.iter().find(|grant| grant.role == "agent") else {
        let problems = [&["it is not an agent's".to_owned()], &caller.warnings[..]].concat();
        let fix = "have the gateway's admin run `gridscope invite`";
        return vec![Check::bad("credential", Health::Broken, problems.join("; "), fix)];
    };
    let sign_in = match (grant.signs_in_users, sign_in_socket::find_all().first()) {
        (false, _) => Check::good("sign-in", "off; `gridscope invite --sign-in` lets this host's accounts in"),
        (true, Some(socket)) => Check::good("sign-in", format!("this host's accounts use {}", socket.display())),
        (true, None) => {
            let fix = "start the agent; if it runs, its log says why it does not listen";
            Check::bad("sign-in", Health::Limited, "allowed, but this host has no sign-in socket", fix)
        }
    };
    vec![Check::good("credential", format!("reports as {}", grant.origin)), sign_in]
}

fn check_clock(lead_seconds: i64) -> Check {
    if lead_seconds.abs() <= NOTABLE_SKEW_SECONDS {
        return Check::good("clock", "agrees with the gateway's");
    }
    let health = if lead_seconds.abs() < HARMFUL_SKEW_SECONDS { Health::Limited } else { Health::Broken };
    let direction = if lead_seconds > 0 { "ahead of" } else { "behind" };
    let problem = format!("{} {direction} the gateway's", format::duration(lead_seconds.abs()));
    Check::bad("clock", health, problem, "run chrony or another NTP client on both hosts")
}
