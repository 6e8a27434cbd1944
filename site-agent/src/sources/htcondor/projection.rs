//! Reduces job ads and slot ads to the attributes that matching uses, so that similar ads become equal.

use std::borrow::Cow;
use std::collections::BTreeSet;

use classad::Ad;
use gridscope_schema::document::digest;

use super::attributes::is_secret;

/// A set of attribute names, in lower case.
pub type Names = BTreeSet<String>;

/// Some attributes of an ad.
pub struct Projection {
    pub ad: Ad,
    /// A digest of the attributes' names and values.
    pub digest: u64,
}

/// Returns `names`, and every name that their values in `ad` refer to, directly or indirectly.
pub fn referenced_names<'a>(ad: &Ad, names: impl IntoIterator<Item = &'a str>) -> Names {
    let mut visited = Names::new();
    let mut pending: Vec<String> = names.into_iter().map(str::to_ascii_lowercase).collect();
    while let Some(name) = pending.pop() {
        // Most values are plain numbers, which need not be parsed.
        let may_have_references = ad.text(&name).is_some_and(|value| !value.iter().all(u8::is_ascii_digit));
        if may_have_references
            && !visited.contains(&name)
            && let Some(Ok(expr)) = ad.expr(&name)
        {
            expr.visit_names(&mut |reference| pending.push(reference.to_ascii_lowercase()));
        }
        visited.insert(name);
    }
    visited
}

/// Returns the names of all of an ad's attributes. A name that is not UTF-8 cannot be looked up, and is left out.
pub fn all_names(ad: &Ad) -> Names {
    ad.iter().filter_map(|(name, _)| std::str::from_utf8(name).ok()).map(str::to_ascii_lowercase).collect()
}

/// Returns the named attributes of `ad`, without secrets.
pub fn project(ad: &Ad, names: &Names) -> Projection {
    let mut projected = Ad::new(ad.syntax());
    let mut digest_input = String::new();
    for name in names {
        let Some(value) = ad.text(name) else { continue };
        // The `x509` attributes are kept: pools match on the proxy's VO, and only counts of slots leave the site.
        if name.starts_with("x509") || !is_secret(name.as_bytes()) {
            _ = projected.insert(name.as_bytes(), value);
            // Values that differ only in bytes that are not UTF-8 must get different digests.
            let value = str::from_utf8(value).map_or_else(|_| value.escape_ascii().to_string().into(), Cow::Borrowed);
            digest_input.extend([name, "=", &value, "\n"]);
        }
    }
    Projection { ad: projected, digest: digest(&[&digest_input]) }
}
