//! `gridscope whoami`

use clap::Args;
use serde_json::json;

use crate::arguments::Target;
use crate::client::Client;
use crate::output;
use crate::output::{Column, Format, Output, Rows, cell};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let query = "{ me { subject fqans groups roles warnings grants { role origin user sites projects rule } } }";
    let me = Client::for_records(&arguments.target)?.query(query, json!({}))?["me"].take();
    cell::items(&me["warnings"]).iter().for_each(|warning| output::note(format!("note: {}", cell::text(warning))));
    match arguments.output.format {
        Format::Json => return Ok(output::print_json(&me)?),
        Format::Csv => {}
        Format::Table => {
            let names: String = [&me["subject"]]
                .into_iter()
                .chain(cell::items(&me["fqans"]))
                .chain(cell::items(&me["groups"]))
                .map(|name| cell::text(name) + "\n")
                .collect();
            output::print(&format!("{names}\n"))?;
        }
    }
    let account = |grant: &serde_json::Value| {
        if grant["role"] == "agent" {
            return format!("reports as {}", cell::text(&grant["origin"]));
        }
        grant["user"]
            .as_str()
            .map(|user| format!("{} at {}", cell::safe(user), cell::text(&grant["origin"])))
            .unwrap_or_default()
    };
    let columns = [
        Column::text("ROLE", "/role", cell::role),
        Column::text("ACCOUNT", "", account).optional(),
        Column::text("SITES", "/sites", cell::text).optional(),
        Column::text("PROJECTS", "/projects", cell::text).optional(),
        Column::text("BECAUSE OF", "/rule", cell::text),
    ];
    Rows::new(arguments.output.format, &columns, "").print_all(cell::items(&me["grants"]).to_vec())
}
