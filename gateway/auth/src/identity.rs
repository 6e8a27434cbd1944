//! An authenticated caller, and what the caller may see and do.

use gridscope_store::scope::Scope;
use serde::{Deserialize, Serialize};

use crate::credential::Credential;
use crate::error::Refusal;
use crate::grant::{Grant, Role};
use crate::grid;
use crate::names::{FOLDER_OWNER, LOCAL_ORIGIN, account_name};

const MAX_ACCOUNT_BYTES: usize = 256;

/// The names under which a person's jobs are submitted. They stay valid after the person's proxy or token has expired.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Person {
    /// The person's accounts, each as an origin and a user name.
    pub accounts: Vec<(String, String)>,
    #[serde(rename = "certificate")]
    certificate_subject: Option<String>,
    #[serde(rename = "token")]
    token_subject: Option<String>,
}

impl Person {
    pub fn with_account(origin: String, user: String) -> Person {
        Person { accounts: vec![(origin, user)], ..Person::default() }
    }

    /// Returns the person's own jobs.
    pub fn scope(&self) -> Scope {
        let mut scope = Scope::nothing();
        for (origin, user) in &self.accounts {
            scope = scope.or(Scope::account(origin, user));
        }
        if let Some(subject) = &self.certificate_subject {
            scope = scope.or(Scope::subjects(grid::name::spellings(subject)));
        }
        if let Some(subject) = &self.token_subject {
            scope = scope.or(Scope::token_subject(subject));
        }
        scope
    }
}

/// An authenticated caller.
#[derive(Clone, Debug)]
pub struct Identity {
    pub subject: String,
    /// The VOMS attributes of a proxy.
    pub fqans: Vec<String>,
    /// The groups of an issuer's token, or of a person in the directory.
    pub groups: Vec<String>,
    /// The caller's grants, each with a description of the rule that gave it.
    pub grants: Vec<(Grant, String)>,
    /// The jobs that were submitted under the subject of the caller's certificate or token.
    pub(crate) subject_jobs: Scope,
    /// The jobs of the caller's VOs, if `auth.visibility` shows them.
    pub(crate) vo_jobs: Scope,
    pub(crate) is_read_only: bool,
    /// Messages about the parts of the credential that are ignored, with the reasons.
    pub warnings: Vec<String>,
    pub credential: Option<Credential>,
    /// Whether the request came through a browser session. A session cannot begin another session.
    pub(crate) is_in_session: bool,
    /// The author name of a token that the gateway issued.
    pub(crate) token_author: Option<String>,
}

impl Identity {
    /// Returns the identity of whoever can open the data folder, and of the gateway's own background work.
    pub fn folder_owner() -> Identity {
        let owner = Identity::with_grant(FOLDER_OWNER.into(), Grant::admin(LOCAL_ORIGIN), "access to the data folder");
        Identity { credential: Some(Credential::DataFolder), ..owner }
    }

    /// Returns an identity with one grant. `rule` describes where the grant comes from.
    pub fn with_grant(subject: String, grant: Grant, rule: &str) -> Identity {
        Identity {
            subject,
            fqans: Vec::new(),
            groups: Vec::new(),
            is_read_only: grant.read_only,
            grants: vec![(grant, rule.into())],
            subject_jobs: Scope::nothing(),
            vo_jobs: Scope::nothing(),
            warnings: Vec::new(),
            credential: None,
            is_in_session: false,
            token_author: None,
        }
    }

    /// Returns the identity of an account on this caller's host. The account is a plain user at the caller's own
    /// origin, whatever else the caller may do.
    pub(crate) fn vouch_for(&self, user: &str) -> Result<Identity, Refusal> {
        let agent_grant = self.grants_of(Role::Agent).next();
        let (origin, rule) = match (agent_grant, &self.credential) {
            (_, Some(Credential::DataFolder)) if !self.is_in_session => {
                (LOCAL_ORIGIN, "your account on the gateway's host")
            }
            (Some(grant), _) if grant.signs_in_users && !self.is_read_only && !self.is_in_session => {
                (grant.origin.as_str(), "your account on an agent's host")
            }
            _ => {
                let message = "this credential may not sign users in: the gateway's admin allows that for an agent with \
                               `gridscope invite --sign-in`";
                return Err(Refusal::new("no-sign-in", message));
            }
        };
        if !(1..=MAX_ACCOUNT_BYTES).contains(&user.len()) || user.contains(char::is_control) {
            return Err(Refusal::new("no-sign-in", "that is not an account's name"));
        }
        Ok(Identity::with_grant(account_name(origin, user), Grant::for_user(origin, Some(user.into())), rule))
    }

