//! What admins do with API tokens and invitations, and how any caller signs a browser in.

use gridscope_auth::{Grant, LOCAL_ORIGIN, Role, StoredToken, fingerprint, token_id};
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;
use gridscope_store::query::Filter;

use crate::address::Address;
use crate::gateway::Gateway;
use crate::known_names::{KnownNames, in_projects, resolve_origin};
use crate::query::QueryContext;
use crate::{Error, Result};

/// A token that has just been made.
pub struct NewToken {
    pub id: String,
    /// The token itself. Only its hash is stored.
    pub secret: String,
    /// The origin that was chosen for the token's account and projects. `None` for a renewal.
    pub origin: Option<String>,
}

impl NewToken {
    fn new(secret: String) -> NewToken {
        NewToken { id: token_id(&fingerprint(&secret)).into(), secret, origin: None }
    }
}

/// The token to make.
pub struct TokenRequest {
    /// The token's rights, apart from their origin.
    pub grant: Grant,
    /// By default, the origin at which the grant's account or projects have jobs.
    pub origin: Option<String>,
    pub expires: Option<UnixSeconds>,
    /// Whether the origin and the sites may be names that the gateway has not heard of yet.
    pub allows_unknown: bool,
}

/// The agent to invite.
pub struct InvitationRequest {
    pub origin: String,
    /// The subject of the agent's certificate. Without it, the agent gets a token.
    pub subject: Option<String>,
    pub sites: Vec<String>,
    pub relays_for: Vec<String>,
    pub signs_in_users: bool,
    pub expires: Option<UnixSeconds>,
}

/// What an agent needs to join.
pub struct Invitation {
    pub id: String,
    /// `None` if a certificate was invited.
    pub token: Option<String>,
    pub address: Address,
}

/// Returns all tokens and invited certificates with their ids, oldest first.
pub async fn list_tokens(gateway: &Gateway, context: &QueryContext) -> Result<Vec<(String, StoredToken)>> {
    context.require_admin("tokens")?;
    Ok(gateway.tokens.list().await?)
}

pub async fn create_token(gateway: &Gateway, context: &QueryContext, request: TokenRequest) -> Result<NewToken> {
    context.require_admin("createToken")?;
    let TokenRequest { mut grant, origin, expires, allows_unknown } = request;
    grant.check()?;
    let with_hint = |error| match error {
        Error::Refused(problem) if problem.starts_with("there is no") => {
            Error::Refused(format!("{problem}. --allow-unknown accepts a name that has not reported yet"))
        }
        other => other,
    };
    grant.origin = match (origin, &grant.user) {
        (Some(origin), _) if allows_unknown || grant.role == Role::Agent => origin,
        (None, None) if grant.projects.is_empty() => LOCAL_ORIGIN.into(),
        (origin, Some(user)) => {
            let jobs = Filter::is(Field::User, user.as_str());
            resolve_origin(context, origin, jobs, &format!("the account {user}")).await.map_err(with_hint)?
        }
        (origin, None) => {
            resolve_origin(context, origin, in_projects(&grant.projects), "the project").await.map_err(with_hint)?
        }
    };
    if grant.role == Role::SiteAdmin && !allows_unknown {
        let known = KnownNames::sites(context).await?;
        for site in &grant.sites {
            known.check(context, site).await.map_err(with_hint)?;
        }
    }
    let origin = Some(grant.origin.clone());
    Ok(NewToken { origin, ..NewToken::new(gateway.tokens.issue(grant, expires, &context.identity).await?) })
}

pub async fn renew_token(
    gateway: &Gateway,
    context: &QueryContext,
    id: &str,
    expires: Option<UnixSeconds>,
) -> Result<NewToken> {
    context.require_admin("renewToken")?;
    Ok(NewToken::new(gateway.tokens.renew(id, expires, &context.identity).await?))
}

/// Returns whether there was such a token.
pub async fn revoke_token(gateway: &Gateway, context: &QueryContext, id: &str) -> Result<bool> {
    context.require_admin("revokeToken")?;
    Ok(gateway.tokens.revoke(id, &context.identity).await?)
}

pub async fn invite_agent(gateway: &Gateway, context: &QueryContext, request: InvitationRequest) -> Result<Invitation> {
    context.require_admin("inviteAgent")?;
    let InvitationRequest { origin, subject, sites, relays_for, signs_in_users, expires } = request;
    let address = Address::read(context.records())
        .await?
        .ok_or("the gateway's address is not known yet: start `gridscope serve` on this data folder first")?;
    let grant = Grant { role: Role::Agent, sites, relays_for, signs_in_users, ..Grant::admin(&origin) };
    if let Some(subject) = subject {
        let id = gateway.tokens.invite(subject, grant, expires, &context.identity).await?;
        return Ok(Invitation { id, token: None, address });
    }
    let token = NewToken::new(gateway.tokens.issue(grant, expires, &context.identity).await?);
    Ok(Invitation { id: token.id, token: Some(token.secret), address })
}

/// Returns a link that signs one browser in as the caller.
pub async fn create_login_link(gateway: &Gateway, context: &QueryContext) -> Result<String> {
    context.require_reader()?;
    let identity = &context.identity;
    let credential = identity
        .credential_for_session()
        .ok_or("a browser session cannot create a sign-in link: run `gridscope open`")?;
    let address = Address::read(context.records())
        .await?
        .ok_or("no gateway has served this data folder: start `gridscope up`")?;
    Ok(gateway.sessions.create_login_link(&address.url, &identity.subject, credential).await?)
}

/// Returns the gateway's public address, or `None` until a gateway has served this store.
pub async fn gateway_url(context: &QueryContext) -> Result<Option<String>> {
    context.require_reader()?;
    Ok(Address::read(context.records()).await?.map(|address| address.url))
}
