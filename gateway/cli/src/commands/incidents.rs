//! `gridscope incidents`

use clap::Args;
use serde_json::{Value, json};

use crate::arguments::Target;
use crate::client::Client;
use crate::output::{Format, Output, Rows, cell, wrapped};
use crate::{output, when};

pub const FIELDS: &str = "id kind place host title evidence since until silenced notes { at text }";

#[derive(Args)]
pub struct Arguments {
    /// The incident to annotate or silence.
    id: Option<String>,
    /// Add a note that every reader sees.
    #[arg(long, value_name = "TEXT", requires = "id")]
    note: Option<String>,
    /// Send no notification of it, and set it apart on the status board.
    #[arg(long, requires = "id")]
    silence: bool,
    /// Take that back.
    #[arg(long, requires = "id", conflicts_with = "silence")]
    unsilence: bool,
    /// Only this site's or origin's.
    #[arg(long, conflicts_with = "id")]
    site: Option<String>,
    /// Also those that have closed since this time, such as 7d.
    #[arg(long, value_name = "TIME", value_parser = when::parse, conflicts_with = "id")]
    since: Option<i64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

pub fn render(incident: &Value) -> String {
    let text = |key: &str| cell::text(&incident[key]);
    let until = if incident["until"].is_null() {
        "still open".into()
    } else {
        format!("until {}", cell::time(&incident["until"]))
    };
    let silenced = if incident["silenced"] == true { ", silenced" } else { "" };
    let notes = cell::items(&incident["notes"])
        .iter()
        .map(|it| wrapped(&format!("  Note of {}: ", cell::time(&it["at"])), &cell::text(&it["text"])));
    let head =
        format!("{}, since {}, {until}{silenced} ({})", text("title"), cell::time(&incident["since"]), text("id"));
    wrapped("", &head) + &wrapped("  ", &text("evidence")) + &String::from_iter(notes)
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (mut client, id) = (Client::for_records(&arguments.target)?, &arguments.id);
    if let Some(text) = &arguments.note {
        client.query(
            "mutation($id: String!, $text: String!) { annotateIncident(id: $id, text: $text) { id } }",
            json!({ "id": id, "text": text }),
        )?;
    }
    if arguments.silence || arguments.unsilence {
        let mutation =
            "mutation($id: String!, $silenced: Boolean!) { silenceIncident(id: $id, silenced: $silenced) { id } }";
        client.query(mutation, json!({ "id": id, "silenced": arguments.silence }))?;
    }
    let query =
        format!("query($place: String, $since: Time) {{ incidents(place: $place, since: $since) {{ {FIELDS} }} }}");
    let answer = client
        .query(&query, json!({ "place": arguments.site, "since": arguments.since.or(id.as_ref().map(|_| 0)) }))?;
    let found = Vec::from_iter(
        cell::items(&answer["incidents"]).iter().filter(|it| id.as_ref().is_none_or(|id| it["id"] == *id)).cloned(),
    );
    anyhow::ensure!(id.is_none() || !found.is_empty(), "there is no incident {:?}", id.as_deref().unwrap_or_default());
    match arguments.output.format {
        Format::Table if !found.is_empty() => output::print(&Vec::from_iter(found.iter().map(render)).join("\n"))?,
        format => Rows::new(format, &[], "no incident is open").print_all(found)?,
    }
    if !client.has_server() {
        output::note("note: only a running gateway looks for incidents, and none is running on this data folder");
    }
    Ok(())
}
