//! The `[auth]` settings, which give roles to grid identities.

use gridscope_schema::scope::Scope;
use serde::Deserialize;

use crate::grid::{GridIdentity, name};
use crate::{Grant, Identity, LOCAL_ORIGIN, Role};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    visibility: Visibility,
    /// The origins whose accounts the grid-mapfile names.
    account_origins: Vec<String>,
    pub(crate) allow_missing_crl: bool,
    /// Subjects whose certificates count although they are marked for servers only.
    pub(crate) server_only_subjects: Vec<String>,
    roles: Vec<Rule>,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            visibility: Visibility::Own,
            account_origins: vec![LOCAL_ORIGIN.into()],
            allow_missing_crl: false,
            server_only_subjects: Vec::new(),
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
    subject: Option<String>,
    fqan: Option<String>,
    role: Role,
    origin: Option<String>,
    user: Option<String>,
    #[serde(default)]
    sites: Vec<String>,
    #[serde(default)]
    projects: Vec<String>,
}

/// Applies to whoever has all that it names.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenRule")]
struct Rule {
    subject: Option<String>,
    fqan: Option<String>,
    grant: Grant,
}

impl TryFrom<WrittenRule> for Rule {
    type Error = &'static str;

    fn try_from(
        WrittenRule { subject, fqan, role, origin, user, sites, projects }: WrittenRule,
    ) -> Result<Rule, Self::Error> {
        let mut names = subject.iter().chain(&fqan).peekable();
        if names.peek().is_none() || names.any(|name| !name.starts_with('/')) {
            return Err("a rule needs a subject or an fqan, each beginning with a slash");
        }
        let grant = Grant { role, origin: origin.unwrap_or_else(|| LOCAL_ORIGIN.into()), user, sites, projects };
        grant.check()?;
        Ok(Rule { subject: subject.as_deref().map(name::normalized), fqan: fqan.as_deref().map(short_fqan), grant })
    }
}

/// `NULL` means none.
fn short_fqan(fqan: &str) -> String {
    fqan.trim_end_matches("/Capability=NULL").trim_end_matches("/Role=NULL").into()
}

impl Settings {
    pub fn identify(&self, grid: &GridIdentity) -> Identity {
        let user = |origin: &str, user| Grant { role: Role::User, user, ..Grant::admin(origin) };
        let mut grants =
            vec![(user(LOCAL_ORIGIN, None), "any trusted certificate sees the jobs submitted with it".to_owned())];
        for origin in &self.account_origins {
            grants.extend(
                grid.accounts.iter().map(|account| (user(origin, Some(account.clone())), "the grid-mapfile".into())),
            );
        }
        let fqans: Vec<String> = grid.fqans.iter().map(|fqan| short_fqan(fqan)).collect();
        let applies = |rule: &Rule| {
            rule.subject.as_ref().is_none_or(|subject| *subject == grid.subject)
                && rule.fqan.as_ref().is_none_or(|fqan| fqans.contains(fqan))
        };
        for (number, rule) in (1..).zip(&self.roles).filter(|(_, rule)| applies(rule)) {
            let names: Vec<&str> = rule.subject.iter().chain(&rule.fqan).map(String::as_str).collect();
            grants.push((rule.grant.clone(), format!("rule {number} of auth.roles, for {}", names.join(" with "))));
        }
        let mut own = Scope::subjects(name::spellings(&grid.subject));
        if self.visibility == Visibility::Vo && !fqans.is_empty() {
            own = own.or(Scope::vos(fqans.iter().filter_map(|fqan| fqan.split('/').nth(1))));
            grants.push((user(LOCAL_ORIGIN, None), "auth.visibility shows a VO's members all its jobs".into()));
        }
        let mut warnings: Vec<String> =
            grid.refused_attributes.iter().map(|refusal| format!("{} ({})", refusal.message, refusal.code)).collect();
        warnings.extend(grid.is_limited.then(|| "the proxy is limited, so it can only read".into()));
        Identity {
            subject: grid.subject.clone(),
            fqans: grid.fqans.clone(),
            grants,
            own,
            is_read_only: grid.is_limited,
            warnings,
        }
    }
}
