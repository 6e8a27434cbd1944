//! Signing in with a name and a password that an LDAP directory checks. The connection is always encrypted.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use gridscope_runtime::text;
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, LdapError, Scope, SearchEntry, ldap_escape};
use moka::sync::Cache;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::credential::Credential;
use crate::error::{AuthError, Refusal};
use crate::names::check_origin;

const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(10);
/// The time for which failed tries are counted, from the first of them.
const FAILURE_WINDOW: Duration = Duration::from_secs(300);
const MAX_FAILURES_PER_PERSON: u32 = 5;
/// A whole campus can share one address.
const MAX_FAILURES_PER_ADDRESS: u32 = 100;
const MAX_COUNTERS: u64 = 100_000;
const MAX_NAME_BYTES: usize = 256;
/// The result codes with which servers refuse a bind: a constraint such as a lock-out, an entry without a password, a
/// wrong password, and a disabled account.
const REFUSED_BIND_CODES: [u32; 4] = [19, 48, 49, 53];

/// The `[auth.ldap]` table.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LdapSettings {
    /// The server, as `ldaps://HOST` or `ldap://HOST`. With `ldap://`, the server must offer StartTLS.
    url: String,
    /// A PEM file with the server's CA, relative to the settings file. By default the grid's and the system's CAs.
    pub ca_file: Option<PathBuf>,
    /// The entry with which the gateway searches the directory. By default the gateway searches anonymously.
    bind_dn: Option<String>,
    /// The file with the password of `bind_dn`, relative to the settings file.
    pub(crate) bind_password_file: Option<PathBuf>,
    /// The entry below which people are searched for, such as `ou=people,dc=example,dc=org`.
    user_base: String,
    /// The search filter for a person, in which `{user}` stands for the name that was typed.
    #[serde(default = "default_user_filter")]
    user_filter: String,
    /// For each origin, the attribute that holds the person's account there, such as `{ cluster = "uid" }`. People
    /// must not be able to change that attribute themselves.
    pub(crate) accounts: BTreeMap<String, String>,
    /// The entry below which groups are searched for. A group lists its members in `member`, `uniqueMember` or
    /// `memberUid`.
    pub(crate) group_base: Option<String>,
}

fn default_user_filter() -> String {
    "(uid={user})".into()
}

impl LdapSettings {
    pub(crate) fn check(&self) -> Result<(), String> {
        let has_host =
            url::Url::parse(&self.url).is_ok_and(|url| url.has_host() && ["ldap", "ldaps"].contains(&url.scheme()));
        if !has_host {
            return Err("url must be like ldaps://ldap.example.org".into());
        }
        if !self.user_filter.contains("{user}") || ldap3::parse_filter(self.filter_for("name")).is_err() {
            return Err("user_filter must be a search filter with {user} in it, such as (uid={user})".into());
        }
        if self.bind_dn.is_some() != self.bind_password_file.is_some() {
            return Err("bind_dn and bind_password_file go together".into());
        }
        self.accounts.keys().try_for_each(|origin| check_origin(origin))
    }

    fn filter_for(&self, name: &str) -> String {
        self.user_filter.replace("{user}", &ldap_escape(name))
    }
}

/// A person, as the directory described them at sign-in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DirectoryEntry {
    pub(crate) dn: String,
    /// The values of `uid` and of the attributes in `auth.ldap.accounts`, by the attribute's name in lower case.
    pub(crate) attributes: BTreeMap<String, Vec<String>>,
    pub groups: Vec<String>,
}

pub struct Directory {
    settings: LdapSettings,
    tls: Arc<rustls::ClientConfig>,
    bind_password: String,
    /// The number of recent tries that have failed or are under way, by person and by client address.
    failures: Cache<String, Arc<AtomicU32>>,
    /// The addresses and names that have signed in. Others' failures at a shared address do not lock these out.
    successes: Cache<(String, String), ()>,
}

/// A try that counts as failed unless it is cancelled. Counting first keeps parallel tries within the limit.
struct CountedTry(Arc<AtomicU32>);

