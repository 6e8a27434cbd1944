//! `gridscope token`

use clap::Args;

use crate::client::Client;
use crate::options::Target;
use crate::output::{Column, Format, Output, Rows, cell};
use crate::queries::create_token::NewToken;
use crate::queries::list_tokens::Token;
use crate::queries::{
    CreateToken, ListTokens, RenewToken, RevokeToken, Role, Time, create_token, enum_from_name, field, list_tokens,
    renew_token, revoke_token,
};
use crate::{output, when};

#[derive(Args)]
#[command(group = clap::ArgGroup::new("action").required(true).args(["role", "renew", "list", "revoke"]))]
pub struct Arguments {
    /// Create a token with this role, and print only the token.
    #[arg(long, value_parser = ["user", "lead", "site-admin", "manager", "support", "admin", "agent"])]
    role: Option<String>,
    #[command(flatten)]
    token_options: TokenOptions,
    /// Make the token read-only, whatever its role.
    #[arg(long, requires = "role")]
    read_only: bool,
    /// Create a token with the same rights, tags, notes, links and subscription as the token with this id, and print
    /// only the new token.
    #[arg(long, value_name = "ID")]
    renew: Option<String>,
    /// List the tokens and the invited certificates.
    #[arg(long)]
    list: bool,
    /// Revoke the token with this id.
    #[arg(long, value_name = "ID")]
    revoke: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

/// The options for a new token, apart from its role.
#[derive(Args)]
pub struct TokenOptions {
    /// The origin that --user and --project refer to. By default the one origin at which they have jobs. For an
    /// agent's token, the origin that the agent reports as.
    #[arg(long, value_name = "NAME")]
    pub origin: Option<String>,
    /// Accept an origin or a site that the gateway has not heard of yet.
    #[arg(long, requires = "role")]
    allow_unknown: bool,
    /// The account whose jobs count as the token holder's own jobs.
    #[arg(long, value_name = "ACCOUNT", requires = "role")]
    pub user: Option<String>,
    /// For the role site-admin, the site to administer. Can be given more than once.
    #[arg(long, value_name = "NAME", requires = "role")]
    pub site: Vec<String>,
    /// For the role lead, the project or accounting group to lead. Can be given more than once.
    #[arg(long, value_name = "NAME", requires = "role")]
    pub project: Vec<String>,
    /// When the token expires, such as 12h, 90d or 2027-06-01. By default it is valid until it is revoked.
    #[arg(long, value_name = "TIME", value_parser = when::parse_future, requires = "role")]
    pub expires: Option<i64>,
}

impl TokenOptions {
    /// Creates a token. `role` is spelled as the option `--role` takes it.
    pub fn create_token(&self, client: &mut Client, role: &str, read_only: bool) -> anyhow::Result<NewToken> {
        let response = client.query::<CreateToken>(create_token::Variables {
            role: if role == "site-admin" { Role::SiteAdmin } else { enum_from_name(role) },
            origin: self.origin.clone(),
            user: self.user.clone(),
            sites: self.site.clone(),
            projects: self.project.clone(),
            expires: self.expires.map(Time::from_seconds),
            read_only,
            allow_unknown: self.allow_unknown,
        })?;
        Ok(response.data.create_token)
    }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_admin(&arguments.target)?;
    if let Some(role) = &arguments.role {
        let created = arguments.token_options.create_token(&mut client, role, arguments.read_only)?;
        let TokenOptions { origin, user, project, .. } = &arguments.token_options;
        if origin.is_none() && (user.is_some() || !project.is_empty()) {
            output::note(format!("The token is for the jobs at the origin {}.", cell::text(&created.origin)));
        }
        print_token(&created.token)
    } else if let Some(id) = &arguments.renew {
        let expires = arguments.token_options.expires.map(Time::from_seconds);
        let response = client.query::<RenewToken>(renew_token::Variables { id: id.clone(), expires })?;
        print_token(&response.data.renew_token.token)
    } else if let Some(id) = &arguments.revoke {
        let response = client.query::<RevokeToken>(revoke_token::Variables { id: id.clone() })?;
        anyhow::ensure!(response.data.revoke_token, "there is no token with the id {id:?}; --list shows the ids");
        Ok(())
    } else {
        list(&mut client, arguments.output.format)
    }
}

fn print_token(token: &str) -> anyhow::Result<()> {
    Ok(output::print(&format!("{}\n", cell::safe(token)))?)
}

fn list(client: &mut Client, format: Format) -> anyhow::Result<()> {
    let response = client.query::<ListTokens>(list_tokens::Variables)?;
    let columns = [
        Column::text("ID", |token: &Token| cell::text(&token.id)),
        Column::text("ROLE", |token: &Token| cell::role(&token.role)),
        Column::text("ORIGIN", |token: &Token| cell::text(&token.origin)),
        Column::text("USER", |token: &Token| cell::or_blank(&token.user)).optional(),
        Column::text("SITES", |token: &Token| cell::text(&token.sites)).optional(),
        Column::text("PROJECTS", |token: &Token| cell::text(&token.projects)).optional(),
        Column::text("RELAYS FOR", |token: &Token| cell::text(&token.relays_for)).optional(),
        Column::text("READ ONLY", |token: &Token| if token.read_only { "yes" } else { "" }.into()).optional(),
        Column::text("SIGNS IN", |token: &Token| if token.signs_in_users { "yes" } else { "" }.into()).optional(),
        Column::text("CERTIFICATE", |token: &Token| cell::or_blank(&token.subject)).optional(),
        Column::text("CREATED", |token: &Token| cell::time(token.created)),
        Column::text("EXPIRES", |token: &Token| token.expires.map_or_else(|| "never".into(), cell::time)),
    ];
    Rows::new(format, &columns, "there are no tokens").print_field(field!(response.tokens))
}
