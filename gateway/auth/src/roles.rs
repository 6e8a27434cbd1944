//! Gives roles to the holders of verified certificates, issuers' tokens and passwords, as the `[auth]` settings say.

use gridscope_store::scope::Scope;

use crate::grant::Grant;
use crate::grid::{GridIdentity, name};
use crate::identity::Identity;
use crate::jwt::TokenIdentity;
use crate::ldap::DirectoryEntry;
use crate::names::{LOCAL_ORIGIN, account_name, vo_of};
use crate::settings::{Matcher, Settings, Visibility, short_fqan};

impl Settings {
    /// Returns the identity of a certificate's holder.
    pub(crate) fn identify_certificate(&self, certificate: &GridIdentity) -> Identity {
        let rule = "any trusted certificate sees the jobs submitted with it";
        let mut identity = Identity::with_grant(certificate.subject.clone(), Grant::for_user(LOCAL_ORIGIN, None), rule);
        identity.subject_jobs = Scope::subjects(name::spellings(&certificate.subject));
        identity.fqans = certificate.fqans.clone();

        for origin in &self.account_origins {
            for account in &certificate.accounts {
                identity.grants.push((Grant::for_user(origin, Some(account.clone())), "the grid-mapfile".into()));
            }
        }
        let fqans: Vec<String> = certificate.fqans.iter().map(|fqan| short_fqan(fqan)).collect();
        self.apply_role_rules(&mut identity, |matcher| matcher.matches_certificate(&certificate.subject, &fqans));
        let vos: Vec<&str> = fqans.iter().filter_map(|fqan| vo_of(fqan)).collect();
        self.apply_visibility(&mut identity, &vos);

        for refusal in &certificate.refused_attributes {
            identity.warnings.push(format!("{} ({})", refusal.message, refusal.code));
        }
        if certificate.is_limited {
            identity.is_read_only = true;
            identity.warnings.push("the proxy is limited, so it can only read".into());
        }
        identity
    }

    /// Returns the identity of a token's holder, or `None` if the settings no longer list the token's issuer.
    pub(crate) fn identify_token(&self, token: &TokenIdentity) -> Option<Identity> {
        let issuer = self.issuers.iter().find(|issuer| issuer.url == token.issuer)?;
        let vo = issuer.vo.as_deref();
        let subject = format!("{},{}", token.issuer, token.subject);
        let rule = "any trusted token sees the jobs submitted under its issuer and subject";
        let mut identity = Identity::with_grant(subject, Grant::for_user(LOCAL_ORIGIN, None), rule);
        identity.subject_jobs = Scope::token_subject(&identity.subject);

        let login = self.login.as_ref().filter(|login| login.issuer == token.issuer);
        for (origin, claim) in login.iter().flat_map(|login| &login.accounts) {
            let Some(accounts) = token.account_claims.get(claim) else { continue };
            identity.add_accounts(origin, accounts, &format!("the claim {claim}"));
        }

        let mut groups = Vec::new();
        for group in &token.groups {
            if vo.is_some() && vo_of(group) == vo {
                groups.push(group.clone());
            } else {
                identity.warnings.push(format!("the group {group} is not of this issuer's vo in auth.issuers"));
            }
        }
        self.apply_role_rules(&mut identity, |matcher| matcher.matches_token(token, &groups));
        self.apply_visibility(&mut identity, vo.as_slice());
        identity.groups = groups;

        if token.is_for_any_service {
            identity.is_read_only = true;
            identity.warnings.push("the token is meant for any service, so it can only read".into());
        }
        Some(identity)
    }

    /// Returns the identity of a person in the directory, or `None` if the settings no longer have a directory.
    pub(crate) fn identify_directory_entry(&self, entry: &DirectoryEntry) -> Option<Identity> {
        let ldap = self.ldap.as_ref()?;
        let mut identity = Identity::with_grant(entry.dn.clone(), Grant::for_user(LOCAL_ORIGIN, None), "the directory");
        for (origin, attribute) in &ldap.accounts {
            let accounts = entry.attributes.get(&attribute.to_lowercase()).map_or(&[][..], Vec::as_slice);
            identity.add_accounts(origin, accounts, &format!("the directory's attribute {attribute}"));
        }
        // The person's tags and notes are then the same as when they sign in on a host.
        let first_account = identity.person().accounts.into_iter().next();
        if let Some((origin, user)) = first_account {
            identity.subject = account_name(&origin, &user);
            identity.grants.remove(0);
        }
        self.apply_role_rules(&mut identity, |matcher| matcher.matches_directory_entry(entry));
        identity.groups = entry.groups.clone();
        Some(identity)
    }

    /// Adds the grant of each rule of `auth.roles` that matches the caller.
    fn apply_role_rules(&self, identity: &mut Identity, matches_caller: impl Fn(&Matcher) -> bool) {
        for (number, rule) in (1..).zip(&self.roles) {
            if matches_caller(&rule.matcher) {
                let description = format!("rule {number} of auth.roles, for {}", rule.matcher.describe());
                identity.grants.push((rule.grant.clone(), description));
            }
        }
    }

    /// Lets the caller see all jobs of the caller's VOs, if `auth.visibility` says so.
    fn apply_visibility(&self, identity: &mut Identity, vos: &[&str]) {
        if self.visibility == Visibility::Vo && !vos.is_empty() {
            identity.vo_jobs = Scope::vos(vos.iter().copied());
            let description = "auth.visibility shows a VO's members all its jobs";
            identity.grants.push((Grant::for_user(LOCAL_ORIGIN, None), description.into()));
        }
    }
}

impl Identity {
    /// Adds a grant for each of the person's accounts at an origin. `source` says what has named the accounts.
    fn add_accounts(&mut self, origin: &str, accounts: &[String], source: &str) {
        if accounts.is_empty() {
            self.warnings.push(format!("{source} names no account at {origin}"));
        }
        for account in accounts {
            self.grants.push((Grant::for_user(origin, Some(account.clone())), source.into()));
        }
    }
}

impl Matcher {
    fn matches_certificate(&self, certificate_subject: &str, fqans: &[String]) -> bool {
        let Matcher::Certificate { subject, fqan } = self else { return false };
        subject.as_ref().is_none_or(|subject| subject.eq_ignore_ascii_case(certificate_subject))
            && fqan.as_ref().is_none_or(|fqan| fqans.contains(fqan))
    }

    /// `vo_groups` are the token's groups that belong to its issuer's VO. No other group can match.
    fn matches_token(&self, token: &TokenIdentity, vo_groups: &[String]) -> bool {
        let Matcher::Token { issuer, subject, group } = self else { return false };
        issuer.as_ref().is_none_or(|issuer| *issuer == token.issuer)
            && subject.as_ref().is_none_or(|subject| *subject == token.subject)
            && group.as_ref().is_none_or(|group| vo_groups.contains(group))
    }

    fn matches_directory_entry(&self, entry: &DirectoryEntry) -> bool {
        matches!(self, Matcher::Directory { group } if entry.groups.iter().any(|name| name.eq_ignore_ascii_case(group)))
    }

    fn describe(&self) -> String {
        let fields = match self {
            Matcher::Certificate { subject, fqan } => vec![subject, fqan],
            Matcher::Token { issuer, subject, group } => vec![subject, group, issuer],
            Matcher::Directory { group } => return format!("the LDAP group {group}"),
        };
        let names: Vec<&str> = fields.into_iter().flatten().map(String::as_str).collect();
        names.join(" with ")
    }
}
