//! The `[auth]` settings, which give roles to the holders of certificates and of issuers' tokens.

use std::path::PathBuf;

use gridscope_store::scope::Scope;
use serde::Deserialize;

use crate::grid::{GridIdentity, name};
use crate::jwt::{Issuer, TokenIdentity, vo_of};
use crate::{Grant, Identity, LOCAL_ORIGIN, Role};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// With `"vo"`, a VO's members see all its jobs, as do all holders of its issuer's tokens.
    visibility: Visibility,
    /// The origins whose accounts the grid-mapfile names.
    account_origins: Vec<String>,
    /// Whether to accept the certificates of a CA that has no CRL.
    pub(crate) allow_missing_crl: bool,
    /// Subjects whose certificates count although they are marked for servers only.
    pub(crate) server_only_subjects: Vec<String>,
    /// Whose WLCG tokens and SciTokens count.
    pub issuers: Vec<Issuer>,
    /// More names for this gateway in a token's `aud`, beside its address.
    pub audiences: Vec<String>,
    /// The provider for signing in through OpenID Connect.
    pub login: Option<Login>,
    /// How long a browser's session lasts, up to 720.
    pub session_hours: f64,
    /// Each gives a role to whoever has all that it names of `subject`, `fqan`, `issuer` and `group`.
    roles: Vec<Rule>,
}

/// `auth.login`: signing in through OpenID Connect.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    /// The `url` of one of `auth.issuers`, exactly.
    pub issuer: String,
    /// The client's name at the provider.
    pub client_id: String,
    /// Holds the client's secret. A public client has none.
    pub client_secret_file: Option<PathBuf>,
    /// What to ask for beside `openid`.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// What the button calls the provider. By default the issuer's host.
    pub name: Option<String>,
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
            session_hours: 12.0,
            roles: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Visibility {
    Own,
    /// Members of a VO see all its jobs.
    Vo,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    /// A certificate's subject in slash form, or with `issuer` a token's.
    subject: Option<String>,
    /// A VOMS attribute of a proxy, such as `/cms/Role=production`.
    fqan: Option<String>,
    /// A token's issuer.
    issuer: Option<String>,
    /// One of a token's groups, such as `/cms/ops`.
    group: Option<String>,
    /// The role that the holder gets.
    role: Role,
    /// Where `user` and `projects` are meant, or what an agent reports as. By default `local`.
    origin: Option<String>,
    /// The account whose jobs are the holder's own.
    user: Option<String>,
    /// A site admin's sites.
    #[serde(default)]
    sites: Vec<String>,
    /// A lead's projects or accounting groups.
    #[serde(default)]
    projects: Vec<String>,
    /// The other origins whose records an agent may pass on.
    #[serde(default)]
    relays_for: Vec<String>,
}

/// Applies to whoever has all that it names.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenRule")]
struct Rule {
    holder: Holder,
    grant: Grant,
}

/// A token's subject can look like a certificate's, so a rule is for one kind alone.
#[derive(Clone, Debug)]
enum Holder {
    Certificate { subject: Option<String>, fqan: Option<String> },
    Token { issuer: Option<String>, subject: Option<String>, group: Option<String> },
}

impl TryFrom<WrittenRule> for Rule {
    type Error = String;

    fn try_from(written: WrittenRule) -> Result<Rule, String> {
        let WrittenRule { subject, fqan, issuer, group, role, origin, user, sites, projects, relays_for } = written;
        if fqan.iter().chain(&group).any(|name| !name.starts_with('/')) {
            return Err("an fqan or a group begins with a slash".into());
        }
        let holder = match (&issuer, &group, &subject, &fqan) {
            (None, None, None, None) => return Err("a rule needs a subject, an fqan, a group or an issuer".into()),
            (None, None, ..) if subject.as_ref().is_none_or(|subject| subject.starts_with('/')) => {
                Holder::Certificate {
                    subject: subject.as_deref().map(name::normalized),
                    fqan: fqan.as_deref().map(short_fqan),
                }
            }
            (None, _, Some(_), _) => {
                return Err("a certificate's subject begins with a slash, and a token's needs its issuer".into());
            }
            (.., Some(_)) => {
                return Err("an fqan is a proxy's, and a group or an issuer a token's: write two rules".into());
            }
            _ => Holder::Token { issuer, subject, group },
        };
        let grant = Grant {
            read_only: false,
            role,
            origin: origin.unwrap_or_else(|| LOCAL_ORIGIN.into()),
            user,
            sites,
            projects,
            relays_for,
        };
        grant.check()?;
        Ok(Rule { holder, grant })
    }
}

/// `NULL` means none.
fn short_fqan(fqan: &str) -> String {
    fqan.trim_end_matches("/Capability=NULL").trim_end_matches("/Role=NULL").into()
}

fn is_among(wanted: &Option<String>, had: &[String]) -> bool {
    wanted.as_ref().is_none_or(|wanted| had.contains(wanted))
}

fn user(origin: &str, user: Option<String>) -> Grant {
    Grant { role: Role::User, user, ..Grant::admin(origin) }
}

