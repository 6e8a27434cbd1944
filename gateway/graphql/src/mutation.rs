//! The root type of mutations.

use async_graphql::{Context, Object, Result};
use gridscope_auth::{Grant, LOCAL_ORIGIN};
use gridscope_service::access::InvitationRequest;
use gridscope_service::annotations::{remarks, share_links};
use gridscope_service::maintenance::withdrawals;
use gridscope_service::sites::{notices, settings};
use gridscope_service::{access, agents, incidents};

use crate::access::{Invitation, NewToken, Role, Withdrawal};
use crate::annotations::{NewRemark, NewShareLink, Remark};
use crate::board::{Link, Pledge};
use crate::context::{gateway, request};
use crate::incidents::Incident;
use crate::limits::{REPORT, SEARCH};
use crate::notices::{NewNotice, Notice};
use crate::notifications::{NewSubscription, Subscription};
use crate::report_types::Threshold;
use crate::scalars::{Time, convert};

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
        let grant = Grant { role: role.into(), origin, user, sites, projects, relays_for: Vec::new(), read_only };
        Ok(access::create_token(gateway(context), request(context), grant, expires.map(Time::seconds)).await?.into())
    }

    /// Makes a token with the rights and the holder of the one with this id, which may have expired, and is not revoked.
    /// By default it lasts as long as that one did.
    #[graphql(complexity = "SEARCH")]
    async fn renew_token(&self, context: &Context<'_>, id: String, expires: Option<Time>) -> Result<NewToken> {
        Ok(access::renew_token(gateway(context), request(context), &id, expires.map(Time::seconds)).await?.into())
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
        let agent = InvitationRequest { origin, subject, sites, relays_for, expires: expires.map(Time::seconds) };
        Ok(access::invite_agent(gateway(context), request(context), agent).await?.into())
    }

    /// Takes an agent off the list, and leaves its jobs and its credential. False if there is none with this id.
    #[graphql(complexity = "SEARCH")]
    async fn forget_agent(&self, context: &Context<'_>, id: String) -> Result<bool> {
        Ok(agents::forget(request(context), &id).await?)
    }

    /// Lets an agent send under privacy settings that keep back less than before. `agent` is its id, or an origin for
    /// all of its agents that are waiting. Returns how many were waiting.
    #[graphql(complexity = "SEARCH")]
    async fn confirm_privacy(&self, context: &Context<'_>, agent: String) -> Result<u64> {
        Ok(agents::confirm_privacy(request(context), &agent).await?)
    }

    /// Forgets every job that the agents of an origin have reported. They then send what their schedulers still have.
    #[graphql(complexity = "SEARCH")]
    async fn withdraw_origin(&self, context: &Context<'_>, origin: String) -> Result<Withdrawal> {
        Ok(Withdrawal { jobs: withdrawals::withdraw_origin(gateway(context), request(context), &origin).await? })
    }

    /// For anyone but an agent: an address that signs a browser in as the caller, once, within ten minutes.
    #[graphql(complexity = "SEARCH")]
    async fn create_login_link(&self, context: &Context<'_>) -> Result<String> {
        Ok(access::create_login_link(gateway(context), request(context)).await?)
    }

    /// Also for a site's admins: posts a downtime or an announcement. With no `site` it is for all, and for admins.
    #[graphql(complexity = "SEARCH")]
    async fn post_notice(&self, context: &Context<'_>, notice: NewNotice) -> Result<Notice> {
        Ok(notices::post(request(context), notice.into()).await?.into())
    }

    /// For whoever may post it. False if there is none with this id.
    #[graphql(complexity = "SEARCH")]
    async fn remove_notice(&self, context: &Context<'_>, id: String) -> Result<bool> {
        Ok(notices::remove(request(context), &id).await?)
    }

    /// Also for the admins of its site or origin: adds a note that every reader sees.
    #[graphql(complexity = "SEARCH")]
    async fn annotate_incident(&self, context: &Context<'_>, id: String, text: String) -> Result<Incident> {
        Ok(Incident::new(request(context), incidents::annotate(request(context), &id, &text).await?))
    }

    /// Also for the admins of its site or origin.
    #[graphql(complexity = "SEARCH")]
    async fn silence_incident(
        &self,
        context: &Context<'_>,
        id: String,
        #[graphql(default = true)] silenced: bool,
    ) -> Result<Incident> {
        Ok(Incident::new(request(context), incidents::silence(request(context), &id, silenced).await?))
    }

    /// For anyone: asks for mail about their own jobs. A new address is sent a code for `confirmSubscription`.
    #[graphql(complexity = "REPORT")]
    async fn subscribe(&self, context: &Context<'_>, subscription: NewSubscription) -> Result<Subscription> {
        Ok(gateway(context).subscriptions(request(context)).subscribe(subscription.into()).await?.into())
    }

    /// For whoever subscribed.
    #[graphql(complexity = "REPORT")]
    async fn confirm_subscription(&self, context: &Context<'_>, code: String) -> Result<Subscription> {
        Ok(gateway(context).subscriptions(request(context)).confirm(&code).await?.into())
    }

    /// Ends the caller's subscription, or for admins the one with this id. False if there is none.
    #[graphql(complexity = "SEARCH")]
    async fn unsubscribe(&self, context: &Context<'_>, id: Option<String>) -> Result<bool> {
        Ok(gateway(context).subscriptions(request(context)).unsubscribe(id).await?)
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
        let update = settings::SiteUpdate {
            links: links.map(convert),
            pledges: pledges.map(convert),
            thresholds: thresholds.map(convert),
        };
        settings::update(request(context), &site, update).await?;
        Ok(true)
    }

    /// For whoever may see the job with this id: puts a tag or a note on it.
    #[graphql(complexity = "SEARCH")]
    async fn add_remark(&self, context: &Context<'_>, job: String, remark: NewRemark) -> Result<Remark> {
        Ok(Remark::new(request(context), remarks::add(request(context), &job, remark.into()).await?))
    }

    /// For its author, and for admins if it is shared. False if the job has no such remark.
    #[graphql(complexity = "SEARCH")]
    async fn remove_remark(&self, context: &Context<'_>, job: String, id: String) -> Result<bool> {
        Ok(remarks::remove(request(context), &job, &id).await?)
    }

    /// For whoever may see the job with this id: a link that shows its report to anyone, by default for 7 days and at most 90.
    #[graphql(complexity = "SEARCH")]
    async fn share_job(&self, context: &Context<'_>, job: String, expires: Option<Time>) -> Result<NewShareLink> {
        Ok(share_links::create(request(context), &gateway(context).tokens, &job, expires.map(Time::seconds))
            .await?
            .into())
    }

    /// For its maker, the job's owner, and admins. False if there is no such link.
    #[graphql(complexity = "SEARCH")]
    async fn revoke_share_link(&self, context: &Context<'_>, id: String) -> Result<bool> {
        Ok(share_links::revoke(request(context), &id).await?)
    }

    /// Ends a token or an invitation at once. False if there is none with this id.
    #[graphql(complexity = "SEARCH")]
    async fn revoke_token(&self, context: &Context<'_>, id: String) -> Result<bool> {
        Ok(access::revoke_token(gateway(context), request(context), &id).await?)
    }

    /// Forgets all that an import supplied, and nothing that came another way.
    #[graphql(complexity = "SEARCH")]
    async fn withdraw_import(&self, context: &Context<'_>, id: String) -> Result<Withdrawal> {
        Ok(Withdrawal { jobs: withdrawals::withdraw_import(gateway(context), request(context), &id).await? })
    }
}
