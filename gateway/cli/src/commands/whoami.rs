//! `gridscope whoami`

use clap::Args;

use crate::client::Client;
use crate::options::Target;
use crate::output;
use crate::output::{Column, Format, Output, Rows, cell};
use crate::queries::whoami::Grant;
use crate::queries::{Role, Whoami, field, whoami};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let response = Client::for_stored_data(&arguments.target)?.query::<Whoami>(whoami::Variables)?;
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

fn account(grant: &Grant) -> String {
    let origin = cell::text(&grant.origin);
    if grant.role == Role::Agent {
        return format!("reports as {origin}");
    }
    grant.user.as_ref().map(|user| format!("{} at {origin}", cell::text(user))).unwrap_or_default()
}