impl Settings {
    /// Refuses a rule that no token could ever meet.
    pub fn check(&self) -> Result<(), String> {
        if !(self.session_hours > 0.0 && self.session_hours <= 720.0) {
            return Err("auth.session_hours is above 0, and at most 720".into());
        }
        if self.login.as_ref().is_some_and(|login| self.issuers.iter().all(|issuer| issuer.url != login.issuer)) {
            return Err("auth.login: its issuer must be the very url of one of auth.issuers".into());
        }
        for (number, rule) in (1..).zip(&self.roles) {
            let Holder::Token { issuer, group, .. } = &rule.holder else { continue };
            let could_issue = |listed: &Issuer| {
                issuer.as_ref().is_none_or(|url| *url == listed.url)
                    && group.as_deref().is_none_or(|group| vo_of(group) == listed.vo.as_deref())
            };
            if !self.issuers.iter().any(could_issue) {
                return Err(format!(
                    "rule {number} of auth.roles: auth.issuers has none with that very url and that group's vo"
                ));
            }
        }
        Ok(())
    }

    fn granted(&self, applies: impl Fn(&Holder) -> bool) -> impl Iterator<Item = (Grant, String)> {
        (1..).zip(&self.roles).filter(move |(_, rule)| applies(&rule.holder)).map(|(number, rule)| {
            let names = match &rule.holder {
                Holder::Certificate { subject, fqan } => vec![subject, fqan],
                Holder::Token { issuer, subject, group } => vec![subject, group, issuer],
            };
            let names: Vec<&str> = names.into_iter().flatten().map(String::as_str).collect();
            (rule.grant.clone(), format!("rule {number} of auth.roles, for {}", names.join(" with ")))
        })
    }

    fn show_vos(&self, identity: &mut Identity, vos: Vec<&str>) {
        if self.visibility == Visibility::Vo && !vos.is_empty() {
            identity.shared = Scope::vos(vos.into_iter());
            identity
                .grants
                .push((user(LOCAL_ORIGIN, None), "auth.visibility shows a VO's members all its jobs".into()));
        }
    }

    pub fn identify(&self, grid: &GridIdentity) -> Identity {
        let rule = "any trusted certificate sees the jobs submitted with it";
        let mut identity = Identity::with_grant(grid.subject.clone(), user(LOCAL_ORIGIN, None), rule);
        for origin in &self.account_origins {
            let of_account = |account: &String| (user(origin, Some(account.clone())), "the grid-mapfile".into());
            identity.grants.extend(grid.accounts.iter().map(of_account));
        }
        let fqans: Vec<String> = grid.fqans.iter().map(|fqan| short_fqan(fqan)).collect();
        identity.grants.extend(self.granted(|holder| {
            matches!(holder, Holder::Certificate { subject, fqan }
                if subject.as_ref().is_none_or(|subject| subject.eq_ignore_ascii_case(&grid.subject)) && is_among(fqan, &fqans))
        }));
        identity.own = Scope::subjects(name::spellings(&grid.subject));
        self.show_vos(&mut identity, fqans.iter().filter_map(|fqan| vo_of(fqan)).collect());
        let refused = grid.refused_attributes.iter().map(|refusal| format!("{} ({})", refusal.message, refusal.code));
        let limited = grid.is_limited.then(|| "the proxy is limited, so it can only read".into());
        Identity {
            fqans: grid.fqans.clone(),
            is_read_only: grid.is_limited,
            warnings: refused.chain(limited).collect(),
            ..identity
        }
    }

    /// `None` if the settings no longer list its issuer.
    pub fn identify_token(&self, token: &TokenIdentity) -> Option<Identity> {
        let vo = self.issuers.iter().find(|issuer| issuer.url == token.issuer)?.vo.as_deref();
        let (groups, ignored): (Vec<String>, _) =
            token.groups.iter().cloned().partition(|group| vo.is_some() && vo_of(group) == vo);
        let name = format!("{},{}", token.issuer, token.subject);
        let rule = "any trusted token sees the jobs submitted under its issuer and subject";
        let mut identity = Identity::with_grant(name.clone(), user(LOCAL_ORIGIN, None), rule);
        identity.grants.extend(self.granted(|holder| {
            matches!(holder, Holder::Token { issuer, subject, group }
                if is_among(issuer, std::slice::from_ref(&token.issuer))
                    && is_among(subject, std::slice::from_ref(&token.subject))
                    && is_among(group, &groups))
        }));
        identity.own = Scope::token_subject(&name);
        self.show_vos(&mut identity, vo.into_iter().collect());
        let ignored =
            ignored.iter().map(|group| format!("the group {group} is not of this issuer's vo in auth.issuers"));
        let for_any =
            token.is_for_any_service.then(|| "the token is meant for any service, so it can only read".into());
        let warnings = ignored.chain(for_any).collect();
        Some(Identity { groups, is_read_only: token.is_for_any_service, warnings, ..identity })
    }
}
