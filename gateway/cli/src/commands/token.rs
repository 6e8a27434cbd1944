//! `gridscope token`

use clap::Args;
use gridscope_auth::Role;
use gridscope_server::LOCAL_ORIGIN;
use serde_json::{Value, json};

use crate::arguments::Target;
use crate::client::Client;
use crate::output;
use crate::output::{Column, Output, Rows, cell};

#[derive(Args)]
#[command(group = clap::ArgGroup::new("action").required(true).args(["role", "renew", "list", "revoke"]))]
pub struct Arguments {
    /// Make a token, and print only that.
    #[arg(long, value_parser = ["user", "lead", "site-admin", "manager", "support", "admin", "agent"])]
    role: Option<String>,
    #[command(flatten)]
    limits: Limits,
    /// The token changes nothing, whatever its role.
    #[arg(long, requires = "role")]
    read_only: bool,
    /// Make a token with the rights, tags, notes, links and subscription of the one with this id, and print only that.
    #[arg(long, value_name = "ID")]
    renew: Option<String>,
    /// List the tokens and the invited certificates instead.
    #[arg(long)]
    list: bool,
    /// End the token with this id instead.
    #[arg(long, value_name = "ID")]
    revoke: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

/// What goes with a new token's role.
#[derive(Args)]
pub struct Limits {
    /// The origin at which the account and the projects are meant, or that an agent reports as.
    #[arg(long, value_name = "NAME", default_value = LOCAL_ORIGIN)]
    pub origin: String,
    /// The account whose jobs are the holder's own.
    #[arg(long, value_name = "ACCOUNT", requires = "role")]
    pub user: Option<String>,
    /// A site admin's site. Can be given more than once.
    #[arg(long, value_name = "NAME", requires = "role")]
    pub site: Vec<String>,
    /// A lead's project or accounting group. Can be given more than once.
    #[arg(long, value_name = "NAME", requires = "role")]
    pub project: Vec<String>,
    /// When the token ends: 12h, 90d, 2027-06-01. By default, when it is revoked.
    #[arg(long, value_name = "TIME", value_parser = crate::when::parse_future, requires = "role")]
    pub expires: Option<i64>,
}

impl Limits {
    /// Returns its `id`, and the `token`.
    pub fn create_token(&self, client: &mut Client, role: &str, read_only: bool) -> anyhow::Result<Value> {
        const CREATE: &str =
            "mutation($role: Role!, $origin: String!, $user: String, $sites: [String!]!, $projects: [String!]!,
            $expires: Time, $readOnly: Boolean!) { createToken(role: $role, origin: $origin, user: $user, sites: $sites,
            projects: $projects, expires: $expires, readOnly: $readOnly) { id token } }";
        let role = if role.parse() == Ok(Role::SiteAdmin) { "siteAdmin" } else { role };
        let Limits { origin, user, site, project, expires } = self;
        let variables = json!({
            "role": role, "origin": origin, "user": user, "sites": site, "projects": project, "expires": expires,
            "readOnly": read_only,
        });
        Ok(client.query(CREATE, variables)?["createToken"].take())
    }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_admin(&arguments.target)?;
    if let Some(role) = &arguments.role {
        let made = arguments.limits.create_token(&mut client, role, arguments.read_only)?;
        return Ok(output::print(&format!("{}\n", cell::text(&made["token"])))?);
    }
    if let Some(id) = &arguments.renew {
        const RENEW: &str =
            "mutation($id: String!, $expires: Time) { renewToken(id: $id, expires: $expires) { token } }";
        let answer = client.query(RENEW, json!({ "id": id, "expires": arguments.limits.expires }))?;
        return Ok(output::print(&format!("{}\n", cell::text(&answer["renewToken"]["token"])))?);
    }
    if let Some(id) = &arguments.revoke {
        let answer = client.query("mutation($id: String!) { revokeToken(id: $id) }", json!({ "id": id }))?;
        anyhow::ensure!(answer["revokeToken"] == true, "there is no token with the id {id:?}; --list shows the ids");
        return Ok(());
    }
    let answer = client.query(
        "{ tokens { id role origin user sites projects relaysFor readOnly subject created expires } }",
        json!({}),
    )?;
    let columns = [
        Column::text("ID", "/id", cell::text),
        Column::text("ROLE", "/role", cell::role),
        Column::text("ORIGIN", "/origin", cell::text),
        Column::text("USER", "/user", cell::or_blank).optional(),
        Column::text("SITES", "/sites", cell::text).optional(),
        Column::text("PROJECTS", "/projects", cell::text).optional(),
        Column::text("RELAYS FOR", "/relaysFor", cell::text).optional(),
        Column::text("READ ONLY", "/readOnly", |it| if it == true { "yes".into() } else { String::new() }).optional(),
        Column::text("CERTIFICATE", "/subject", cell::or_blank).optional(),
        Column::text("CREATED", "/created", cell::time),
        Column::text("EXPIRES", "/expires", |time| if time.is_null() { "never".into() } else { cell::time(time) }),
    ];
    Rows::new(arguments.output.format, &columns, "there are no tokens")
        .print_all(cell::items(&answer["tokens"]).to_vec())
}
