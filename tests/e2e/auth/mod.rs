//! Who may do what: credentials, roles and sharing.

mod access;
mod grid;
mod ldap;
mod people;
mod real_accounts;
mod sessions;
mod sharing;
mod tokens;
