//! Applies renames of origins and sites to grants and account names.

use gridscope_store::renames::Renames;

use crate::grant::Grant;
use crate::names::{account_name, split_account_name};

/// Updates an author's or owner's name, if it is an account at a renamed origin.
pub fn rename_author(renames: &Renames, author: &mut String) {
    if let Some((origin, user)) = split_account_name(author) {
        *author = account_name(renames.current(origin), user);
    }
}

/// Gives the origins and sites of a grant their current names.
pub fn rename_grant(renames: &Renames, grant: &mut Grant) {
    renames.apply(&mut grant.origin);
    for name in grant.sites.iter_mut().chain(&mut grant.relays_for) {
        renames.apply(name);
    }
}
