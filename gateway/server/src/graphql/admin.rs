//! Callers, tokens and imports.

use async_graphql::{Context, Enum, Object, Result, SimpleObject};
use gridscope_auth::{Grant, Identity, fingerprint, token_id};
use gridscope_store::Shelf;

use super::limits::SEARCH;
use super::reads;
use super::scalars::Time;
use crate::reads::Reads;
use crate::{LOCAL_ORIGIN, StoredImport};

/// What a credential may see and do.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_auth::Role", rename_items = "camelCase")]
pub enum Role {
    /// Their own jobs, and site health.
    User,
    /// Also the jobs of their projects or groups.
    Lead,
    /// Also every job at their sites.
    SiteAdmin,
    /// Also usage totals by site, group and person, but no one else's jobs.
    Manager,
    /// Everything.
    Support,
    /// Everything, and tokens and imports.
    Admin,
    /// Reads nothing.
    Agent,
}

/// What a credential entitles its holder to.
#[derive(SimpleObject)]
pub struct Rights {
    /// The role.
    role: Role,
    /// Where `user` and `projects` have their meaning.
    origin: String,
    /// The account whose jobs are the holder's own.
    user: Option<String>,
    /// The sites of a site admin.
    sites: Vec<String>,
    /// The projects and groups of a lead.
    projects: Vec<String>,
}

impl From<Grant> for Rights {
    fn from(Grant { role, origin, user, sites, projects }: Grant) -> Self {
        Rights { role: role.into(), origin, user, sites, projects }
    }
}

/// The caller.
#[derive(SimpleObject)]
pub struct Me {
    /// Who the credential says that the caller is. A certificate's subject is in slash form.
    subject: String,
    /// The caller's verified VOMS attributes, the primary one first.
    fqans: Vec<String>,
    /// The roles of all the grants.
    roles: Vec<Role>,
    /// The first account whose jobs are the caller's own.
    user: Option<String>,
    /// Each thing that the caller is granted, and why.
    grants: Vec<GrantedRole>,
    /// What of the credential does not count, and why.
    warnings: Vec<String>,
}

/// A role that the caller has.
#[derive(SimpleObject)]
pub struct GrantedRole {
    #[graphql(flatten)]
    rights: Rights,
    /// The rule behind it.
    rule: String,
}

impl From<Identity> for Me {
    fn from(Identity { subject, fqans, grants, warnings, .. }: Identity) -> Self {
        let mut roles: Vec<Role> = grants.iter().map(|(grant, _)| grant.role.into()).collect();
        roles.sort_by_key(|role| *role as u8);
        roles.dedup();
        let user = grants.iter().find_map(|(grant, _)| grant.user.clone());
        let grants = grants.into_iter().map(|(grant, rule)| GrantedRole { rights: grant.into(), rule }).collect();
        Me { subject, fqans, roles, user, grants, warnings }
    }
}

/// A token of the gateway's own. Only a hash of it is kept.
#[derive(SimpleObject)]
pub struct Token {
    /// Names it for `revokeToken`.
    id: String,
    /// When it was made.
    created: Time,
    #[graphql(flatten)]
    rights: Rights,
}

/// Files that were imported together.
#[derive(SimpleObject)]
pub struct Import {
    /// Names it for `withdrawImport`. Importing the same paths to the same origin again keeps it.
    id: String,
    /// The origin that it went to.
    origin: String,
    /// Its paths.
    label: String,
    /// When it was first imported.
    first_imported: Time,
}

fn check_admin(reads: &Reads) -> Result<()> {
    if reads.identity.may_administer() { Ok(()) } else { Err("only an admin may do this".into()) }
}

pub async fn tokens(reads: &Reads) -> Result<Vec<Token>> {
    check_admin(reads)?;
    let stored = reads.gateway.tokens.list().await?.into_iter();
    Ok(stored.map(|(id, token)| Token { id, created: Time(token.created), rights: token.grant.into() }).collect())
}

pub async fn imports(reads: &Reads) -> Result<Vec<Import>> {
    check_admin(reads)?;
    let import = |(id, json): (String, String)| {
        let StoredImport { origin, label, first_imported, .. } = serde_json::from_str(&json)?;
        Ok(Import { id, origin, label, first_imported: Time(first_imported) })
    };
    reads.gateway.store.list(Shelf::Imports).await?.into_iter().map(import).collect()
}

/// A token that has just been made.
#[derive(SimpleObject)]
pub struct NewToken {
    /// Names it for `revokeToken`.
    id: String,
    /// The secret. It cannot be shown again.
    token: String,
}

/// What withdrawing an import did.
#[derive(SimpleObject)]
pub struct Withdrawal {
    /// How many jobs it had said something of.
    jobs: u64,
}

pub struct Mutation;

/// For admins.
#[Object]
impl Mutation {
    /// Makes a token.
    #[graphql(complexity = "SEARCH")]
    async fn create_token(
        &self,
        context: &Context<'_>,
        role: Role,
        #[graphql(default_with = "LOCAL_ORIGIN.into()")] origin: String,
        user: Option<String>,
        #[graphql(default)] sites: Vec<String>,
        #[graphql(default)] projects: Vec<String>,
    ) -> Result<NewToken> {
        check_admin(reads(context))?;
        let token = reads(context)
            .gateway
            .tokens
            .issue(Grant { role: role.into(), origin, user, sites, projects }, &reads(context).identity)
            .await?;
        Ok(NewToken { id: token_id(&fingerprint(&token)).into(), token })
    }

    /// Ends a token at once. False if there is none with this id.
    #[graphql(complexity = "SEARCH")]
    async fn revoke_token(&self, context: &Context<'_>, id: String) -> Result<bool> {
        check_admin(reads(context))?;
        Ok(reads(context).gateway.tokens.revoke(&id, &reads(context).identity).await?)
    }

    /// Forgets all that an import supplied, and nothing that came another way.
    #[graphql(complexity = "SEARCH")]
    async fn withdraw_import(&self, context: &Context<'_>, id: String) -> Result<Withdrawal> {
        check_admin(reads(context))?;
        let store = reads(context).gateway.store();
        store.get(Shelf::Imports, &id).await?.ok_or_else(|| format!("there is no import with the id {id:?}"))?;
        let jobs = store.withdraw(&id).await?;
        store.put(Shelf::Imports, &id, None).await?;
        store.refresh().await?;
        tracing::info!(id, jobs, by = reads(context).identity.subject, "withdrew an import");
        Ok(Withdrawal { jobs })
    }
}