    /// Describes whose jobs the caller sees, such as `alice at LPC and the role lead`.
    pub fn describe(&self) -> String {
        let mut parts = Vec::from_iter(self.accounts().map(|(origin, user)| account_name(origin, user)));
        if self.subject_jobs != Scope::nothing() {
            parts.insert(0, self.subject.clone());
        }
        let roles = self.all_grants().filter(|grant| grant.role != Role::User);
        parts.extend(roles.map(|grant| format!("the role {}", grant.role)));
        parts.dedup();
        if parts.is_empty() { self.subject.clone() } else { parts.join(" and ") }
    }

    /// Returns the origin and the name of each project that the caller leads.
    pub fn led_projects(&self) -> Vec<(String, String)> {
        let grants = self.grants_of(Role::Lead).filter(|_| self.may_read());
        grants.flat_map(|grant| grant.projects.iter().map(|project| (grant.origin.clone(), project.clone()))).collect()
    }

    /// Returns the credential for a new session, or `None` if the caller may not begin a session.
    pub fn credential_for_session(&self) -> Option<Credential> {
        if self.is_in_session { None } else { self.credential.clone() }
    }

    /// Returns a read-only identity that sees what an account's owner sees, apart from the owner's private notes.
    /// Returns `None` unless the caller has the role `support` or `admin`.
    pub fn view_as(&self, origin: &str, user: &str) -> Option<Identity> {
        if !self.may_see_everything() {
            return None;
        }
        let grant = Grant { read_only: true, ..Grant::for_user(origin, Some(user.into())) };
        let subject = format!("{user} as seen by {}", self.subject);
        Some(Identity::with_grant(subject, grant, "support's view of an account"))
    }

    /// Returns the name that owns the caller's tags, notes, share links and subscription.
    pub fn author(&self) -> String {
        self.token_author.as_ref().unwrap_or(&self.subject).clone()
    }

    fn all_grants(&self) -> impl Iterator<Item = &Grant> {
        self.grants.iter().map(|(grant, _)| grant)
    }

    fn grants_of(&self, role: Role) -> impl Iterator<Item = &Grant> {
        self.all_grants().filter(move |grant| grant.role == role)
    }

    fn has_role(&self, role: Role) -> bool {
        self.grants_of(role).next().is_some()
    }

    /// Returns the sites for which the caller has the role `site-admin`.
    fn administered_sites(&self) -> impl Iterator<Item = &String> {
        self.grants_of(Role::SiteAdmin).flat_map(|grant| &grant.sites)
    }

    /// Returns the origin and the user name of each of the caller's accounts.
    fn accounts(&self) -> impl Iterator<Item = (&String, &String)> {
        self.all_grants().filter_map(|grant| Some((&grant.origin, grant.user.as_ref()?)))
    }

    /// Whether the caller may read anything. An agent's credential may not, whatever its other roles, because it lies
    /// unattended on a host.
    pub fn may_read(&self) -> bool {
        !self.has_role(Role::Agent)
    }

    pub fn may_write(&self) -> bool {
        self.may_read() && !self.is_read_only
    }

    pub fn may_administer(&self) -> bool {
        self.has_role(Role::Admin) && self.may_write()
    }

    pub fn may_see_everything(&self) -> bool {
        (self.has_role(Role::Support) || self.has_role(Role::Admin)) && self.may_read()
    }

    /// Returns the warnings about the credential, and a warning if some of its grants are ignored.
    pub fn all_warnings(&self) -> Vec<String> {
        let mut warnings = self.warnings.clone();
        if self.has_role(Role::Agent) && self.grants.len() > 1 {
            warnings.push("this is an agent's credential, which cannot read data even if it has other roles".into());
        }
        warnings
    }

