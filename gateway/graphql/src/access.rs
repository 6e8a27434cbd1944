//! Callers, tokens and imports.

use async_graphql::{Enum, SimpleObject};
use gridscope_auth::{Grant, Identity, StoredToken};
use gridscope_service::access;
use gridscope_service::ingest::imports::ImportRecord;

use crate::scalars::Time;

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
    /// Reads nothing, and reports under its origin.
    Agent,
}

/// What a credential entitles its holder to.
#[derive(SimpleObject)]
pub struct Rights {
    /// The role.
    role: Role,
    /// Where `user` and `projects` have their meaning, or what an agent reports as.
    origin: String,
    /// The account whose jobs are the holder's own.
    user: Option<String>,
    /// The sites of a site admin.
    sites: Vec<String>,
    /// The projects and groups of a lead.
    projects: Vec<String>,
    /// The other origins whose records an agent may pass on.
    relays_for: Vec<String>,
    /// Whether it is a token that changes nothing, whatever its role.
    read_only: bool,
}

impl From<Grant> for Rights {
    fn from(Grant { role, origin, user, sites, projects, relays_for, read_only }: Grant) -> Self {
        Rights { role: role.into(), origin, user, sites, projects, relays_for, read_only }
    }
}

/// The caller.
#[derive(SimpleObject)]
pub struct Me {
    /// Who the credential says that the caller is. A certificate's subject is in slash form, and a token's is
    /// `ISSUER,SUBJECT`.
    subject: String,
    /// The caller's verified VOMS attributes, the primary one first.
    fqans: Vec<String>,
    /// The groups in the caller's token that count.
    groups: Vec<String>,
    /// The roles of all the grants.
    roles: Vec<Role>,
    /// The first account whose jobs are the caller's own.
    user: Option<String>,
    /// Each thing that the caller is granted, and why.
    grants: Vec<GrantedRole>,
    /// Whether the caller may change anything: a limited proxy, for one, may not.
    may_write: bool,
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
    fn from(identity: Identity) -> Self {
        let mut roles: Vec<Role> = identity.grants.iter().map(|(grant, _)| grant.role.into()).collect();
        roles.sort_by_key(|role| *role as u8);
        roles.dedup();
        Me {
            roles,
            may_write: identity.may_write(),
            warnings: identity.caveats(),
            user: identity.grants.iter().find_map(|(grant, _)| grant.user.clone()),
            grants: identity
                .grants
                .into_iter()
                .map(|(grant, rule)| GrantedRole { rights: grant.into(), rule })
                .collect(),
            subject: identity.subject,
            fqans: identity.fqans,
            groups: identity.groups,
        }
    }
}

/// A token of the gateway's own, of which only a hash is kept, or an invited certificate.
#[derive(SimpleObject)]
pub struct Token {
    /// Names it for `revokeToken`.
    id: String,
    /// When it was made.
    created: Time,
    /// When it ends, if it is not revoked before.
    expires: Option<Time>,
    /// An invited certificate's subject.
    subject: Option<String>,
    #[graphql(flatten)]
    rights: Rights,
}

impl From<(String, StoredToken)> for Token {
    fn from((id, token): (String, StoredToken)) -> Self {
        Token {
            id,
            created: Time(token.created),
            expires: token.expires.map(Time),
            subject: token.subject,
            rights: token.grant.into(),
        }
    }
}

/// A token that has just been made.
#[derive(SimpleObject)]
pub struct NewToken {
    /// Names it for `revokeToken`.
    id: String,
    /// The secret. It cannot be shown again.
    token: String,
}

impl From<access::NewToken> for NewToken {
    fn from(token: access::NewToken) -> Self {
        NewToken { id: token.id, token: token.secret }
    }
}

/// What an agent needs to join.
#[derive(SimpleObject)]
pub struct Invitation {
    /// Names it for `revokeToken`.
    id: String,
    /// The secret, unless a certificate was invited. It cannot be shown again.
    token: Option<String>,
    /// The gateway's address.
    url: String,
    /// The digest of the gateway's key, where no CA vouches for it.
    pin: Option<String>,
}

impl From<access::Invitation> for Invitation {
    fn from(access::Invitation { id, token, address }: access::Invitation) -> Self {
        Invitation { id, token, url: address.url, pin: address.pin }
    }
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

impl From<(String, ImportRecord)> for Import {
    fn from((id, import): (String, ImportRecord)) -> Self {
        Import { id, origin: import.origin, label: import.label, first_imported: Time(import.first_imported) }
    }
}

/// What withdrawing an import or an origin did.
#[derive(SimpleObject)]
pub struct Withdrawal {
    /// How many jobs it had said something of.
    pub jobs: u64,
}
