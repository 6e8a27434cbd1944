//! The origins and sites that the gateway has heard of, against which an admin's input is checked.

use std::collections::BTreeSet;

use gridscope_auth::{LOCAL_ORIGIN, Role, StoredToken};
use gridscope_schema::field::Field;
use gridscope_store::query::{Aggregation, Filter};
use gridscope_store::records::Records;

use crate::Result;
use crate::ingest::imports::ImportRecord;
use crate::query::QueryContext;
use crate::series::hosts;
use crate::sites::settings;

const MAX_LISTED_NAMES: usize = 8;

pub(crate) struct KnownNames {
    kind: &'static str,
    names: BTreeSet<String>,
}

/// Returns the values of a field among the matching jobs that the caller may see.
async fn values_of(context: &QueryContext, field: Field, jobs: Filter) -> Result<BTreeSet<String>> {
    let buckets = context.buckets(Aggregation::new(jobs.and(Filter::in_usage_tables()), &[field], &[])).await?;
    Ok(buckets.iter().filter_map(|bucket| Some(bucket.key[0].as_ref()?.text()?.to_owned())).collect())
}

async fn invitations(context: &QueryContext) -> Result<impl Iterator<Item = StoredToken>> {
    let tokens = Records::<StoredToken>::new(context.records()).list().await?;
    Ok(tokens.into_iter().map(|(_, token)| token).filter(|token| token.grant.role == Role::Agent))
}

impl KnownNames {
    /// Returns the origins that have reported, have been imported or have been invited.
    pub async fn origins(context: &QueryContext) -> Result<KnownNames> {
        let mut names = values_of(context, Field::Origin, Filter::EVERYTHING).await?;
        names.extend(context.snapshot.schedulers.iter().map(|status| status.origin.clone()));
        let imports = Records::<ImportRecord>::new(context.records()).list().await?;
        names.extend(imports.into_iter().map(|(_, import)| import.origin));
        for StoredToken { grant, .. } in invitations(context).await? {
            names.extend(grant.relays_for.into_iter().chain([grant.origin]));
        }
        Ok(KnownNames { kind: "origin", names })
    }

    /// Returns the sites that have jobs, nodes or settings. An origin's name is also the name of its own site.
    pub async fn sites(context: &QueryContext) -> Result<KnownNames> {
        let mut names = KnownNames::origins(context).await?.names;
        names.extend(values_of(context, Field::Site, Filter::EVERYTHING).await?);
        names.extend(invitations(context).await?.flat_map(|token| token.grant.sites));
        names.extend(settings::all(context.records()).await?.into_keys());
        names.extend(hosts::all(&**context.series()).await?.into_iter().map(|host| host.site));
        names.extend(
            hosts::all_node_lists(&**context.series())
                .await?
                .into_iter()
                .filter(|listed| !listed.list.nodes.is_empty())
                .map(|listed| listed.site),
        );
        Ok(KnownNames { kind: "site", names })
    }

    /// Refuses a name that is not known, and suggests the nearest. A gateway that knows no name yet refuses none.
    pub async fn check(&self, context: &QueryContext, name: &str) -> Result<()> {
        let renames = context.renames().await?;
        let is_known = self.names.iter().any(|known| renames.current(known) == renames.current(name));
        let similarity =
            |known: &&String| strsim::normalized_damerau_levenshtein(&known.to_lowercase(), &name.to_lowercase());
        match self.names.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b))) {
            Some(nearest) if !is_known => {
                Err(format!("there is no {} {name:?}; the nearest is {nearest}", self.kind).into())
            }
            _ => Ok(()),
        }
    }
}

/// Returns the origin that an admin has named, or else the one origin that can be meant by `jobs`.
///
/// `what` describes `jobs` for messages, such as `the account alice`. The same name at another origin is someone else,
/// so a choice between origins is never guessed.
pub(crate) async fn resolve_origin(
    context: &QueryContext,
    given: Option<String>,
    jobs: Filter,
    what: &str,
) -> Result<String> {
    let known = KnownNames::origins(context).await?;
    if let Some(origin) = given {
        if origin != LOCAL_ORIGIN {
            known.check(context, &origin).await?;
        }
        return Ok(origin);
    }
    let mut candidates = values_of(context, Field::Origin, jobs).await?;
    if known.names.is_empty() || candidates.contains(LOCAL_ORIGIN) {
        return Ok(LOCAL_ORIGIN.into());
    }
    let problem = if candidates.is_empty() { "has no jobs yet" } else { "can be at several origins" };
    if known.names.contains(LOCAL_ORIGIN) {
        candidates.insert(LOCAL_ORIGIN.into());
    } else if candidates.is_empty() {
        candidates = known.names;
    }
    let mut candidates = Vec::from_iter(candidates);
    if candidates.len() == 1 {
        return Ok(candidates.remove(0));
    }
    let ellipsis = if candidates.len() > MAX_LISTED_NAMES { ", ..." } else { "" };
    candidates.truncate(MAX_LISTED_NAMES);
    Err(format!("{what} {problem}, so name its origin: one of {}{ellipsis}", candidates.join(", ")).into())
}

/// Selects the jobs that are charged to one of these projects or accounting groups.
pub(crate) fn in_projects(names: &[String]) -> Filter {
    Filter::Any([Field::Project, Field::Group].map(|field| Filter::one_of(field, names.iter().cloned())).into())
}
