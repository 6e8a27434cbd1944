//! `gridscope incidents`

use anyhow::bail;
use clap::Args;

use crate::client::Client;
use crate::options::Target;
use crate::output::{Format, Output, Rows, cell, wrapped};
use crate::queries::{
    AnnotateIncident, Incident, ListIncidents, SilenceIncident, Time, annotate_incident, field, list_incidents,
    silence_incident,
};
use crate::{output, when};

#[derive(Args)]
pub struct Arguments {
    /// The id of the incident to annotate or silence.
    id: Option<String>,
    /// Add a note to the incident. Everyone who can see the incident sees the note.
    #[arg(long, value_name = "TEXT", requires = "id")]
    note: Option<String>,
    /// Stop the incident's notifications, and show it separately on the status board.
    #[arg(long, requires = "id")]
    silence: bool,
    /// Undo --silence.
    #[arg(long, requires = "id", conflicts_with = "silence")]
    unsilence: bool,
    /// Only incidents at this site or origin.
    #[arg(long, conflicts_with = "id")]
    site: Option<String>,
    /// Also list incidents that have closed since this time, such as 7d.
    #[arg(long, value_name = "TIME", value_parser = when::parse_past, conflicts_with = "id")]
    since: Option<i64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_stored_data(&arguments.target)?;
    if let Some(id) = &arguments.id {
        update(&mut client, id, arguments)?;
    }

    // The incident with an id may have closed at any time.
    let since = if arguments.id.is_some() { Some(0) } else { arguments.since };
    let variables = list_incidents::Variables { place: arguments.site.clone(), since: since.map(Time::from_seconds) };
    let response = client.query::<ListIncidents>(variables)?;
    let mut incidents: Vec<_> = field!(response.incidents).items().collect();
    if let Some(id) = &arguments.id {
        incidents.retain(|incident| incident.data.id == *id);
        if incidents.is_empty() {
            bail!("there is no incident {id:?}");
        }
    }

    let format = arguments.output.format;
    if format == Format::Table && !incidents.is_empty() {
        let sections: Vec<_> = incidents.iter().map(|incident| render(&Incident::from(incident.data))).collect();
        output::print(&sections.join("\n"))?;
    } else {
        let json_rows = incidents.iter().map(|incident| incident.json).collect();
        let empty_note = if client.has_server() { "no incident is open" } else { "no incident is on record" };
        Rows::new(format, &[], empty_note).print_all(json_rows)?;
    }
    if !client.has_server() {
        output::note("note: only a running gateway looks for incidents, and this answer is not from one");
    }
    Ok(())
}

/// Applies `--note`, `--silence` and `--unsilence`.
fn update(client: &mut Client, id: &str, arguments: &Arguments) -> anyhow::Result<()> {
    if let Some(text) = &arguments.note {
        client.query::<AnnotateIncident>(annotate_incident::Variables { id: id.into(), text: text.clone() })?;
    }
    if arguments.silence || arguments.unsilence {
        client.query::<SilenceIncident>(silence_incident::Variables { id: id.into(), silenced: arguments.silence })?;
    }
    Ok(())
}

pub fn render(incident: &Incident) -> String {
    let until = match incident.until {
        Some(until) => format!("until {}", cell::time(until)),
        None => "still open".into(),
    };
    let silenced = if incident.silenced { ", silenced" } else { "" };
    let heading = format!(
        "{}, since {}, {until}{silenced} ({})",
        cell::text(&incident.title),
        cell::time(incident.since),
        cell::text(&incident.id)
    );
    let mut out = wrapped("", &heading);
    out += &wrapped("  ", &cell::text(&incident.evidence));
    for note in &incident.notes {
        out += &wrapped(&format!("  Note of {}: ", cell::time(note.at)), &cell::text(&note.text));
    }
    out
}
