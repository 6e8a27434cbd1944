//! A site's health, by who else failed and where.
