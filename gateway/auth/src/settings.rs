//! The `[auth]` table of the settings file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::grant::{Grant, Role};
use crate::grid::{CertificatePolicy, name};
use crate::jwt::IssuerSettings;
use crate::ldap::LdapSettings;
use crate::names::{LOCAL_ORIGIN, check_origin, vo_of};

const MAX_SESSION_HOURS: f64 = 720.0;

/// Which certificates and tokens are accepted, and which roles their holders get.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Which jobs a user sees. With `"vo"`, the members of a VO see all of its jobs, as do all holders of tokens from
    /// the VO's issuer.
    pub(crate) visibility: Visibility,
    /// The origins at which the account names in the grid-mapfile apply.
    pub(crate) account_origins: Vec<String>,
    /// Whether to accept the certificates of a CA that has no CRL.
    allow_missing_crl: bool,
    /// The subjects of certificates that are accepted from clients although they are marked for servers only.
    server_only_subjects: Vec<String>,
    /// The issuers whose WLCG tokens and SciTokens are accepted.
    pub(crate) issuers: Vec<IssuerSettings>,
    /// The names that are accepted for this gateway in a token's `aud` claim, in addition to the gateway's address.
    pub(crate) audiences: Vec<String>,
    /// The provider for signing in through OpenID Connect.
    pub(crate) login: Option<LoginSettings>,
    /// The directory for signing in with a name and a password.
    pub ldap: Option<LdapSettings>,
    /// The number of hours that a browser session lasts, at most 720.
    session_hours: f64,
    /// The rules that give roles. A rule applies to each caller who matches all that it sets of `subject`, `fqan`,
    /// `issuer` and `group`, or to the members of its `ldap_group`.
    #[schemars(with = "Vec<RoleRuleSettings>")]
    pub(crate) roles: Vec<RoleRule>,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            visibility: Visibility::Own,
            account_origins: vec![LOCAL_ORIGIN.into()],
            allow_missing_crl: false,
            server_only_subjects: Vec::new(),
            issuers: Vec::new(),
            audiences: Vec::new(),
            login: None,
            ldap: None,
            session_hours: 12.0,
            roles: Vec::new(),
        }
    }
}

impl Settings {
    /// Checks the session length and the login's issuer, and refuses a role rule that no token could ever match.
    pub fn check(&self) -> Result<(), String> {
        // Written this way round so that NaN is refused.
        let has_valid_session_hours = self.session_hours > 0.0 && self.session_hours <= MAX_SESSION_HOURS;
        if !has_valid_session_hours {
            return Err("auth.session_hours is above 0, and at most 720".into());
        }
        if let Some(login) = &self.login
            && !self.issuers.iter().any(|issuer| issuer.url == login.issuer)
        {
            return Err("auth.login: its issuer must equal the url of one of auth.issuers".into());
        }
        for origin in self.login.iter().flat_map(|login| login.accounts.keys()) {
            check_origin(origin).map_err(|problem| format!("auth.login.accounts: {problem}"))?;
        }
        if let Some(ldap) = &self.ldap {
            ldap.check().map_err(|problem| format!("auth.ldap: {problem}"))?;
        }
        for (number, rule) in (1..).zip(&self.roles) {
            let has_groups = self.ldap.as_ref().is_some_and(|ldap| ldap.group_base.is_some());
            if matches!(rule.matcher, Matcher::Directory { .. }) && !has_groups {
                return Err(format!("rule {number} of auth.roles: an ldap_group needs auth.ldap.group_base"));
            }
            let Matcher::Token { issuer, group, .. } = &rule.matcher else { continue };
            let could_issue = |listed: &IssuerSettings| {
                issuer.as_ref().is_none_or(|url| *url == listed.url)
                    && group.as_deref().is_none_or(|group| vo_of(group) == listed.vo.as_deref())
            };
            if !self.issuers.iter().any(could_issue) {
                return Err(format!(
                    "rule {number} of auth.roles: no entry of auth.issuers has exactly this url and this group's vo"
                ));
            }
        }
        Ok(())
    }

    /// Resolves the directory's relative paths against `folder`.
    pub fn resolve_paths(&mut self, folder: &Path) {
        let paths = self.ldap.iter_mut().flat_map(|ldap| [&mut ldap.ca_file, &mut ldap.bind_password_file]);
        for path in paths.flatten() {
            *path = folder.join(&*path);
        }
    }

    /// Returns the lifetime of a browser session.
    pub fn session_seconds(&self) -> i64 {
        (self.session_hours * 3600.0) as i64
    }
}

