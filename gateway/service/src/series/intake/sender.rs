//! The sender of a batch, and the sites that it may report on.

use gridscope_schema::batch::Import;

/// The agent or import that a batch comes from.
pub struct Sender<'a> {
    pub origin: &'a str,
    /// The sites that the agent's credential names. `None` for the data folder's owner, who may report on any site.
    pub sites: Option<&'a [String]>,
    pub import: Option<&'a Import>,
}

impl Sender<'_> {
    pub(super) fn is_site_granted(&self, site: &str) -> bool {
        self.sites.is_none_or(|sites| sites.iter().any(|granted| granted == site))
    }

    /// Returns the site for samples that name none: the credential's only site, or else the origin's name.
    pub(super) fn default_site(&self) -> &str {
        match self.sites {
            Some([only_site]) => only_site,
            _ => self.origin,
        }
    }
}
