//! Roles, and the grants that give a role to the holder of a credential.

use gridscope_store::scope::Scope;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::names::check_origin;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    User,
    Lead,
    SiteAdmin,
    Manager,
    Support,
    Admin,
    Agent,
}

/// A role, with the account, sites and projects that it applies to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub role: Role,
    /// The origin that `user` and `projects` belong to. For an agent, the origin that it reports as.
    pub origin: String,
    pub user: Option<String>,
    pub sites: Vec<String>,
    pub projects: Vec<String>,
    /// The other origins whose records an agent may relay.
    pub relays_for: Vec<String>,
    /// Whether the holder may change nothing, whatever the role.
    pub read_only: bool,
    /// Whether an agent may sign the accounts of its host in, each as a plain user at the agent's own origin.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub signs_in_users: bool,
}

impl Grant {
    pub fn admin(origin: &str) -> Grant {
        Grant {
            role: Role::Admin,
            origin: origin.into(),
            user: None,
            sites: Vec::new(),
            projects: Vec::new(),
            relays_for: Vec::new(),
            read_only: false,
            signs_in_users: false,
        }
    }

    /// Returns a grant of the role `user`. Without an account, the grant itself shows no jobs.
    pub(crate) fn for_user(origin: &str, account: Option<String>) -> Grant {
        Grant { role: Role::User, user: account, ..Grant::admin(origin) }
    }

    /// Refuses a grant that would show nothing, or that names a restriction which its role would ignore.
    pub fn check(&self) -> Result<(), String> {
        for origin in &self.relays_for {
            check_origin(origin)?;
        }
        check_origin(&self.origin)?;
        let problem = match self.role {
            role if role != Role::Agent && !self.relays_for.is_empty() => "only an agent relays for others",
            role if role != Role::Agent && self.signs_in_users => "only an agent signs users in",
            Role::Agent if self.read_only => "an agent cannot be read-only",
            Role::User if self.user.is_none() => "the role user needs a user: the account whose jobs it sees",
            Role::Lead if self.projects.is_empty() => "the role lead needs a project or accounting group",
            Role::SiteAdmin if self.sites.is_empty() => "the role site-admin needs a site",
            role if role != Role::Lead && !self.projects.is_empty() => "only the role lead takes a project",
            Role::SiteAdmin | Role::Agent => return Ok(()),
            _ if !self.sites.is_empty() => "only the roles site-admin and agent take a site",
            _ => return Ok(()),
        };
        Err(problem.into())
    }

    /// Returns the jobs that the holder may see.
    pub(crate) fn scope(&self) -> Scope {
        let own_jobs = match &self.user {
            Some(user) => Scope::account(&self.origin, user),
            None => Scope::nothing(),
        };
        match self.role {
            Role::User | Role::Manager => own_jobs,
            Role::Lead => own_jobs.or(Scope::projects(&self.origin, &self.projects)),
            Role::SiteAdmin => own_jobs.or(Scope::sites(&self.sites)),
            Role::Support | Role::Admin => Scope::everything(),
            Role::Agent => Scope::nothing(),
        }
    }
}
