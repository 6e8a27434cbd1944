//! Who a caller is, and what that lets them see.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use gridscope_schema::UnixSeconds;
use gridscope_schema::scope::Scope;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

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
    /// Where `user` and `projects` have their meaning.
    pub origin: String,
    pub user: Option<String>,
    pub sites: Vec<String>,
    pub projects: Vec<String>,
}

impl Grant {
    pub fn admin(origin: &str) -> Grant {
        Grant { role: Role::Admin, origin: origin.into(), user: None, sites: Vec::new(), projects: Vec::new() }
    }

    /// Refuses a grant that would show nothing, or that names a limit which its role does not keep to.
    pub fn check(&self) -> Result<(), &'static str> {
        match self.role {
            Role::User if self.user.is_none() => Err("the role user needs a user: the account whose jobs it sees"),
            Role::Lead if self.projects.is_empty() => Err("the role lead needs a project or accounting group"),
            Role::SiteAdmin if self.sites.is_empty() => Err("the role site-admin needs a site"),
            Role::SiteAdmin | Role::Agent if self.projects.is_empty() => Ok(()),
            _ if !self.sites.is_empty() => Err("only the roles site-admin and agent take a site"),
            role if role != Role::Lead && !self.projects.is_empty() => Err("only the role lead takes a project"),
            _ => Ok(()),
        }
    }

    /// The jobs that the holder may see.
    pub fn scope(&self) -> Scope {
        let own = self.user.as_ref().map_or_else(Scope::nothing, |user| Scope::account(&self.origin, user));
        match self.role {
            Role::User | Role::Manager => own,
            Role::Lead => own.or(Scope::projects(&self.origin, &self.projects)),
            Role::SiteAdmin => own.or(Scope::sites(&self.sites)),
            Role::Support | Role::Admin => Scope::everything(),
            Role::Agent => Scope::nothing(),
        }
    }

    /// The jobs that count in the holder's totals by site, group and person.
    pub fn totals_scope(&self) -> Scope {
        if self.role == Role::Manager { Scope::everything() } else { self.scope() }
    }

    pub fn sees_everything(&self) -> bool {
        matches!(self.role, Role::Support | Role::Admin)
    }
}

/// An authenticated caller.
#[derive(Clone, Debug)]
pub struct Identity {
    pub subject: String,
    pub grant: Grant,
}

/// A token of the gateway's own, as it is stored under its [`fingerprint`]. The token itself never is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredToken {
    pub format: u32,
    pub created: UnixSeconds,
    pub grant: Grant,
}

impl StoredToken {
    pub const FORMAT: u32 = 1;
}

/// 256 random bits.
pub fn new_token() -> std::io::Result<String> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(format!("gridscope_{}", URL_SAFE_NO_PAD.encode(secret)))
}

/// A token is too random to guess, so a fast hash will do.
pub fn fingerprint(token: &str) -> String {
    blake3::hash(token.as_bytes()).to_hex().to_string()
}

/// The start of a fingerprint, by which people name a token.
pub fn token_id(fingerprint: &str) -> &str {
    fingerprint.get(..12).unwrap_or(fingerprint)
}
