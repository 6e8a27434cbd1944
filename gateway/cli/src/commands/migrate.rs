//! `gridscope migrate`

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use clap::Args;
use gridscope_server::data_folder::{DEFAULT, DataFolder, SIMULATED};
use gridscope_server::settings::SettingsFile;
use gridscope_server::store_choice::StoreChoice;
use gridscope_store::{JobQueries, RecordTable, Store, migration};
use gridscope_store_opensearch::{Address, Cluster};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::runtime::Handle;

use crate::output;

#[derive(Args)]
#[command(group = clap::ArgGroup::new("direction").required(true).args(["to", "from"]))]
pub struct Arguments {
    /// Copy the data folder's store to this cluster, such as https://search.example.org:9200.
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// Copy the store in this cluster into the data folder.
    #[arg(long, value_name = "URL")]
    from: Option<String>,
    /// The data folder. No gateway may be running on it. From then on it stands for the copy.
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    settings: SettingsFile,
}

pub fn run(Arguments { to, from, data, settings }: &Arguments) -> anyhow::Result<()> {
    let (folder, runtime) = (DataFolder::or_default(data.as_deref(), DEFAULT)?, Handle::current());
    let name = folder.0.display();
    let address: Address =
        to.iter().chain(from).next().map_or("", String::as_str).parse().map_err(anyhow::Error::msg)?;
    let settings = settings.load(Some(&folder.0))?.store.unwrap_or_default();
    anyhow::ensure!(from.is_some() || folder.has_store()?, "{name} is not a gridscope data folder");
    folder.create()?;
    let _lock = folder
        .try_lock("a migration")?
        .with_context(|| format!("{name} is in use by {}: stop that first", folder.holder()))?;

    let given = StoreChoice::Cluster { address: address.clone(), settings: settings.clone(), must_exist: false };
    let open_given = || runtime.block_on(Cluster::open(&address, &settings, to.is_some())).map(Arc::new);
    let (origin, destination) = match StoreChoice::of(&folder.0)? {
        _ if from.is_some() => (given, StoreChoice::Embedded),
        // `serve --store` came first, and left the folder's own jobs behind.
        current if current.to_string() == given.to_string() && folder.has_own_store() => (StoreChoice::Embedded, given),
        current => (current, given),
    };
    anyhow::ensure!(origin.to_string() != destination.to_string(), "{name} stands for {destination} already");
    let source: Arc<dyn Store> = if to.is_some() {
        origin.open(&folder.0)?
    } else {
        let cluster = open_given()?;
        if !runtime.block_on(cluster.snapshot())?.is_complete {
            runtime.block_on(cluster.run_maintenance())?;
        }
        cluster
    };
    if runtime.block_on(source.get(RecordTable::Gateway, SIMULATED))?.is_some() {
        destination.check_fit_for_simulation()?;
    }
    let cluster = to.as_ref().map(|_| open_given()).transpose()?;
    let target: Arc<dyn Store> = cluster.clone().map_or_else(|| destination.open(&folder.0), |cluster| Ok(cluster))?;

    let source_name = if let StoreChoice::Embedded = origin {
        folder.0.canonicalize()?.display().to_string()
    } else {
        origin.to_string()
    };
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{spinner} {human_pos} jobs copied, {elapsed}")?);
    let outcome = runtime.block_on(migration::migrate(&source_name, &*source, &*target, |jobs| bar.inc(jobs)));
    bar.finish_and_clear();
    let outcome = outcome.map_err(|error| match error {
        gridscope_store::StoreError::Unavailable(_) => anyhow::anyhow!("{error}. The same command goes on from here"),
        refused => anyhow::anyhow!("cannot copy {origin} to {destination}: {refused}"),
    })?;
    destination.remember(&folder.0)?;
    drop(source);
    let fate = match origin {
        StoreChoice::Embedded => format!("its own store has moved to {}", folder.retire_own_store()?.display()),
        StoreChoice::Cluster { .. } => format!("{origin} is left as it was"),
    };
    if let Some(Err(error)) = cluster.map(|cluster| runtime.block_on(cluster.run_maintenance())) {
        output::note(format!("note: the usage and capacity indexes are left for a gateway to fill: {error}"));
    }

    if outcome.was_resumed {
        output::note("Went on from where an earlier run had stopped.");
    }
    output::print(&outcome.totals.iter().map(|(what, count)| format!("{what}: {count}\n")).collect::<String>())?;
    output::note(format!(
        "Both stores have the same counts. {name} now stands for {destination}, and {fate}. A token that you revoke from now on stays valid in that old store."
    ));
    Ok(())
}
