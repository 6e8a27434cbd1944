//! `gridscope agents`

use clap::Args;
use gridscope_runtime::format::counted;

use crate::client::Client;
use crate::options::Target;
use crate::output;
use crate::output::{Column, Format, Output, Rows, cell};
use crate::queries::list_agents::Agent;
use crate::queries::{
    ConfirmPrivacy, ForgetAgent, ListAgents, WithdrawOrigin, confirm_privacy, field, forget_agent, list_agents,
    unsigned, withdraw_origin,
};

#[derive(Args)]
pub struct Arguments {
    /// Remove the agent with this id from the list. Its jobs and its credential are kept.
    #[arg(long, value_name = "ID")]
    forget: Option<String>,
    /// Delete every job that this origin's agents have reported. The agents then resend the jobs that their schedds
    /// still have.
    #[arg(long, value_name = "ORIGIN", conflicts_with = "forget")]
    withdraw: Option<String>,
    /// Approve the looser privacy settings of the agent with this id, or of every waiting agent of this origin, so that
    /// sending resumes.
    #[arg(long, value_name = "ID|ORIGIN", conflicts_with_all = ["forget", "withdraw"])]
    confirm_privacy: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_stored_data(&arguments.target)?;
    if let Some(id) = &arguments.forget {
        forget(&mut client, id)
    } else if let Some(origin) = &arguments.withdraw {
        withdraw(&mut client, origin)
    } else if let Some(id_or_origin) = &arguments.confirm_privacy {
        confirm(&mut client, id_or_origin)
    } else {
        list(&mut client, arguments.output.format)
    }
}

fn forget(client: &mut Client, id: &str) -> anyhow::Result<()> {
    let response = client.query::<ForgetAgent>(forget_agent::Variables { id: id.into() })?;
    anyhow::ensure!(response.data.forget_agent, "there is no agent with the id {id:?}");
    Ok(())
}

fn withdraw(client: &mut Client, origin: &str) -> anyhow::Result<()> {
    let response = client.query::<WithdrawOrigin>(withdraw_origin::Variables { origin: origin.into() })?;
    output::note(format!("Withdrew {}.", counted(unsigned(response.data.withdraw_origin.jobs), "job")));
    Ok(())
}

fn confirm(client: &mut Client, id_or_origin: &str) -> anyhow::Result<()> {
    let response = client.query::<ConfirmPrivacy>(confirm_privacy::Variables { agent: id_or_origin.into() })?;
    let confirmed = unsigned(response.data.confirm_privacy);
    anyhow::ensure!(confirmed > 0, "no agent with the id or the origin {id_or_origin:?} is waiting for a confirmation");
    output::note(format!("Confirmed the privacy settings of {}.", counted(confirmed, "agent")));
    Ok(())
}

fn list(client: &mut Client, format: Format) -> anyhow::Result<()> {
    let response = client.query::<ListAgents>(list_agents::Variables)?;
    let empty_note = "no agent of your sites has reported; `gridscope invite` adds one";
    Rows::new(format, &columns(), empty_note).print_field(field!(response.agents))?;
    if format == Format::Table {
        for agent in &response.data.agents {
            for problem in &agent.problems {
                output::print(&format!("{}: {}\n", cell::text(&agent.origin), cell::text(problem)))?;
            }
        }
    }
    Ok(())
}

fn columns() -> Vec<Column<Agent>> {
    let clock_skew = |agent: &Agent| cell::or_unknown(agent.clock_skew_seconds, |seconds| format!("{seconds} s"));
    vec![
        Column::text("ORIGIN", |agent: &Agent| cell::text(&agent.origin)),
        Column::text("STATE", |agent: &Agent| cell::text(&agent.state)),
        Column::text("HOST", |agent: &Agent| cell::text(&agent.host)),
        Column::text("VERSION", |agent: &Agent| cell::text(&agent.version)),
        Column::text("LAST HEARD", |agent: &Agent| cell::time(agent.last_heard)),
        Column::number("LAG", |agent: &Agent| cell::duration(agent.lag_seconds)),
        Column::number("SPOOLED", |agent: &Agent| cell::count(agent.spool_records)),
        Column::number("SKEW", clock_skew),
        Column::number("SKIPPED", |agent: &Agent| cell::count(agent.skipped)).optional(),
        Column::number("SET ASIDE", |agent: &Agent| cell::count(agent.set_aside)).optional(),
        Column::number("SAMPLES DROPPED", |agent: &Agent| cell::count(agent.dropped_samples)).optional(),
        Column::text("ID", |agent: &Agent| cell::text(&agent.id)),
    ]
}
