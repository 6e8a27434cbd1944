//! Callers, tokens and imports.

use async_graphql::{Context, Enum, Object, Result, SimpleObject};
use gridscope_auth::{Grant, Identity, fingerprint, token_id};
use gridscope_report::thresholds::Threshold;
use gridscope_store::RecordTable;

use super::incidents::Incident;
use super::limits::{REPORT, SEARCH};
use super::notices::{NewNotice, Notice};
use super::remarks::{NewRemark, Remark};
use super::scalars::Time;
use super::{incidents, notices, reads, remarks};
use crate::notify::subscriptions;
use crate::notify::subscriptions::{NewSubscription, Subscription};
use crate::operations::withdrawals::Provenance;
use crate::reads::QueryContext;
use crate::shares::NewShareLink;
use crate::site_book::{Link, Pledge};
use crate::{Address, LOCAL_ORIGIN, StoredImport, shares, site_book};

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
        let may_write = identity.may_write();
        let (warnings, Identity { subject, fqans, groups, grants, .. }) = (identity.caveats(), identity);
        let mut roles: Vec<Role> = grants.iter().map(|(grant, _)| grant.role.into()).collect();
        roles.sort_by_key(|role| *role as u8);
        roles.dedup();
        let user = grants.iter().find_map(|(grant, _)| grant.user.clone());
        let grants = grants.into_iter().map(|(grant, rule)| GrantedRole { rights: grant.into(), rule }).collect();
        Me { subject, fqans, groups, roles, user, grants, may_write, warnings }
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

fn check_admin(reads: &QueryContext, action: &str) -> Result<()> {
    if reads.identity.may_administer() {
        return Ok(());
    }
    reads.logs_refusal.call_once(|| tracing::info!(action, by = reads.identity.subject, "refused an admin's action"));
    Err(["only an admin may do this".into()]
        .into_iter()
        .chain(reads.identity.caveats())
        .collect::<Vec<_>>()
        .join("; ")
        .into())
}

pub async fn tokens(reads: &QueryContext) -> Result<Vec<Token>> {
    check_admin(reads, "tokens")?;
    let stored = reads.gateway.tokens.list().await?.into_iter();
    Ok(stored
        .map(|(id, token)| Token {
            id,
            created: Time(token.created),
            expires: token.expires.map(Time),
            subject: token.subject,
            rights: token.grant.into(),
        })
        .collect())
}

pub async fn imports(reads: &QueryContext) -> Result<Vec<Import>> {
    check_admin(reads, "imports")?;
    let import = |(id, json): (String, String)| {
        let StoredImport { origin, label, first_imported, .. } = serde_json::from_str(&json)?;
        Ok(Import { id, origin, label, first_imported: Time(first_imported) })
    };
    reads.gateway.store.list(RecordTable::Imports).await?.into_iter().map(import).collect()
}

/// A token that has just been made.
#[derive(SimpleObject)]
pub struct NewToken {
    /// Names it for `revokeToken`.
    id: String,
    /// The secret. It cannot be shown again.
    token: String,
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

/// What withdrawing an import or an origin did.
#[derive(SimpleObject)]
pub struct Withdrawal {
    /// How many jobs it had said something of.
    jobs: u64,
}

pub struct Mutation;

/// For admins, unless a field says otherwise.
#[Object]
impl Mutation {
    /// Makes a token.
    #[graphql(complexity = "SEARCH")]
    #[allow(clippy::too_many_arguments, reason = "they are the field's arguments")]
    async fn create_token(
        &self,
        context: &Context<'_>,
        role: Role,
        #[graphql(default_with = "LOCAL_ORIGIN.into()")] origin: String,
        user: Option<String>,
        #[graphql(default)] sites: Vec<String>,
        #[graphql(default)] projects: Vec<String>,
        expires: Option<Time>,
        #[graphql(default)] read_only: bool,
    ) -> Result<NewToken> {
        check_admin(reads(context), "createToken")?;
        let token = reads(context)
            .gateway
            .tokens
            .issue(
                Grant { role: role.into(), origin, user, sites, projects, relays_for: Vec::new(), read_only },
                expires.map(|time| time.0),
                &reads(context).identity,
            )
            .await?;
        Ok(NewToken { id: token_id(&fingerprint(&token)).into(), token })
    }

