//! Who may do what: credentials, roles and sharing.

mod access;
mod grid;
mod people;
mod sessions;
mod sharing;
mod tokens;