    /// Checks that the caller may upload records. Returns the grant that allows the upload, and the records' origin.
    /// A relay gives `requested_origin` when it uploads for another origin than its own.
    pub fn authorize_upload<'a>(&'a self, requested_origin: Option<&'a str>) -> Result<(&'a Grant, &'a str), String> {
        let Some(first_grant) = self.grants_of(Role::Agent).next() else {
            return Err(self.not_an_agent_message());
        };
        if self.is_read_only {
            return Err("a limited proxy, or a token that is meant for any service, cannot report".into());
        }
        let own_origin = first_grant.origin.as_str();
        let origin = requested_origin.unwrap_or(own_origin);
        for grant in self.grants_of(Role::Agent) {
            if grant.origin == origin || grant.relays_for.iter().any(|relayed| relayed == origin) {
                return Ok((grant, origin));
            }
        }
        Err(format!("{own_origin} may not relay for {origin:?}: have the gateway's admin invite it with --relay-for"))
    }

    fn not_an_agent_message(&self) -> String {
        let is_certificate = self.subject.starts_with('/');
        let option = if is_certificate { format!(" --subject \"{}\"", self.subject) } else { String::new() };
        let hints: String = self.warnings.iter().map(|warning| format!(" ({warning})")).collect();
        format!(
            "this credential is not an agent's{hints}: have the gateway's admin run `gridscope invite ORIGIN{option}`"
        )
    }

    /// Whether the caller may see the state of an origin's agents, whose credential names `sites`. That is true for
    /// support, for admins, and for a site admin of the origin or of one of the sites.
    pub fn may_see_origin(&self, origin: &str, sites: &[String]) -> bool {
        let is_site_admin = self.administered_sites().any(|site| site == origin || sites.contains(site));
        self.may_see_everything() || (is_site_admin && self.may_read())
    }

    /// Whether the caller may post notices and change settings for a site. `None` stands for all sites.
    pub fn may_edit_site(&self, site: Option<&str>) -> bool {
        let is_site_admin = self.administered_sites().any(|administered| Some(administered.as_str()) == site);
        self.may_administer() || (is_site_admin && self.may_write())
    }

    pub fn may_edit_any_site(&self) -> bool {
        self.may_administer() || (self.has_role(Role::SiteAdmin) && self.may_write())
    }

    /// Whether the caller may see everyone's usage at a site.
    pub fn may_see_totals_of(&self, site: &str) -> bool {
        self.totals_scope() == Scope::everything() || self.may_see_origin(site, &[])
    }

    /// Returns the jobs that the caller may see.
    pub fn scope(&self) -> Scope {
        if self.may_see_everything() {
            return Scope::everything();
        }
        if !self.may_read() {
            return Scope::nothing();
        }
        let mut scope = self.subject_jobs.clone().or(self.vo_jobs.clone());
        for grant in self.all_grants() {
            scope = scope.or(grant.scope());
        }
        scope
    }

    /// Returns the jobs that the caller may see for another reason than the site where they ran.
    pub fn scope_without_sites(&self) -> Scope {
        if !self.may_read() {
            return Scope::nothing();
        }
        let mut without_sites = self.clone();
        without_sites.grants.retain(|(grant, _)| grant.role != Role::SiteAdmin);
        without_sites.scope().or(self.own_scope())
    }

    /// Returns the caller's own jobs.
    pub fn own_scope(&self) -> Scope {
        let mut scope = self.subject_jobs.clone();
        for (origin, user) in self.accounts() {
            scope = scope.or(Scope::account(origin, user));
        }
        scope
    }

    /// Returns the jobs that count in the caller's totals by site, group and person.
    pub fn totals_scope(&self) -> Scope {
        if self.has_role(Role::Manager) && self.may_read() { Scope::everything() } else { self.scope() }
    }

    /// Returns the names under which the caller's jobs are submitted.
    pub fn person(&self) -> Person {
        let accounts = self.accounts().map(|(origin, user)| (origin.clone(), user.clone())).collect();
        let mut person = Person { accounts, ..Person::default() };
        match self.credential {
            Some(Credential::Certificate(_)) => person.certificate_subject = Some(self.subject.clone()),
            Some(Credential::IssuerToken(_)) => person.token_subject = Some(self.subject.clone()),
            _ => {}
        }
        person
    }
}
