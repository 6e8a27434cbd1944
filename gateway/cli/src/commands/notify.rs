//! `gridscope notify`

use clap::{Args, ValueEnum};

use crate::client::Client;
use crate::options::Target;
use crate::output;
use crate::output::{Column, Format, Output, Rows, cell};
use crate::queries::list_subscriptions::MailSubscription;
use crate::queries::subscribe::{NewSubscription, NotificationEvent};
use crate::queries::{
    ConfirmSubscription, ListSubscriptions, Subscribe, Unsubscribe, confirm_subscription, field, list_subscriptions,
    subscribe, unsubscribe,
};

#[derive(Clone, Copy, ValueEnum)]
enum Event {
    Finished,
    Failing,
    Held,
    Incident,
    Digest,
    Budget,
}

impl From<&Event> for NotificationEvent {
    fn from(event: &Event) -> NotificationEvent {
        match event {
            Event::Finished => NotificationEvent::Finished,
            Event::Failing => NotificationEvent::Failing,
            Event::Held => NotificationEvent::Held,
            Event::Incident => NotificationEvent::Incident,
            Event::Digest => NotificationEvent::Digest,
            Event::Budget => NotificationEvent::Budget,
        }
    }
}

#[derive(Args)]
pub struct Arguments {
    /// Send mail about your jobs to this address. This replaces your earlier subscription.
    #[arg(long, value_name = "ADDRESS", group = "action")]
    mail: Option<String>,
    /// The events to send mail about. By default all events.
    #[arg(long, value_name = "EVENT", value_delimiter = ',', requires = "mail")]
    on: Vec<Event>,
    /// Send mail about incidents at this site. By default the sites where you have jobs.
    #[arg(long, requires = "mail")]
    site: Vec<String>,
    /// Subscribe this account, without a confirmation code. For admins only.
    #[arg(long, value_name = "ACCOUNT", requires = "mail")]
    user: Option<String>,
    /// The origin of the account given by --user.
    #[arg(long, requires = "user")]
    origin: Option<String>,
    /// Confirm the subscription with the code that was mailed to you.
    #[arg(long, value_name = "CODE", group = "action")]
    confirm: Option<String>,
    /// Cancel your subscription. Admins can give the id of another subscription to cancel.
    #[arg(long, value_name = "ID", group = "action")]
    off: Option<Option<String>>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

/// Makes the change that the options request, if any, and then lists the subscriptions.
pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_stored_data(&arguments.target)?;
    if let Some(address) = &arguments.mail {
        add_subscription(&mut client, address, arguments)?;
    }
    if let Some(code) = &arguments.confirm {
        client.query::<ConfirmSubscription>(confirm_subscription::Variables { code: code.clone() })?;
    }
    if let Some(id) = &arguments.off {
        let response = client.query::<Unsubscribe>(unsubscribe::Variables { id: id.clone() })?;
        anyhow::ensure!(response.data.unsubscribe, "there is no such subscription");
    }
    list(&mut client, arguments.output.format)
}

fn add_subscription(client: &mut Client, address: &str, arguments: &Arguments) -> anyhow::Result<()> {
    let events = if arguments.on.is_empty() { Event::value_variants() } else { &arguments.on };
    let subscription = NewSubscription {
        address: address.into(),
        events: events.iter().map(NotificationEvent::from).collect(),
        sites: arguments.site.clone(),
        user: arguments.user.clone(),
        origin: arguments.origin.clone(),
    };
    let response = client.query::<Subscribe>(subscribe::Variables { subscription })?;
    if !response.data.subscribe.confirmed || response.data.subscribe.pending_address.is_some() {
        output::note(format!("A code is on its way to {address}. Give it with `gridscope notify --confirm CODE`."));
    }
    Ok(())
}

fn list(client: &mut Client, format: Format) -> anyhow::Result<()> {
    let response = client.query::<ListSubscriptions>(list_subscriptions::Variables)?;
    let state = |row: &MailSubscription| match &row.pending_address {
        Some(address) => format!("active; {} awaits its code", cell::text(address)),
        None if row.confirmed => "active".to_owned(),
        None => "awaits its code".to_owned(),
    };
    let columns = [
        Column::text("ID", |row: &MailSubscription| cell::text(&row.id)),
        Column::text("OWNER", |row: &MailSubscription| cell::text(&row.owner)),
        Column::text("ADDRESS", |row: &MailSubscription| cell::text(&row.address)),
        Column::text("ON", |row: &MailSubscription| comma_separated(&row.events)),
        Column::text("SITES", |row: &MailSubscription| comma_separated(&row.sites)).optional(),
        Column::text("STATE", state),
        Column::text("PROBLEM", |row: &MailSubscription| cell::or_blank(&row.problem)).optional(),
    ];
    Rows::new(format, &columns, "you have no subscription; subscribe with `gridscope notify --mail ADDRESS`")
        .print_field(field!(response.notifications.subscriptions))
}

/// Joins values without spaces, as `--on` takes them.
fn comma_separated(values: &[impl serde::Serialize]) -> String {
    values.iter().map(cell::text).collect::<Vec<_>>().join(",")
}
