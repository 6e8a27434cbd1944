//! Puts the gateway's parts together.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use gridscope_auth::{Sessions, Tokens};
use gridscope_schema::applications::ApplicationTable;
use gridscope_store::Store;

use crate::ingest::Ingest;
use crate::ingest::agents::AgentIntake;
use crate::metadata::Metadata;
use crate::metrics::Metrics;
use crate::notifications::Notifier;
use crate::notifications::subscriptions::Subscriptions;
use crate::query::{QueryContext, QueryEngine};
use crate::rules::RuleLoader;
use crate::series::{Footprints, running};
use crate::{remarks, summaries};

#[derive(Default)]
pub struct GatewayOptions {
    /// The folder with the site's own rules and anomaly model.
    pub data_folder: Option<PathBuf>,
    /// The description of the demo, if the store holds its simulated jobs. Such a store accepts no real jobs.
    pub simulation: Option<serde_json::Value>,
    /// The applications that the site has added to the built-in table.
    pub applications: ApplicationTable,
}

pub struct Gateway {
    store: Arc<dyn Store>,
    pub metadata: Arc<Metadata>,
    pub metrics: Arc<Metrics>,
    pub ingest: Arc<Ingest>,
    pub agents: AgentIntake,
    pub queries: Arc<QueryEngine>,
    pub tokens: Arc<Tokens>,
    pub sessions: Arc<Sessions>,
    /// Set once the gateway serves. A command that opens the store by itself sends no notifications.
    pub notifier: OnceLock<Notifier>,
    pub simulation: Option<serde_json::Value>,
}

impl Gateway {
    pub async fn open(store: Arc<dyn Store>, options: GatewayOptions) -> Arc<Gateway> {
        // A full disk must not keep the gateway from starting, as it is needed to free space.
        if let Err(error) = remarks::migrate_from_series(&*store).await {
            tracing::error!(%error, "cannot migrate tags and notes; they are hidden until a later start succeeds");
        }
        let is_simulated = options.simulation.is_some();
        let metadata = Arc::new(Metadata::new(store.clone()));
        let metrics = Arc::new(Metrics::default());
        let footprints = Arc::new(Footprints::new(store.clone(), options.applications));
        let ingest = Ingest::new(store.clone(), metadata.clone(), metrics.clone(), footprints.clone(), is_simulated);
        let ingest = Arc::new(ingest);
        let rules = RuleLoader::new(options.data_folder);
        Arc::new(Gateway {
            queries: Arc::new(QueryEngine::new(store.clone(), metadata.clone(), footprints, rules, is_simulated)),
            agents: AgentIntake::new(ingest.clone()),
            tokens: Arc::new(Tokens::new(store.clone())),
            sessions: Arc::new(Sessions::new(store.clone())),
            notifier: OnceLock::new(),
            simulation: options.simulation,
            store,
            metadata,
            metrics,
            ingest,
        })
    }

    /// The store itself, with no scope. Requests read through a [`QueryContext`] instead.
    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    pub fn shared_store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }

    /// The mail subscriptions that the caller of a request may manage.
    pub fn subscriptions<'a>(&'a self, context: &'a QueryContext) -> Subscriptions<'a> {
        Subscriptions { context, tokens: &self.tokens, notifier: self.notifier.get() }
    }

    /// Computes footprints, links, summaries and large jobs' reports, and retires silent agents. Never returns.
    pub async fn run_background_work(&self) {
        tokio::join!(
            self.ingest.footprints.recompute_periodically(),
            self.ingest.link_periodically(),
            running::update_periodically(&self.store, &self.ingest.footprints),
            summaries::update_periodically(self.store(), &self.metrics),
            self.agents.delete_retired_agents()
        );
    }
}
