//! Who a caller is, and what that lets them see.

pub mod grid;
pub mod jwt;
mod renaming;
mod roles;
mod sessions;
mod tokens;

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use gridscope_schema::UnixSeconds;
use gridscope_store::scope::Scope;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

pub use self::renaming::{rename_author, rename_grant};
pub use self::roles::{Login, Settings};
pub use self::sessions::{Sessions, session_key};
pub use self::tokens::{Tokens, issued_token_subjects};

/// The origin of a gateway's own agent, and the default for imports, tokens and rules.
pub const LOCAL_ORIGIN: &str = "local";

/// The subject of whoever can open the data folder, and the author for the token that the gateway prints at start-up.
pub const FOLDER_OWNER: &str = "data folder owner";

/// Why a credential does not count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// One of a short fixed list, for scripts and logs.
    pub code: &'static str,
    /// What is wrong, and what to do.
    pub message: String,
}

impl Refusal {
    pub fn new(code: &'static str, message: impl Into<String>) -> Refusal {
        Refusal { code, message: message.into() }
    }
}

pub fn check_origin(name: &str) -> Result<(), String> {
    let is_valid = (1..=100).contains(&name.len()) && !name.chars().any(|c| c.is_control() || c.is_whitespace());
    is_valid
        .then_some(())
        .ok_or_else(|| format!("{name:?} cannot name an origin: use 1 to 100 characters and no spaces"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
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

/// What a credential entitles its holder to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub role: Role,
    /// Where `user` and `projects` have their meaning, or what an agent reports as.
    pub origin: String,
    pub user: Option<String>,
    pub sites: Vec<String>,
    pub projects: Vec<String>,
    /// The other origins whose records an agent may pass on.
    #[serde(default)]
    pub relays_for: Vec<String>,
    /// A token that changes nothing, whatever its role.
    #[serde(default)]
    pub read_only: bool,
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
        }
    }

    /// Refuses a grant that would show nothing, or that names a limit which its role does not keep to.
    pub fn check(&self) -> Result<(), String> {
        self.relays_for.iter().chain([&self.origin]).try_for_each(|origin| check_origin(origin))?;
        let fits = match self.role {
            role if role != Role::Agent && !self.relays_for.is_empty() => Err("only an agent relays for others"),
            Role::Agent if self.read_only => Err("an agent cannot be read-only"),
            Role::User if self.user.is_none() => Err("the role user needs a user: the account whose jobs it sees"),
            Role::Lead if self.projects.is_empty() => Err("the role lead needs a project or accounting group"),
            Role::SiteAdmin if self.sites.is_empty() => Err("the role site-admin needs a site"),
            role if role != Role::Lead && !self.projects.is_empty() => Err("only the role lead takes a project"),
            Role::SiteAdmin | Role::Agent => Ok(()),
            _ if !self.sites.is_empty() => Err("only the roles site-admin and agent take a site"),
            _ => Ok(()),
        };
        fits.map_err(str::to_owned)
    }

    /// The jobs that the holder may see.
    fn scope(&self) -> Scope {
        let own = self.user.as_ref().map_or_else(Scope::nothing, |user| Scope::account(&self.origin, user));
        match self.role {
            Role::User | Role::Manager => own,
            Role::Lead => own.or(Scope::projects(&self.origin, &self.projects)),
            Role::SiteAdmin => own.or(Scope::sites(&self.sites)),
            Role::Support | Role::Admin => Scope::everything(),
            Role::Agent => Scope::nothing(),
        }
    }
}

/// What an identity rests on. A browser's session keeps this, and is judged by it anew at each request.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    DataFolder,
    /// By its fingerprint.
    OwnToken(String),
    /// The chain, in Base64. Its key was proved when the session began.
    Certificate(Vec<String>),
    Issuer(jwt::TokenIdentity),
}

/// Whose jobs are someone's own, in a form that outlasts their proxy or their issuer's token.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Person {
    /// Each an origin and an account there.
    pub accounts: Vec<(String, String)>,
    certificate: Option<String>,
    token: Option<String>,
}

impl Person {
    pub fn with_account(origin: String, user: String) -> Person {
        Person { accounts: vec![(origin, user)], ..Person::default() }
    }

    pub fn scope(&self) -> Scope {
        let accounts = self.accounts.iter().map(|(origin, user)| Scope::account(origin, user));
        let certificate = self.certificate.as_ref().map(|subject| Scope::subjects(grid::name::spellings(subject)));
        let token = self.token.as_deref().map(Scope::token_subject);
        accounts.chain(certificate).chain(token).fold(Scope::nothing(), Scope::or)
    }
}

/// An authenticated caller.
#[derive(Clone, Debug)]
pub struct Identity {
    pub subject: String,
    pub fqans: Vec<String>,
    /// A token's.
    pub groups: Vec<String>,
    /// Each with the rule behind it, in words.
    pub grants: Vec<(Grant, String)>,
    /// The jobs that are the caller's by the credential itself.
    own: Scope,
    /// Those of their VO, where the settings show them.
    shared: Scope,
    is_read_only: bool,
    /// What of the credential does not count, and why.
    pub warnings: Vec<String>,
    pub basis: Option<Basis>,
    /// A session cannot begin another.
    pub is_in_session: bool,
    /// The author, for a token of the gateway's own.
    pub holder: Option<String>,
}