    /// Makes a token with the rights and the holder of the one with this id, which may have expired, and is not revoked.
    /// By default it lasts as long as that one did.
    #[graphql(complexity = "SEARCH")]
    async fn renew_token(&self, context: &Context<'_>, id: String, expires: Option<Time>) -> Result<NewToken> {
        let QueryContext { gateway, identity, .. } = reads(context);
        check_admin(reads(context), "renewToken")?;
        let token = gateway.tokens.renew(&id, expires.map(|time| time.0), identity).await?;
        Ok(NewToken { id: token_id(&fingerprint(&token)).into(), token })
    }

    /// Lets an agent report as `origin`: with a new token, or with the certificate that has this `subject`.
    #[graphql(complexity = "SEARCH")]
    async fn invite_agent(
        &self,
        context: &Context<'_>,
        origin: String,
        subject: Option<String>,
        #[graphql(default)] sites: Vec<String>,
        #[graphql(default)] relays_for: Vec<String>,
        expires: Option<Time>,
    ) -> Result<Invitation> {
        let QueryContext { gateway, identity, .. } = reads(context);
        check_admin(reads(context), "inviteAgent")?;
        let unknown = "the gateway's address is not known yet: start `gridscope serve` on this data folder first";
        let Address { url, pin } = gateway.address().await?.ok_or(unknown)?;
        let grant = Grant { role: gridscope_auth::Role::Agent, sites, relays_for, ..Grant::admin(&origin) };
        let expires = expires.map(|time| time.0);
        if let Some(subject) = subject {
            return Ok(Invitation {
                id: gateway.tokens.invite(subject, grant, expires, identity).await?,
                token: None,
                url,
                pin,
            });
        }
        let token = gateway.tokens.issue(grant, expires, identity).await?;
        Ok(Invitation { id: token_id(&fingerprint(&token)).into(), token: Some(token), url, pin })
    }

    /// Takes an agent off the list, and leaves its jobs and its credential. False if there is none with this id.
    #[graphql(complexity = "SEARCH")]
    async fn forget_agent(&self, context: &Context<'_>, id: String) -> Result<bool> {
        check_admin(reads(context), "forgetAgent")?;
        let was_known = crate::agents::forget(reads(context).gateway.store(), &id).await?;
        tracing::info!(id, was_known, by = reads(context).identity.subject, "forgot an agent");
        Ok(was_known)
    }

    /// Lets an agent send under privacy settings that keep back less than before. `agent` is its id, or an origin for
    /// all of its agents that are waiting. Returns how many were waiting.
    #[graphql(complexity = "SEARCH")]
    async fn confirm_privacy(&self, context: &Context<'_>, agent: String) -> Result<u64> {
        check_admin(reads(context), "confirmPrivacy")?;
        let agents = crate::agents::privacy::confirm(reads(context).gateway.store(), &agent).await?;
        tracing::info!(agent, agents, by = reads(context).identity.subject, "confirmed looser privacy settings");
        Ok(agents)
    }

    /// Forgets every job that the agents of an origin have reported. They then send what their schedulers still have.
    #[graphql(complexity = "SEARCH")]
    async fn withdraw_origin(&self, context: &Context<'_>, origin: String) -> Result<Withdrawal> {
        check_admin(reads(context), "withdrawOrigin")?;
        let jobs = reads(context).gateway.withdraw_origin(&origin).await?;
        tracing::info!(origin, jobs, by = reads(context).identity.subject, "withdrew an origin");
        Ok(Withdrawal { jobs })
    }

    /// For anyone but an agent: an address that signs a browser in as the caller, once, within ten minutes.
    #[graphql(complexity = "SEARCH")]
    async fn create_login_link(&self, context: &Context<'_>) -> Result<String> {
        let QueryContext { gateway, identity, .. } = reads(context);
        super::sites::check_reader(reads(context))?;
        let basis = identity.basis_for_session().ok_or("a session cannot begin another: run `gridscope open`")?;
        let Address { url, .. } =
            gateway.address().await?.ok_or("no gateway has served this data folder: start `gridscope up`")?;
        Ok(gateway.sessions.link(&url, &identity.subject, basis).await?)
    }

    /// Also for a site's admins: posts a downtime or an announcement. With no `site` it is for all, and for admins.
    #[graphql(complexity = "SEARCH")]
    async fn post_notice(&self, context: &Context<'_>, notice: NewNotice) -> Result<Notice> {
        notices::post(reads(context), notice).await
    }

    /// For whoever may post it. False if there is none with this id.
    #[graphql(complexity = "SEARCH")]
    async fn remove_notice(&self, context: &Context<'_>, id: String) -> Result<bool> {
        notices::remove(reads(context), &id).await
    }

