//! `gridscope notify`

use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use crate::arguments::Target;
use crate::client::Client;
use crate::output;
use crate::output::{Column, Output, Rows, cell};

#[derive(Clone, Copy, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Event {
    Finished,
    Failing,
    Held,
    Incident,
    Digest,
}

#[derive(Args)]
pub struct Arguments {
    /// Send mail about my jobs here. It replaces my earlier subscription.
    #[arg(long, value_name = "ADDRESS", group = "action")]
    mail: Option<String>,
    /// What to be told of. By default all.
    #[arg(long, value_name = "EVENT", value_delimiter = ',', requires = "mail")]
    on: Vec<Event>,
    /// Whose incidents to be told of. By default those where I have jobs.
    #[arg(long, requires = "mail")]
    site: Vec<String>,
    /// For admins: subscribe this account, with no code to confirm.
    #[arg(long, value_name = "ACCOUNT", requires = "mail")]
    user: Option<String>,
    /// That account's origin.
    #[arg(long, requires = "user")]
    origin: Option<String>,
    /// Give back the code that was mailed.
    #[arg(long, value_name = "CODE", group = "action")]
    confirm: Option<String>,
    /// End my subscription, or for admins the one with this id.
    #[arg(long, value_name = "ID", group = "action")]
    off: Option<Option<String>>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_records(&arguments.target)?;
    if let Some(address) = &arguments.mail {
        let events = if arguments.on.is_empty() { Event::value_variants() } else { &arguments.on };
        let new = json!({ "address": address, "events": events, "sites": arguments.site, "user": arguments.user, "origin": arguments.origin });
        let answer = client.query(
            "mutation($new: NewSubscription!) { subscribe(subscription: $new) { confirmed } }",
            json!({ "new": new }),
        )?;
        if answer["subscribe"]["confirmed"] == false {
            output::note(format!("A code is on its way to {address}. Give it with `gridscope notify --confirm CODE`."));
        }
    }
    if let Some(code) = &arguments.confirm {
        client
            .query("mutation($code: String!) { confirmSubscription(code: $code) { id } }", json!({ "code": code }))?;
    }
    if let Some(id) = &arguments.off {
        let answer = client.query("mutation($id: String) { unsubscribe(id: $id) }", json!({ "id": id }))?;
        anyhow::ensure!(answer["unsubscribe"] == true, "there is no such subscription");
    }
    let query = "{ notifications { subscriptions { id owner address events sites confirmed expires problem } } }";
    let words = |all: &Value| Vec::from_iter(cell::items(all).iter().map(cell::text)).join(",");
    let columns = [
        Column::text("ID", "/id", cell::text),
        Column::text("OWNER", "/owner", cell::text),
        Column::text("ADDRESS", "/address", cell::text),
        Column::text("ON", "/events", words),
        Column::text("SITES", "/sites", words).optional(),
        Column::text("STATE", "/confirmed", |is_confirmed| {
            if *is_confirmed == true { "active" } else { "awaits its code" }.into()
        }),
        Column::text("PROBLEM", "/problem", cell::or_blank).optional(),
    ];
    let subscriptions = cell::items(&client.query(query, json!({}))?["notifications"]["subscriptions"]).to_vec();
    Rows::new(arguments.output.format, &columns, "no mail is sent; `gridscope notify --mail ADDRESS` asks for some")
        .print_all(subscriptions)
}
