//! `gridscope agents`

use clap::Args;
use gridscope_runtime::format::counted;
use serde_json::{Value, json};

use crate::arguments::Target;
use crate::client::Client;
use crate::output;
use crate::output::{Column, Format, Output, Rows, cell};

#[derive(Args)]
pub struct Arguments {
    /// Take the agent with this id off the list. Its jobs stay, and so does its credential.
    #[arg(long, value_name = "ID")]
    forget: Option<String>,
    /// Delete every job that the agents of this origin have reported. They then send what their schedds still have.
    #[arg(long, value_name = "ORIGIN", conflicts_with = "forget")]
    withdraw: Option<String>,
    /// Let the agent with this id, or each waiting agent of this origin, send under its looser privacy settings.
    #[arg(long, value_name = "ID|ORIGIN", conflicts_with_all = ["forget", "withdraw"])]
    confirm_privacy: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_records(&arguments.target)?;
    if let Some(id) = &arguments.forget {
        let answer = client.query("mutation($id: String!) { forgetAgent(id: $id) }", json!({ "id": id }))?;
        anyhow::ensure!(answer["forgetAgent"] == true, "there is no agent with the id {id:?}");
        return Ok(());
    }
    if let Some(origin) = &arguments.withdraw {
        let answer = client.query(
            "mutation($origin: String!) { withdrawOrigin(origin: $origin) { jobs } }",
            json!({ "origin": origin }),
        )?;
        output::note(format!("Withdrew {}.", counted(answer["withdrawOrigin"]["jobs"].as_u64().unwrap_or(0), "job")));
        return Ok(());
    }
    if let Some(agent) = &arguments.confirm_privacy {
        let answer =
            client.query("mutation($agent: String!) { confirmPrivacy(agent: $agent) }", json!({ "agent": agent }))?;
        let agents = answer["confirmPrivacy"].as_u64().unwrap_or(0);
        anyhow::ensure!(agents > 0, "no agent with the id or the origin {agent:?} is waiting for a confirmation");
        output::note(format!("Confirmed the privacy settings of {}.", counted(agents, "agent")));
        return Ok(());
    }
    const LIST: &str = "{ agents { origin state host source schedulers version lastHeard lagSeconds clockSkewSeconds
        spoolRecords spoolBytes spoolLimitBytes setAside droppedSamples skipped problems awaitsConfirmation credential id } }";
    let agents = cell::items(&client.query(LIST, json!({}))?["agents"]).to_vec();
    let skew =
        |seconds: &Value| seconds.as_i64().map_or_else(|| cell::UNKNOWN.into(), |seconds| format!("{seconds} s"));
    let columns = [
        Column::text("ORIGIN", "/origin", cell::text),
        Column::text("STATE", "/state", cell::text),
        Column::text("HOST", "/host", cell::text),
        Column::text("VERSION", "/version", cell::text),
        Column::text("LAST HEARD", "/lastHeard", cell::time),
        Column::number("LAG", "/lagSeconds", cell::duration),
        Column::number("SPOOLED", "/spoolRecords", cell::count),
        Column::number("SKEW", "/clockSkewSeconds", skew),
        Column::number("SKIPPED", "/skipped", cell::count).optional(),
        Column::number("SET ASIDE", "/setAside", cell::count).optional(),
        Column::number("SAMPLES DROPPED", "/droppedSamples", cell::count).optional(),
        Column::text("ID", "/id", cell::text),
    ];
    let nothing = "no agent that you look after has reported; `gridscope invite` adds one";
    Rows::new(arguments.output.format, &columns, nothing).print_all(agents.clone())?;
    for agent in agents.iter().filter(|_| matches!(arguments.output.format, Format::Table)) {
        for problem in cell::items(&agent["problems"]) {
            output::print(&format!("{}: {}\n", cell::text(&agent["origin"]), cell::text(problem)))?;
        }
    }
    Ok(())
}