    /// Also for the admins of its site or origin: adds a note that every reader sees.
    #[graphql(complexity = "SEARCH")]
    async fn annotate_incident(&self, context: &Context<'_>, id: String, text: String) -> Result<Incident> {
        incidents::edit(reads(context), &id, Some(text), None).await
    }

    /// Also for the admins of its site or origin.
    #[graphql(complexity = "SEARCH")]
    async fn silence_incident(
        &self,
        context: &Context<'_>,
        id: String,
        #[graphql(default = true)] silenced: bool,
    ) -> Result<Incident> {
        incidents::edit(reads(context), &id, None, Some(silenced)).await
    }

    /// For anyone: asks for mail about their own jobs. A new address is sent a code for `confirmSubscription`.
    #[graphql(complexity = "REPORT")]
    async fn subscribe(&self, context: &Context<'_>, subscription: NewSubscription) -> Result<Subscription> {
        subscriptions::subscribe(reads(context), subscription).await
    }

    /// For whoever subscribed.
    #[graphql(complexity = "REPORT")]
    async fn confirm_subscription(&self, context: &Context<'_>, code: String) -> Result<Subscription> {
        subscriptions::confirm(reads(context), &code).await
    }

    /// Ends the caller's subscription, or for admins the one with this id. False if there is none.
    #[graphql(complexity = "SEARCH")]
    async fn unsubscribe(&self, context: &Context<'_>, id: Option<String>) -> Result<bool> {
        subscriptions::unsubscribe(reads(context), id).await
    }

    /// Also for the site's admins: replaces any of its links, its pledges and its thresholds.
    #[graphql(complexity = "SEARCH")]
    async fn describe_site(
        &self,
        context: &Context<'_>,
        site: String,
        links: Option<Vec<Link>>,
        pledges: Option<Vec<Pledge>>,
        thresholds: Option<Vec<Threshold>>,
    ) -> Result<bool> {
        notices::check_speaker(reads(context), Some(&site))?;
        site_book::describe(reads(context).gateway.store(), &site, links, pledges, thresholds).await?;
        tracing::info!(site, by = reads(context).identity.subject, "changed a site's description");
        Ok(true)
    }

    /// For whoever may see the job with this id: puts a tag or a note on it.
    #[graphql(complexity = "SEARCH")]
    async fn add_remark(&self, context: &Context<'_>, job: String, remark: NewRemark) -> Result<Remark> {
        remarks::add(reads(context), &job, remark).await
    }

    /// For its author, and for admins if it is shared. False if the job has no such remark.
    #[graphql(complexity = "SEARCH")]
    async fn remove_remark(&self, context: &Context<'_>, job: String, id: String) -> Result<bool> {
        remarks::remove(reads(context), &job, id).await
    }

    /// For whoever may see the job with this id: a link that shows its report to anyone, by default for 7 days and at most 90.
    #[graphql(complexity = "SEARCH")]
    async fn share_job(&self, context: &Context<'_>, job: String, expires: Option<Time>) -> Result<NewShareLink> {
        remarks::check_writer(reads(context), &job).await?;
        shares::create(reads(context), job, expires).await
    }

    /// For its maker, the job's owner, and admins. False if there is no such link.
    #[graphql(complexity = "SEARCH")]
    async fn revoke_share_link(&self, context: &Context<'_>, id: String) -> Result<bool> {
        shares::revoke(reads(context), &id).await
    }

    /// Ends a token or an invitation at once. False if there is none with this id.
    #[graphql(complexity = "SEARCH")]
    async fn revoke_token(&self, context: &Context<'_>, id: String) -> Result<bool> {
        check_admin(reads(context), "revokeToken")?;
        Ok(reads(context).gateway.tokens.revoke(&id, &reads(context).identity).await?)
    }

    /// Forgets all that an import supplied, and nothing that came another way.
    #[graphql(complexity = "SEARCH")]
    async fn withdraw_import(&self, context: &Context<'_>, id: String) -> Result<Withdrawal> {
        check_admin(reads(context), "withdrawImport")?;
        let gateway = &reads(context).gateway;
        if gateway.store.get(RecordTable::Imports, &id).await?.is_none() {
            return Err(format!("there is no import with the id {id:?}").into());
        }
        let jobs = gateway.withdraw(&Provenance::Import(id.clone()), None).await?;
        tracing::info!(id, jobs, by = reads(context).identity.subject, "withdrew an import");
        Ok(Withdrawal { jobs })
    }
}