impl Identity {
    /// The identity of whoever can open the data folder, and of the gateway's own background work.
    pub fn folder_owner() -> Identity {
        let owner = Identity::with_grant(FOLDER_OWNER.into(), Grant::admin(LOCAL_ORIGIN), "access to the data folder");
        Identity { basis: Some(Basis::DataFolder), ..owner }
    }

    pub fn with_grant(subject: String, grant: Grant, rule: &str) -> Identity {
        Identity {
            subject,
            fqans: Vec::new(),
            groups: Vec::new(),
            is_read_only: grant.read_only,
            grants: vec![(grant, rule.into())],
            own: Scope::nothing(),
            shared: Scope::nothing(),
            warnings: Vec::new(),
            basis: None,
            is_in_session: false,
            holder: None,
        }
    }

    /// What a new session of the caller's would rest on.
    pub fn basis_for_session(&self) -> Option<Basis> {
        self.basis.clone().filter(|_| !self.is_in_session)
    }

    /// For support: what an account's owner sees. It changes nothing, and has none of their private notes.
    pub fn viewing_as(&self, origin: &str, user: &str) -> Option<Identity> {
        let grant = Grant { role: Role::User, user: Some(user.into()), read_only: true, ..Grant::admin(origin) };
        let subject = format!("{user} as seen by {}", self.subject);
        self.sees_everything().then(|| Identity::with_grant(subject, grant, "support's view of an account"))
    }

    /// Whose the caller's tags, notes, links and subscription are.
    pub fn author(&self) -> String {
        self.holder.as_ref().unwrap_or(&self.subject).clone()
    }

    fn has(&self, role: Role) -> bool {
        self.grants.iter().any(|(grant, _)| grant.role == role)
    }

    /// An agent's credential reads nothing, whatever else it would be granted: it lies unattended on a host.
    pub fn may_read(&self) -> bool {
        !self.has(Role::Agent)
    }

    pub fn may_administer(&self) -> bool {
        self.has(Role::Admin) && self.may_write()
    }

    pub fn may_write(&self) -> bool {
        self.may_read() && !self.is_read_only
    }

    /// What of the credential or its grants does not count, and why.
    pub fn caveats(&self) -> Vec<String> {
        let has_more = self.has(Role::Agent) && self.grants.len() > 1;
        let unattended =
            has_more.then(|| "the credential is an agent's, so it reads nothing, whatever other roles it has".into());
        self.warnings.iter().cloned().chain(unattended).collect()
    }

    pub fn sees_everything(&self) -> bool {
        (self.has(Role::Support) || self.has(Role::Admin)) && self.may_read()
    }

    /// The grant and the origin under which the caller writes. A relay asks for another than its own.
    pub fn reports_as<'a>(&'a self, asked: Option<&'a str>) -> Result<(&'a Grant, &'a str), String> {
        let mut grants =
            self.grants.iter().map(|(grant, _)| grant).filter(|grant| grant.role == Role::Agent).peekable();
        let Some(own) = grants.peek().map(|grant| grant.origin.as_str()) else {
            let how =
                if self.subject.starts_with('/') { format!(" --subject \"{}\"", self.subject) } else { String::new() };
            let hint: String = self.warnings.iter().map(|warning| format!(" ({warning})")).collect();
            return Err(format!(
                "this credential is not an agent's{hint}: have the gateway's admin run `gridscope invite ORIGIN{how}`"
            ));
        };
        if self.is_read_only {
            return Err("a limited proxy, or a token that is meant for any service, cannot report".into());
        }
        let origin = asked.unwrap_or(own);
        let grant = grants.find(|grant| grant.origin == origin || grant.relays_for.iter().any(|other| other == origin));
        grant.map(|grant| (grant, origin)).ok_or_else(|| {
            format!("{own} may not relay for {origin:?}: have the gateway's admin invite it with --relay-for")
        })
    }

    /// Whether the caller may know the state of an agent of this origin, whose credential names these sites.
    pub fn looks_after(&self, origin: &str, sites: &[String]) -> bool {
        let own_sites = self.grants.iter().filter(|(grant, _)| grant.role == Role::SiteAdmin);
        let is_own = own_sites.flat_map(|(grant, _)| &grant.sites).any(|site| site == origin || sites.contains(site));
        self.sees_everything() || (is_own && self.may_read())
    }

    /// The jobs that the caller may see.
    pub fn scope(&self) -> Scope {
        if self.sees_everything() {
            Scope::everything()
        } else if self.may_read() {
            self.grants
                .iter()
                .fold(self.own.clone().or(self.shared.clone()), |scope, (grant, _)| scope.or(grant.scope()))
        } else {
            Scope::nothing()
        }
    }

    /// The jobs that the caller may see for another reason than where they ran.
    pub fn scope_without_sites(&self) -> Scope {
        let grants = self.grants.iter().filter(|(grant, _)| grant.role != Role::SiteAdmin);
        let others = Identity { grants: grants.cloned().collect(), ..self.clone() };
        if self.may_read() { others.scope().or(self.own_scope()) } else { Scope::nothing() }
    }

    /// The jobs that are the caller's own.
    pub fn own_scope(&self) -> Scope {
        let accounts =
            self.grants.iter().filter_map(|(grant, _)| Some(Scope::account(&grant.origin, grant.user.as_ref()?)));
        accounts.fold(self.own.clone(), Scope::or)
    }

    pub fn person(&self) -> Person {
        let accounts = self.grants.iter().filter_map(|(grant, _)| Some((grant.origin.clone(), grant.user.clone()?)));
        Person {
            accounts: accounts.collect(),
            certificate: matches!(self.basis, Some(Basis::Certificate(_))).then(|| self.subject.clone()),
            token: matches!(self.basis, Some(Basis::Issuer(_))).then(|| self.subject.clone()),
        }
    }

    /// Whether the caller may post for this site, or with `None` for all.
    pub fn speaks_for(&self, site: Option<&str>) -> bool {
        let is_own =
            |grant: &Grant| grant.role == Role::SiteAdmin && grant.sites.iter().any(|own| Some(own.as_str()) == site);
        self.may_administer() || (self.grants.iter().any(|(grant, _)| is_own(grant)) && self.may_write())
    }

    /// Whether the caller may know what everyone used at this site.
    pub fn sees_totals_of(&self, site: &str) -> bool {
        self.totals_scope() == Scope::everything() || self.looks_after(site, &[])
    }

    /// The jobs that count in the caller's totals by site, group and person.
    pub fn totals_scope(&self) -> Scope {
        if self.has(Role::Manager) && self.may_read() { Scope::everything() } else { self.scope() }
    }
}

