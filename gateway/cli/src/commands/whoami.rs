//! `gridscope whoami`

use anyhow::Context;
use clap::Args;
use gridscope_auth::LOCAL_ORIGIN;
use serde_json::json;

use crate::client::Client;
use crate::options::Target;
use crate::output::{Column, Format, Output, Rows, cell};
use crate::queries::whoami::Grant;
use crate::queries::{Response, Role, Whoami, field, whoami};
use crate::{output, own_jobs};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let response = match Client::for_gateway(&arguments.target)? {
        Some(mut client) => client.query::<Whoami>(whoami::Variables)?,
        None => without_gateway()?,
    };
    let me = &response.data.me;
    for warning in &me.warnings {
        output::note(format!("note: {}", cell::text(warning)));
    }
    match arguments.output.format {
        Format::Json => return Ok(output::print_json(field!(response.me).json)?),
        Format::Csv => {}
        Format::Table => {
            let names = [&me.subject].into_iter().chain(&me.fqans).chain(&me.groups);
            let lines: String = names.map(|name| cell::text(name) + "\n").collect();
            output::print(&format!("{lines}\n"))?;
        }
    }
    let columns = [
        Column::text("ROLE", |grant: &Grant| cell::role(&grant.role)),
        Column::text("ACCOUNT", account).optional(),
        Column::text("SITES", |grant: &Grant| cell::text(&grant.sites)).optional(),
        Column::text("PROJECTS", |grant: &Grant| cell::text(&grant.projects)).optional(),
        Column::text("BECAUSE OF", |grant: &Grant| cell::text(&grant.rule)),
    ];
    Rows::new(arguments.output.format, &columns, "").print_field(field!(response.me.grants))
}

/// Returns the identity of someone who can only ask the scheduler about their own jobs.
fn without_gateway() -> anyhow::Result<Response<whoami::ResponseData>> {
    let account = own_jobs::process_account().context("cannot tell which account this is: set USER")?;
    output::note("source: this host's accounts, as no gateway is named by --url, or signs this account in");
    let rule = "your account on this host, without a gateway";
    let grant =
        json!({ "role": "user", "origin": LOCAL_ORIGIN, "user": account, "sites": [], "projects": [], "rule": rule });
    let me =
        json!({ "subject": account, "fqans": [], "groups": [], "roles": ["user"], "warnings": [], "grants": [grant] });
    Ok(Response::from_json(json!({ "me": me }))?)
}

fn account(grant: &Grant) -> String {
    let origin = cell::text(&grant.origin);
    if grant.role == Role::Agent {
        return format!("reports as {origin}");
    }
    grant.user.as_ref().map(|user| format!("{} at {origin}", cell::text(user))).unwrap_or_default()
}
