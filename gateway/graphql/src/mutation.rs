//! The root type of mutations.

use async_graphql::{Context, Object, Result};
use gridscope_auth::{Grant, LOCAL_ORIGIN};
use gridscope_service::access::{InvitationRequest, TokenRequest};
use gridscope_service::annotations::{remarks, share_links};
use gridscope_service::maintenance::withdrawals;
use gridscope_service::sites::{notices, settings};
use gridscope_service::{access, agents, budgets, incidents};

use crate::access::{Invitation, NewToken, Role, Withdrawal};
use crate::annotations::{NewRemark, NewShareLink, Remark};
use crate::board::{EmissionFactor, Link, Pledge, SiteRevisions};
use crate::budgets::{Budget, NewBudget};
use crate::context::{gateway, request};
use crate::incidents::Incident;
use crate::limits::{REPORT_COST, SEARCH_COST};
use crate::notices::{NewNotice, Notice};
use crate::notifications::{NewSubscription, Subscription};
use crate::report_types::Threshold;
use crate::scalars::{Time, convert};

pub struct Mutation;

/// The changes that a caller can make. Each mutation says who may call it.
#[Object]
impl Mutation {
    /// Issues a token. For admins.
    #[graphql(complexity = "SEARCH_COST")]
    #[allow(clippy::too_many_arguments, reason = "they are the field's arguments")]
    async fn create_token(
        &self,
        context: &Context<'_>,
        role: Role,
        #[graphql(
            desc = "The origin at which `user` and `projects` are valid. By default the one origin at which they have \
                          jobs, or else the gateway's only origin, or else `local`."
        )]
        origin: Option<String>,
        #[graphql(desc = "The account whose jobs count as the holder's own.")] user: Option<String>,
        #[graphql(default, desc = "The sites of a site admin or an agent.")] sites: Vec<String>,
        #[graphql(default, desc = "The projects and accounting groups of a lead.")] projects: Vec<String>,
        #[graphql(desc = "When the token expires. By default never.")] expires: Option<Time>,
        #[graphql(default, desc = "Whether the token can change nothing, whatever its role.")] read_only: bool,
        #[graphql(default, desc = "Whether to accept an origin or a site that the gateway has not heard of.")]
        allow_unknown: bool,
    ) -> Result<NewToken> {
        let grant = Grant { role: role.into(), user, sites, projects, read_only, ..Grant::admin(LOCAL_ORIGIN) };
        let token = TokenRequest { grant, origin, expires: expires.map(Time::seconds), allows_unknown: allow_unknown };
        Ok(access::create_token(gateway(context), request(context), token).await?.into())
    }

    /// Issues a new token with the rights and the holder of an existing token. The existing token may have expired, and
    /// this call does not revoke it. For admins.
    #[graphql(complexity = "SEARCH_COST")]
    async fn renew_token(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The id of the existing token.")] id: String,
        #[graphql(desc = "When the new token expires. By default it lasts as long as the existing token did.")]
        expires: Option<Time>,
    ) -> Result<NewToken> {
        Ok(access::renew_token(gateway(context), request(context), &id, expires.map(Time::seconds)).await?.into())
    }

    /// Allows an agent to report under an origin, with a new token or with its certificate. For admins.
    #[graphql(complexity = "SEARCH_COST")]
    #[allow(clippy::too_many_arguments, reason = "they are the field's arguments")]
    async fn invite_agent(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The origin under which the agent reports.")] origin: String,
        #[graphql(desc = "The subject of the agent's certificate, in slash form. By default the agent gets a token.")]
        subject: Option<String>,
        #[graphql(default, desc = "The sites that the agent is trusted to report on.")] sites: Vec<String>,
        #[graphql(default, desc = "The other origins whose records the agent may relay.")] relays_for: Vec<String>,
        #[graphql(desc = "When the invitation expires. By default never.")] expires: Option<Time>,
        #[graphql(
            default,
            desc = "Whether the agent may sign the accounts of its host in, each as a plain user at its origin."
        )]
        signs_in_users: bool,
    ) -> Result<Invitation> {
        let agent = InvitationRequest {
            origin,
            subject,
            sites,
            relays_for,
            signs_in_users,
            expires: expires.map(Time::seconds),
        };
        Ok(access::invite_agent(gateway(context), request(context), agent).await?.into())
    }

    /// Removes the agent with this id from `agents`. The agent's jobs and its credential stay. Returns false if there
    /// is no such agent. For admins.
    #[graphql(complexity = "SEARCH_COST")]
    async fn forget_agent(&self, context: &Context<'_>, id: String) -> Result<bool> {
        Ok(agents::forget(request(context), &id).await?)
    }

    /// Allows agents to send records under privacy settings that withhold less than before. Returns the number of
    /// agents that were waiting for this confirmation. For admins.
    #[graphql(complexity = "SEARCH_COST")]
    async fn confirm_privacy(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "An agent's id, or an origin for all of that origin's waiting agents.")] agent: String,
    ) -> Result<u64> {
        Ok(agents::confirm_privacy(request(context), &agent).await?)
    }

    /// Deletes everything that an origin's agents have reported about jobs. The agents then resend what their
    /// schedulers still have. For admins.
    #[graphql(complexity = "SEARCH_COST")]
    async fn withdraw_origin(&self, context: &Context<'_>, origin: String) -> Result<Withdrawal> {
        Ok(Withdrawal { jobs: withdrawals::withdraw_origin(gateway(context), request(context), &origin).await? })
    }

    /// Returns a URL that signs one browser in as the caller. The URL works once, within ten minutes. For any caller
    /// except an agent.
    #[graphql(complexity = "SEARCH_COST")]
    async fn create_login_link(&self, context: &Context<'_>) -> Result<String> {
        Ok(access::create_login_link(gateway(context), request(context)).await?)
    }

    /// Posts a downtime or an announcement. For admins, and for the admins of the notice's site. Only admins may post a
    /// notice for all sites.
    #[graphql(complexity = "SEARCH_COST")]
    async fn post_notice(&self, context: &Context<'_>, notice: NewNotice) -> Result<Notice> {
        Ok(notices::post(request(context), notice.into()).await?.into())
    }

    /// Removes the notice with this id. Returns false if there is no such notice. For admins, and for the admins of the
    /// notice's site.
    #[graphql(complexity = "SEARCH_COST")]
    async fn remove_notice(&self, context: &Context<'_>, id: String) -> Result<bool> {
        Ok(notices::remove(request(context), &id).await?)
    }

    /// Adds a note that every reader sees to the incident with this id. For admins, and for the admins of the
    /// incident's site or origin.
    #[graphql(complexity = "SEARCH_COST")]
    async fn annotate_incident(
        &self,
        context: &Context<'_>,
        id: String,
        #[graphql(desc = "The note, as plain text of up to 1,000 characters.")] text: String,
    ) -> Result<Incident> {
        Ok(Incident::new(request(context), incidents::annotate(request(context), &id, &text).await?))
    }

    /// Removes a note from the incident with this id. For the callers who may add notes to the incident.
    #[graphql(complexity = "SEARCH_COST")]
    async fn remove_incident_note(
        &self,
        context: &Context<'_>,
        id: String,
        #[graphql(desc = "The note's `id`. If the incident has no such note, nothing changes.")] note: String,
    ) -> Result<Incident> {
        Ok(Incident::new(request(context), incidents::remove_note(request(context), &id, &note).await?))
    }

    /// Turns off the notifications of the incident with this id, or turns them on again. For admins, and for the admins
    /// of the incident's site or origin.
    #[graphql(complexity = "SEARCH_COST")]
    async fn silence_incident(
        &self,
        context: &Context<'_>,
        id: String,
        #[graphql(default = true, desc = "False turns the notifications on again.")] silenced: bool,
    ) -> Result<Incident> {
        Ok(Incident::new(request(context), incidents::silence(request(context), &id, silenced).await?))
    }

    /// Subscribes the caller to mail about their own jobs. A new address is sent a code, which must be passed to
    /// `confirmSubscription`. For any caller who may write.
    #[graphql(complexity = "REPORT_COST")]
    async fn subscribe(&self, context: &Context<'_>, subscription: NewSubscription) -> Result<Subscription> {
        Ok(gateway(context).subscriptions(request(context)).subscribe(subscription.into()).await?.into())
    }

    /// Confirms the address of the caller's subscription with the code that `subscribe` mailed. The code is valid for a
    /// day.
    #[graphql(complexity = "REPORT_COST")]
    async fn confirm_subscription(&self, context: &Context<'_>, code: String) -> Result<Subscription> {
        Ok(gateway(context).subscriptions(request(context)).confirm(&code).await?.into())
    }

    /// Ends a subscription. Returns false if there is no such subscription that the caller may end.
    #[graphql(complexity = "SEARCH_COST")]
    async fn unsubscribe(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "For admins: the id of the subscription to end. By default the caller's own.")] id: Option<
            String,
        >,
    ) -> Result<bool> {
        Ok(gateway(context).subscriptions(request(context)).unsubscribe(id).await?)
    }

    /// Replaces a site's links, pledges, thresholds or emission factors. A list that is not given stays as it is. Always returns true.
    /// For admins, and for the site's admins.
    #[graphql(complexity = "SEARCH_COST")]
    #[allow(clippy::too_many_arguments, reason = "they are the field's arguments")]
    async fn describe_site(
        &self,
        context: &Context<'_>,
        site: String,
        links: Option<Vec<Link>>,
        pledges: Option<Vec<Pledge>>,
        thresholds: Option<Vec<Threshold>>,
        emission_factors: Option<Vec<EmissionFactor>>,
        #[graphql(desc = "The site's `revisions` when the lists were read. If a given list has changed since, \
                          nothing is saved. By default the lists are replaced in any case.")]
        based_on: Option<SiteRevisions>,
    ) -> Result<bool> {
        let update = settings::SiteUpdate {
            links: links.map(convert),
            pledges: pledges.map(convert),
            thresholds: thresholds.map(convert),
            emission_factors: emission_factors.map(convert),
            based_on: based_on.map(Into::into),
        };
        settings::update(request(context), &site, update).await?;
        Ok(true)
    }

    /// Gives a project a budget. It replaces the project's budgets in the same unit whose periods overlap with its own.
    /// For admins, and for the admins of the site that has the origin's name.
    #[graphql(complexity = "SEARCH_COST")]
    async fn set_budget(&self, context: &Context<'_>, budget: NewBudget) -> Result<Budget> {
        Ok(budgets::set(request(context), budget.origin.clone(), budget.into()).await?.into())
    }

    /// Removes all budgets of a project. Returns false if it has none. For the callers who may set them.
    #[graphql(complexity = "SEARCH_COST")]
    async fn remove_budgets(
        &self,
        context: &Context<'_>,
        project: String,
        #[graphql(desc = "The project's origin. By default the origin at which the project has jobs.")] origin: Option<
            String,
        >,
    ) -> Result<bool> {
        Ok(budgets::remove(request(context), origin, &project).await?)
    }

    /// Adds a tag or a note to a job. For any caller who may write and may see the job.
    #[graphql(complexity = "SEARCH_COST")]
    async fn add_remark(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The job's `id`, not its scheduler id.")] job: String,
        remark: NewRemark,
    ) -> Result<Remark> {
        Ok(Remark::new(request(context), remarks::add(request(context), &job, remark.into()).await?))
    }

    /// Removes a tag or a note from a job. Returns false if the job has no such remark. For the remark's author, and
    /// for admins if the remark is shared.
    #[graphql(complexity = "SEARCH_COST")]
    async fn remove_remark(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The job's `id`, not its scheduler id.")] job: String,
        #[graphql(desc = "The remark's id.")] id: String,
    ) -> Result<bool> {
        Ok(remarks::remove(request(context), &job, &id).await?)
    }

    /// Creates a link that shows a job's report to anyone who has the link. For any caller who may write and may see
    /// the job.
    #[graphql(complexity = "SEARCH_COST")]
    async fn share_job(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The job's `id`, not its scheduler id.")] job: String,
        #[graphql(desc = "When the link expires: by default in 7 days, and at most in 90.")] expires: Option<Time>,
    ) -> Result<NewShareLink> {
        let expires = expires.map(Time::seconds);
        let link = share_links::create(request(context), &gateway(context).tokens, &job, expires).await?;
        Ok(link.into())
    }

    /// Revokes the share link with this id. Returns false if there is no such link that the caller may revoke. For the
    /// link's creator, the job's owner and admins.
    #[graphql(complexity = "SEARCH_COST")]
    async fn revoke_share_link(&self, context: &Context<'_>, id: String) -> Result<bool> {
        Ok(share_links::revoke(request(context), &id).await?)
    }

    /// Revokes the token or the invitation with this id, with immediate effect. Returns false if there is no such token
    /// or invitation. For admins.
    #[graphql(complexity = "SEARCH_COST")]
    async fn revoke_token(&self, context: &Context<'_>, id: String) -> Result<bool> {
        Ok(access::revoke_token(gateway(context), request(context), &id).await?)
    }

    /// Deletes everything that the import with this id supplied. Facts that came from agents or other imports stay. For
    /// admins.
    #[graphql(complexity = "SEARCH_COST")]
    async fn withdraw_import(&self, context: &Context<'_>, id: String) -> Result<Withdrawal> {
        Ok(Withdrawal { jobs: withdrawals::withdraw_import(gateway(context), request(context), &id).await? })
    }
}