impl From<&Settings> for CertificatePolicy {
    fn from(settings: &Settings) -> CertificatePolicy {
        CertificatePolicy {
            allow_missing_crl: settings.allow_missing_crl,
            server_only_subjects: settings.server_only_subjects.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Visibility {
    /// Users see their own jobs.
    Own,
    /// The members of a VO see all of its jobs.
    Vo,
}

/// The `[auth.login]` table, for signing in through OpenID Connect.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct LoginSettings {
    /// The provider's URL. It must be exactly the `url` of one of `auth.issuers`.
    pub issuer: String,
    /// The gateway's client id at the provider.
    pub client_id: String,
    /// A file that holds the client's secret. A public client has no secret.
    pub client_secret_file: Option<PathBuf>,
    /// The scopes to request in addition to `openid`.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// The provider's name on the sign-in button. By default it is the issuer's host name.
    pub name: Option<String>,
    /// For each origin, the ID token's claim that holds the person's account there, such as
    /// `{ cluster = "preferred_username" }`. People must not be able to change that claim themselves.
    #[serde(default)]
    pub accounts: BTreeMap<String, String>,
}

/// One `[[auth.roles]]` table.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RoleRuleSettings {
    /// A certificate's subject in slash form. Together with `issuer`, a token's subject.
    subject: Option<String>,
    /// A VOMS attribute of a proxy, such as `/cms/Role=production`.
    fqan: Option<String>,
    /// A token's issuer.
    issuer: Option<String>,
    /// One of a token's groups, such as `/cms/ops`.
    group: Option<String>,
    /// The name (`cn`) of a group in `auth.ldap`.
    ldap_group: Option<String>,
    /// The role that a matching caller gets.
    role: Role,
    /// The origin that `user` and `projects` belong to, or that an agent reports as. By default `local`.
    origin: Option<String>,
    /// The account whose jobs count as the caller's own.
    user: Option<String>,
    /// The sites of a site admin.
    #[serde(default)]
    sites: Vec<String>,
    /// The projects or accounting groups of a lead.
    #[serde(default)]
    projects: Vec<String>,
    /// The other origins whose records an agent may relay.
    #[serde(default)]
    relays_for: Vec<String>,
    /// Whether an agent may sign the accounts of its host in.
    #[serde(default)]
    signs_in_users: bool,
}

/// A role rule that has been checked.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "RoleRuleSettings")]
pub(crate) struct RoleRule {
    pub matcher: Matcher,
    pub grant: Grant,
}

impl TryFrom<RoleRuleSettings> for RoleRule {
    type Error = String;

    fn try_from(rule: RoleRuleSettings) -> Result<RoleRule, String> {
        let matcher = Matcher::new(&rule)?;
        let grant = Grant {
            role: rule.role,
            origin: rule.origin.unwrap_or_else(|| LOCAL_ORIGIN.into()),
            user: rule.user,
            sites: rule.sites,
            projects: rule.projects,
            relays_for: rule.relays_for,
            read_only: false,
            signs_in_users: rule.signs_in_users,
        };
        grant.check()?;
        Ok(RoleRule { matcher, grant })
    }
}

/// The callers that a role rule applies to. A caller must match every field that is set.
///
/// A rule is either for certificates or for tokens, because a token's subject can look like a certificate's.
#[derive(Clone, Debug)]
pub(crate) enum Matcher {
    Certificate { subject: Option<String>, fqan: Option<String> },
    Token { issuer: Option<String>, subject: Option<String>, group: Option<String> },
    Directory { group: String },
}

impl Matcher {
    fn new(rule: &RoleRuleSettings) -> Result<Matcher, &'static str> {
        let RoleRuleSettings { subject, fqan, issuer, group, .. } = rule;
        if let Some(ldap_group) = &rule.ldap_group {
            if [subject, fqan, issuer, group].iter().any(|other| other.is_some()) || rule.role == Role::Agent {
                return Err("a rule with an ldap_group is for people, and has no subject, fqan, issuer or group");
            }
            return Ok(Matcher::Directory { group: ldap_group.clone() });
        }
        if fqan.iter().chain(group).any(|name| !name.starts_with('/')) {
            return Err("an fqan or a group begins with a slash");
        }
        let is_for_tokens = issuer.is_some() || group.is_some();
        if !is_for_tokens && subject.is_none() && fqan.is_none() {
            return Err("a rule needs a subject, an fqan, a group, an issuer or an ldap_group");
        }
        if !is_for_tokens && subject.as_ref().is_none_or(|subject| subject.starts_with('/')) {
            return Ok(Matcher::Certificate {
                subject: subject.as_deref().map(name::normalized),
                fqan: fqan.as_deref().map(short_fqan),
            });
        }
        if subject.is_some() && issuer.is_none() {
            return Err("a certificate's subject begins with a slash, and a token's needs its issuer");
        }
        if fqan.is_some() {
            return Err("fqan applies to proxies, while group and issuer apply to tokens: write two rules");
        }
        Ok(Matcher::Token { issuer: issuer.clone(), subject: subject.clone(), group: group.clone() })
    }
}

/// Removes `/Role=NULL` and `/Capability=NULL` from the end of an FQAN. They mean no role and no capability.
pub(crate) fn short_fqan(fqan: &str) -> String {
    fqan.trim_end_matches("/Capability=NULL").trim_end_matches("/Role=NULL").into()
}
