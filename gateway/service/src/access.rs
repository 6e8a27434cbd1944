//! What admins do with API tokens and invitations, and how any caller signs a browser in.

use gridscope_auth::{Grant, Role, StoredToken, fingerprint, token_id};
use gridscope_schema::UnixSeconds;

use crate::Result;
use crate::address::Address;
use crate::gateway::Gateway;
use crate::query::QueryContext;

/// A token that has just been made.
pub struct NewToken {
    pub id: String,
    /// The token itself. Only its hash is stored.
    pub secret: String,
}

impl NewToken {
    fn new(secret: String) -> NewToken {
        NewToken { id: token_id(&fingerprint(&secret)).into(), secret }
    }
}

/// The agent to invite.
pub struct InvitationRequest {
    pub origin: String,
    /// The subject of the agent's certificate. Without it, the agent gets a token.
    pub subject: Option<String>,
    pub sites: Vec<String>,
    pub relays_for: Vec<String>,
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

pub async fn create_token(
    gateway: &Gateway,
    context: &QueryContext,
    grant: Grant,
    expires: Option<UnixSeconds>,
) -> Result<NewToken> {
    context.require_admin("createToken")?;
    Ok(NewToken::new(gateway.tokens.issue(grant, expires, &context.identity).await?))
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
    let InvitationRequest { origin, subject, sites, relays_for, expires } = request;
    let address = Address::read(context.records())
        .await?
        .ok_or("the gateway's address is not known yet: start `gridscope serve` on this data folder first")?;
    let grant = Grant { role: Role::Agent, sites, relays_for, ..Grant::admin(&origin) };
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
    let credential = identity.credential_for_session().ok_or("a session cannot begin another: run `gridscope open`")?;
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