impl CountedTry {
    fn cancel(&self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl From<LdapError> for AuthError {
    fn from(error: LdapError) -> AuthError {
        AuthError::IssuerUnavailable(format!("LDAP: {error}"))
    }
}

impl Directory {
    pub fn new(settings: &LdapSettings, tls: rustls::ClientConfig) -> anyhow::Result<Directory> {
        let mut bind_password = String::new();
        if let Some(path) = &settings.bind_password_file {
            let content = text::read_file(path).with_context(|| format!("cannot read {}", path.display()))?;
            bind_password = content.trim_end_matches(['\r', '\n']).into();
        }
        let failures = Cache::builder().max_capacity(MAX_COUNTERS).time_to_live(FAILURE_WINDOW).build();
        Ok(Directory {
            settings: settings.clone(),
            tls: tls.into(),
            bind_password,
            failures,
            successes: Cache::new(MAX_COUNTERS),
        })
    }

    /// Checks a password, and returns the credential for a session. `address` is the client's.
    pub async fn sign_in(&self, name: &str, password: &str, address: &str) -> Result<Credential, AuthError> {
        let address_and_name = (address.to_owned(), name.trim().to_lowercase());
        let max_failures =
            if self.successes.contains_key(&address_and_name) { u32::MAX } else { MAX_FAILURES_PER_ADDRESS };
        let from_address = self.count_try(format!("address {address}"), max_failures)?;
        let result = match tokio::time::timeout(SIGN_IN_TIMEOUT, self.check_password(name.trim(), password)).await {
            Ok(result) => result,
            Err(_) => Err(AuthError::IssuerUnavailable("LDAP: no response in 10 s".into())),
        };
        if !matches!(result, Err(AuthError::Refused(_))) {
            from_address.cancel();
        }
        if result.is_ok() {
            self.successes.insert(address_and_name, ());
        }
        result.map(Credential::Directory)
    }

    fn count_try(&self, key: String, max_failures: u32) -> Result<CountedTry, AuthError> {
        let counted = CountedTry(self.failures.get_with(key, Arc::default));
        if counted.0.fetch_add(1, Relaxed) >= max_failures {
            counted.cancel();
            return Err(AuthError::TooManyFailures { retry_after_seconds: FAILURE_WINDOW.as_secs() });
        }
        Ok(counted)
    }

    async fn check_password(&self, name: &str, password: &str) -> Result<DirectoryEntry, AuthError> {
        // A bind with an empty password is anonymous, and succeeds for any name.
        if password.is_empty() || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(wrong_password());
        }
        let mut ldap = self.connect().await?;
        let entry = self.find_person(&mut ldap, name).await?;
        // Many spellings of a name find the same entry, so a person's tries are counted by their entry.
        let person = entry.as_ref().map_or(name, |entry| &entry.dn).to_lowercase();
        let for_person = self.count_try(format!("person {person}"), MAX_FAILURES_PER_PERSON)?;
        let entry = entry.ok_or_else(wrong_password)?;
        let result = self.bind_as(&mut ldap, entry, password).await;
        if !matches!(result, Err(AuthError::Refused(_))) {
            for_person.cancel();
        }
        result
    }

    async fn connect(&self) -> Result<Ldap, LdapError> {
        let options = LdapConnSettings::new()
            .set_config(self.tls.clone())
            .set_starttls(!self.settings.url.to_lowercase().starts_with("ldaps:"));
        let (connection, mut ldap) = LdapConnAsync::with_settings(options, &self.settings.url).await?;
        // The task ends when `ldap` is dropped.
        tokio::spawn(connection.drive());
        if let Some(dn) = &self.settings.bind_dn {
            ldap.simple_bind(dn, &self.bind_password).await?.success()?;
        }
        Ok(ldap)
    }

    /// Returns the person with this name, still without groups. A name that fits several entries fits no one.
    async fn find_person(&self, ldap: &mut Ldap, name: &str) -> Result<Option<DirectoryEntry>, LdapError> {
        let attributes = Vec::from_iter(self.settings.accounts.values().map(String::as_str).chain(["uid"]));
        let mut entries = search(ldap, &self.settings.user_base, &self.settings.filter_for(name), attributes).await?;
        let (Some(entry), true) = (entries.pop(), entries.is_empty()) else { return Ok(None) };
        let attributes = entry.attrs.into_iter().map(|(name, values)| (name.to_lowercase(), values)).collect();
        Ok(Some(DirectoryEntry { dn: entry.dn, attributes, groups: Vec::new() }))
    }

    /// Adds the person's groups, and checks their password. The groups come first, while the gateway's own bind holds.
    async fn bind_as(
        &self,
        ldap: &mut Ldap,
        mut entry: DirectoryEntry,
        password: &str,
    ) -> Result<DirectoryEntry, AuthError> {
        if let Some(base) = &self.settings.group_base {
            let dn = ldap_escape(&entry.dn);
            let uids = entry.attributes.get("uid").into_iter().flatten();
            let by_uid: String = uids.map(|uid| format!("(memberUid={})", ldap_escape(uid))).collect();
            let groups =
                search(ldap, base, &format!("(|(member={dn})(uniqueMember={dn}){by_uid})"), vec!["cn"]).await?;
            entry.groups = groups.into_iter().flat_map(|group| group.attrs.into_values().flatten()).collect();
        }
        let result = ldap.simple_bind(&entry.dn, password).await?;
        if REFUSED_BIND_CODES.contains(&result.rc) {
            return Err(wrong_password());
        }
        result.success()?;
        Ok(entry)
    }
}

async fn search(
    ldap: &mut Ldap,
    base: &str,
    filter: &str,
    attributes: Vec<&str>,
) -> Result<Vec<SearchEntry>, LdapError> {
    let (entries, _) = ldap.search(base, Scope::Subtree, filter, attributes).await?.success()?;
    Ok(entries.into_iter().map(SearchEntry::construct).collect())
}

fn wrong_password() -> AuthError {
    Refusal::new("password", "the name or the password is wrong").into()
}
