//! Callers, tokens and imports.

use async_graphql::{Enum, SimpleObject};
use gridscope_auth::{Grant, Identity, StoredToken};
use gridscope_service::access;
use gridscope_service::ingest::imports::ImportRecord;

use crate::scalars::Time;

/// A role, which decides what the holder of a credential may see and do.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_auth::Role", rename_items = "camelCase")]
pub enum Role {
    /// Sees their own jobs, and the health of the sites.
    User,
    /// Sees what `user` sees, and also all jobs of their projects or accounting groups.
    Lead,
    /// Sees what `user` sees, and also all jobs, nodes and agents at their sites.
    SiteAdmin,
    /// Sees what `user` sees, and also everyone's usage totals by site, group and person. Sees no one else's jobs.
    Manager,
    /// Sees all jobs, nodes and agents.
    Support,
    /// Sees all jobs, nodes and agents, and manages tokens, agents and imports.
    Admin,
    /// Sends records under one origin, and can read nothing.
    Agent,
}

/// A role, with the origin, account, sites and projects to which the role applies.
#[derive(SimpleObject)]
pub struct Rights {
    /// The role that is granted.
    role: Role,
    /// The origin at which `user` and `projects` are valid. For the role `agent`, the origin under which the agent
    /// reports.
    origin: String,
    /// The account whose jobs count as the holder's own. Null if no account is granted.
    user: Option<String>,
    /// The sites that a site admin administers, or that an agent is trusted to report on. Empty for other roles.
    sites: Vec<String>,
    /// The projects and accounting groups whose jobs a lead may see. Empty for other roles.
    projects: Vec<String>,
    /// The other origins whose records an agent may relay. Empty for other roles.
    relays_for: Vec<String>,
    /// Whether the credential is a read-only token, which can change nothing whatever its role.
    read_only: bool,
    /// Whether an agent may sign the accounts of its host in. False for other roles.
    signs_in_users: bool,
}

impl From<Grant> for Rights {
    fn from(Grant { role, origin, user, sites, projects, relays_for, read_only, signs_in_users }: Grant) -> Self {
        Rights { role: role.into(), origin, user, sites, projects, relays_for, read_only, signs_in_users }
    }
}

/// The caller's identity and roles.
#[derive(SimpleObject)]
pub struct Me {
    /// The identity that the caller's credential proves. A certificate's subject is in slash form, and a token's
    /// subject is `ISSUER,SUBJECT`.
    subject: String,
    /// The caller's verified VOMS attributes, with the primary attribute first.
    fqans: Vec<String>,
    /// The groups in the caller's token that the gateway accepts, or the caller's groups in the LDAP directory.
    groups: Vec<String>,
    /// The distinct roles in `grants`.
    roles: Vec<Role>,
    /// The first account in `grants`, whose jobs count as the caller's own. Null if no grant names an account.
    user: Option<String>,
    /// Each role that the caller is granted, with the rule that grants the role.
    grants: Vec<GrantedRole>,
    /// Whether the caller may change anything. False for a read-only token or a limited proxy, for example.
    may_write: bool,
    /// Messages that say which parts of the caller's credential were ignored, and why.
    warnings: Vec<String>,
}

/// A role that the caller has, and the reason for the grant.
#[derive(SimpleObject)]
pub struct GrantedRole {
    #[graphql(flatten)]
    rights: Rights,
    /// The rule that grants the role, in words.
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
            warnings: identity.all_warnings(),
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

/// A token that this gateway has issued, or an agent's certificate that an admin has invited. The gateway stores only a
/// hash of a token.
#[derive(SimpleObject)]
pub struct Token {
    /// The id to pass to `revokeToken` or `renewToken`. The id is not the secret.
    id: String,
    /// The time at which the token was issued or the certificate was invited.
    created: Time,
    /// The time at which the token or the invitation expires, unless it is revoked earlier. Null if it never expires.
    expires: Option<Time>,
    /// The subject of the invited certificate. Null for a token.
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

/// A token that has just been issued, with its secret.
#[derive(SimpleObject)]
pub struct NewToken {
    /// The id to pass to `revokeToken` or `renewToken`. The id is not the secret.
    id: String,
    /// The secret, to be sent as a bearer token. The gateway cannot show the secret again.
    token: String,
    /// The origin at which the token's account and projects are valid. Null for a renewal.
    origin: Option<String>,
}

impl From<access::NewToken> for NewToken {
    fn from(token: access::NewToken) -> Self {
        NewToken { id: token.id, token: token.secret, origin: token.origin }
    }
}

/// The address and the credential with which a new agent connects to the gateway.
#[derive(SimpleObject)]
pub struct Invitation {
    /// The id to pass to `revokeToken` to end the invitation.
    id: String,
    /// The agent's secret token, which the gateway cannot show again. Null if a certificate was invited.
    token: Option<String>,
    /// The gateway's URL.
    url: String,
    /// The digest of the gateway's public key, for the agent's `--pin`. Null unless the gateway's certificate is
    /// self-signed.
    pin: Option<String>,
}

impl From<access::Invitation> for Invitation {
    fn from(access::Invitation { id, token, address }: access::Invitation) -> Self {
        Invitation { id, token, url: address.url, pin: address.pin }
    }
}

/// A set of files that were imported together.
#[derive(SimpleObject)]
pub struct Import {
    /// The id to pass to `withdrawImport`. Importing the same paths to the same origin again gives the same id.
    id: String,
    /// The origin under which the imported jobs are stored.
    origin: String,
    /// The imported paths, for display. At most three paths are named.
    label: String,
    /// The time at which the paths were first imported.
    first_imported: Time,
}

impl From<(String, ImportRecord)> for Import {
    fn from((id, import): (String, ImportRecord)) -> Self {
        Import { id, origin: import.origin, label: import.label, first_imported: Time(import.first_imported) }
    }
}

/// The result of withdrawing an import or an origin.
#[derive(SimpleObject)]
pub struct Withdrawal {
    /// The number of jobs about which the import or the origin had supplied any facts.
    pub jobs: u64,
}
