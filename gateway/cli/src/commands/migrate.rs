//! `gridscope migrate`

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use clap::Args;
use gridscope_server::data_folder::{DEFAULT_NAME, DataFolder, SIMULATION_KEY};
use gridscope_server::settings::SettingsFile;
use gridscope_server::store_location::StoreLocation;
use gridscope_store::{JobQueries, RecordTable, Store, StoreError, migration};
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
    /// The data folder. No gateway may be running on it. After the migration, the folder uses the new copy of the
    /// store.
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    settings: SettingsFile,
}

pub fn run(Arguments { to, from, data, settings }: &Arguments) -> anyhow::Result<()> {
    let runtime = Handle::current();
    let folder = DataFolder::given_or_default(data.as_deref(), DEFAULT_NAME)?;
    let folder_name = folder.0.display();
    // clap requires exactly one of `--to` and `--from`.
    let is_to_cluster = to.is_some();
    let url = to.as_deref().or(from.as_deref()).unwrap_or_default();
    let address: Address = url.parse().map_err(anyhow::Error::msg)?;
    let settings = settings.load(Some(&folder.0))?.store.unwrap_or_default();
    if is_to_cluster && !folder.has_store()? {
        anyhow::bail!("{folder_name} is not a gridscope data folder");
    }
    folder.create()?;
    let _lock = folder
        .try_lock("a migration")?
        .with_context(|| format!("{folder_name} is in use by {}: stop that first", folder.lock_holder()))?;

    let cluster_choice =
        StoreLocation::Cluster { address: address.clone(), settings: settings.clone(), must_exist: false };
    let Route { source, destination } = Route::choose(&folder, cluster_choice, is_to_cluster)?;
    let open_cluster = || runtime.block_on(Cluster::open(&address, &settings, is_to_cluster)).map(Arc::new);

    let source_store: Arc<dyn Store> = if is_to_cluster {
        source.open(&folder.0)?
    } else {
        let cluster = open_cluster()?;
        if !runtime.block_on(cluster.snapshot())?.is_complete {
            runtime.block_on(cluster.run_maintenance())?;
        }
        cluster
    };
    let is_simulated = runtime.block_on(source_store.get(RecordTable::Gateway, SIMULATION_KEY))?.is_some();
    if is_simulated {
        destination.check_allows_simulation()?;
    }
    let destination_cluster = if is_to_cluster { Some(open_cluster()?) } else { None };
    let destination_store: Arc<dyn Store> = match &destination_cluster {
        Some(cluster) => cluster.clone(),
        None => destination.open(&folder.0)?,
    };

    let source_name = match &source {
        StoreLocation::Embedded => folder.0.canonicalize()?.display().to_string(),
        StoreLocation::Cluster { .. } => source.to_string(),
    };
    let style = ProgressStyle::with_template("{spinner} {human_pos} jobs copied, {elapsed}")?;
    let spinner = ProgressBar::no_length().with_style(style);
    let copying = migration::migrate(&source_name, &*source_store, &*destination_store, |jobs| spinner.inc(jobs));
    let result = runtime.block_on(copying);
    spinner.finish_and_clear();
    let outcome = result.map_err(|error| match error {
        StoreError::Unavailable(_) => anyhow::anyhow!("{error}. The same command goes on from here"),
        _ => anyhow::anyhow!("cannot copy {source} to {destination}: {error}"),
    })?;

    destination.save(&folder.0)?;
    // An embedded store has to be closed before its files are moved.
    drop(source_store);
    let source_fate = retire(&source, &folder)?;
    if let Some(cluster) = destination_cluster
        && let Err(error) = runtime.block_on(cluster.run_maintenance())
    {
        output::note(format!("note: the usage and capacity indexes are left for a gateway to fill: {error}"));
    }

    if outcome.was_resumed {
        output::note("Went on from where an earlier run had stopped.");
    }
    let totals: String = outcome.totals.iter().map(|(name, count)| format!("{name}: {count}\n")).collect();
    output::print(&totals)?;
    output::note(format!(
        "Both stores have the same counts. {folder_name} now stands for {destination}, and {source_fate}. A token that \
         you revoke from now on stays valid in that old store."
    ));
    Ok(())
}

/// The two stores of a migration.
struct Route {
    source: StoreLocation,
    destination: StoreLocation,
}

impl Route {
    /// Chooses the stores for a copy to or from the cluster on the command line. Fails if the two are the same store.
    fn choose(folder: &DataFolder, cluster: StoreLocation, is_to_cluster: bool) -> anyhow::Result<Route> {
        let current = StoreLocation::read(&folder.0)?;
        let route = if !is_to_cluster {
            Route { source: cluster, destination: StoreLocation::Embedded }
        } else if is_same_store(&current, &cluster) && folder.has_embedded_store() {
            // `serve --store` has switched the folder to the cluster already, and left the embedded store's jobs
            // behind.
            Route { source: StoreLocation::Embedded, destination: cluster }
        } else {
            Route { source: current, destination: cluster }
        };
        if is_same_store(&route.source, &route.destination) {
            anyhow::bail!("{} stands for {} already", folder.0.display(), route.destination);
        }
        Ok(route)
    }
}

fn is_same_store(first: &StoreLocation, second: &StoreLocation) -> bool {
    first.to_string() == second.to_string()
}

/// Moves the source aside if it is the folder's embedded store. Returns a clause that says what became of the source.
fn retire(source: &StoreLocation, folder: &DataFolder) -> anyhow::Result<String> {
    Ok(match source {
        StoreLocation::Embedded => format!("its own store has moved to {}", folder.archive_embedded_store()?.display()),
        StoreLocation::Cluster { .. } => format!("{source} is left as it was"),
    })
}
