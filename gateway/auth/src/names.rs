//! The names of origins, accounts and VOs.

/// The origin of a gateway's own agent, and the default origin of imports, tokens and role rules.
pub const LOCAL_ORIGIN: &str = "local";

/// The subject of whoever can open the data folder. It is also the author name of the start-up token.
pub const FOLDER_OWNER: &str = "data folder owner";

const MAX_ORIGIN_BYTES: usize = 100;

/// Checks that a name is valid for an origin.
pub fn check_origin(name: &str) -> Result<(), String> {
    let has_valid_length = (1..=MAX_ORIGIN_BYTES).contains(&name.len());
    if has_valid_length && !name.chars().any(|character| character.is_control() || character.is_whitespace()) {
        return Ok(());
    }
    Err(format!("{name:?} cannot name an origin: use 1 to 100 characters and no spaces"))
}

/// Returns the name of an account as an author, an owner or an erased person. The name is stored and hashed, so its
/// form must not change.
pub fn account_name(origin: &str, user: &str) -> String {
    format!("{user} at {origin}")
}

/// Returns the origin and the user of an [`account_name`], or `None` for a certificate's or a token's subject.
pub fn split_account_name(name: &str) -> Option<(&str, &str)> {
    if name.starts_with('/') || name.contains("://") {
        return None;
    }
    let (user, origin) = name.rsplit_once(" at ")?;
    Some((origin, user))
}

/// Returns the VO of a token's group or of an FQAN, such as `cms` for `/cms/ops`.
pub(crate) fn vo_of(name: &str) -> Option<&str> {
    name.strip_prefix('/')?.split('/').next()
}