/// Changes when one of the files is written, replaced, added or removed.
pub fn stamp(files: impl IntoIterator<Item = PathBuf>) -> String {
    use std::os::unix::fs::MetadataExt;
    let state = |path: PathBuf| {
        (path.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec())), path)
    };
    fingerprint(&format!("{:?}", files.into_iter().map(state).collect::<Vec<_>>()))
}

/// A token of the gateway's own, as it is stored under its [`fingerprint`]. The token itself never is.
/// An invited certificate is stored likewise, under its [`subject_key`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredToken {
    pub format: u32,
    pub created: UnixSeconds,
    pub grant: Grant,
    #[serde(default)]
    pub expires: Option<UnixSeconds>,
    #[serde(default)]
    pub subject: Option<String>,
    /// The author of the token that this one renews.
    #[serde(default)]
    pub holder: Option<String>,
    /// The fingerprints of the holder's revoked tokens whose links and subscription now rest on this one.
    #[serde(default)]
    pub replaces: Vec<String>,
}

impl StoredToken {
    pub const FORMAT: u32 = 1;

    pub fn is_expired(&self, now: UnixSeconds) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }

    /// All the tokens for one account have one author, and so have a token and its renewals.
    pub fn author(&self, fingerprint: &str) -> String {
        let account = self.grant.user.as_ref().map(|user| account_name(&self.grant.origin, user));
        account.or_else(|| self.holder.clone()).unwrap_or_else(|| token_subject(fingerprint))
    }
}

/// 256 random bits.
pub fn new_token() -> std::io::Result<String> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(format!("gridscope_{}", URL_SAFE_NO_PAD.encode(secret)))
}

/// Returns a random id of 12 hexadecimal digits.
pub fn new_id() -> std::io::Result<String> {
    Ok(token_id(&fingerprint(&new_token()?)).into())
}

/// A token is too random to guess, so a fast hash will do.
pub fn fingerprint(token: &str) -> String {
    blake3::hash(token.as_bytes()).to_hex().to_string()
}

/// No token has this as its fingerprint.
pub fn subject_key(subject: &str) -> String {
    let mut hasher = blake3::Hasher::new_derive_key("gridscope invited subject");
    hasher.update(grid::name::normalized(subject).to_ascii_lowercase().as_bytes()).finalize().to_hex().to_string()
}

/// An account as an author, an owner or an erased person. It is stored and hashed, so its form must not change.
pub fn account_name(origin: &str, user: &str) -> String {
    format!("{user} at {origin}")
}

/// The origin and the user of an [`account_name`]. `None` for a subject.
pub fn split_account_name(name: &str) -> Option<(&str, &str)> {
    let (user, origin) = name.rsplit_once(" at ").filter(|_| !name.starts_with('/') && !name.contains("://"))?;
    Some((origin, user))
}

/// The start of a fingerprint, by which people name a token.
pub fn token_id(fingerprint: &str) -> &str {
    fingerprint.get(..12).unwrap_or(fingerprint)
}

/// The subject of a token of the gateway's own.
pub fn token_subject(fingerprint: &str) -> String {
    format!("token:{}", token_id(fingerprint))
}
