//! `up --demo`: acts as the agents of a simulated grid.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use clap::Args;
use gridscope_auth::Identity;
use gridscope_demo::{Grid, PERIOD_SECONDS, SimulatedBatch};
use gridscope_graphql::{Request, Variables};
use gridscope_runtime::clock;
use gridscope_schema::document::digest;
use gridscope_schema::wire::{AgentInfo, Record};
use gridscope_schema::{UnixSeconds, wire};
use gridscope_service::{Gateway, incidents};
use serde_json::{Value, json};
use tokio::runtime::Handle;

/// The number of records in one upload.
const UPLOAD_BATCH_SIZE: usize = 4000;
/// The time between two reports of a simulated agent.
const REPORT_INTERVAL: Duration = Duration::from_secs(PERIOD_SECONDS as u64);

const DESCRIBE_SITE: &str = "mutation($site: String!, $links: [LinkInput!], $pledges: [PledgeInput!]) {
    describeSite(site: $site, links: $links, pledges: $pledges) }";
const POST_NOTICE: &str = "mutation($notice: NewNotice!) { postNotice(notice: $notice) { id } }";

#[derive(Args)]
#[command(next_help_heading = "Demo")]
pub struct DemoOptions {
    /// Show a live, simulated grid instead of this host's scheduler. The grid is regenerated at each start.
    #[arg(long)]
    pub demo: bool,
    /// The random seed. Another seed gives different jobs, but the same scenarios.
    #[arg(long, default_value_t = 1, requires = "demo")]
    seed: u64,
    /// The size of the grid, from 0.05 to 100. At 1 it has about 4,000 cores.
    #[arg(long, default_value_t = 1.0, requires = "demo", value_parser = parse_scale)]
    scale: f64,
}

fn parse_scale(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(scale) if (0.05..=100.0).contains(&scale) => Ok(scale),
        _ => Err("give a number from 0.05 to 100"),
    }
}

pub struct Demo {
    grid: Grid,
    scale: f64,
    /// The time at which the demo started. The simulation's events are placed relative to it.
    started: UnixSeconds,
    runtime: Handle,
}

impl Demo {
    /// Creates the simulated grid. Also returns its ground truth, which query results can be checked against.
    pub fn simulate(options: &DemoOptions) -> (Demo, Value) {
        let started = clock::now();
        let grid = Grid::new(options.seed, options.scale, started);
        let truth = grid.truth();
        (Demo { grid, scale: options.scale, started, runtime: Handle::current() }, truth)
    }

    /// Loads the sites' descriptions, the notices and the last day's jobs. Returns once they are searchable.
    pub fn load_last_day(&mut self, gateway: &Arc<Gateway>) -> anyhow::Result<()> {
        gateway.queries.set_loading(true);
        for site in gridscope_demo::site_descriptions(self.scale, self.started) {
            self.mutate(gateway, DESCRIBE_SITE, site)?;
        }
        for notice in gridscope_demo::notices(self.started) {
            self.mutate(gateway, POST_NOTICE, json!({ "notice": notice }))?;
        }
        while !self.grid.has_reported_last_day() {
            self.send_history(gateway)?;
        }
        self.send_current(gateway)?;
        self.runtime.block_on(gateway.store().refresh()).context("cannot load the demo")
    }

    /// Loads the rest of the history, and sends current reports, until the sender of `stop_signal` is dropped.
    pub fn run(mut self, gateway: &Gateway, stop_signal: &Receiver<()>) -> anyhow::Result<()> {
        let mut last_report = Instant::now();
        let mut is_loading = true;
        loop {
            let pause = if is_loading { Duration::ZERO } else { REPORT_INTERVAL };
            if stop_signal.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                return Ok(());
            }
            if is_loading && !self.send_history(gateway)? {
                self.runtime.block_on(gateway.ingest.refresh())?;
                let outage = gridscope_demo::outage_period(self.started);
                if let Err(error) = self.runtime.block_on(incidents::detect_past_outages(gateway, outage)) {
                    tracing::warn!(%error, "cannot record the demo's past outage as an incident");
                }
                gateway.queries.set_loading(false);
                tracing::info!("the demo's month is loaded");
                is_loading = false;
            }
            if last_report.elapsed() >= REPORT_INTERVAL {
                last_report = Instant::now();
                self.send_current(gateway)?;
            }
        }
    }

    /// Runs a GraphQL mutation as the data folder's owner.
    fn mutate(&self, gateway: &Arc<Gateway>, mutation: &str, variables: Value) -> anyhow::Result<()> {
        let request = Request::new(mutation).variables(Variables::from_json(variables));
        let execution = gridscope_graphql::execute(gateway.clone(), Identity::folder_owner(), None, request);
        if let Some(error) = self.runtime.block_on(execution).errors.first() {
            bail!("{}", error.message);
        }
        Ok(())
    }

    /// Advances the simulation to the present, and sends what has happened.
    fn send_current(&mut self, gateway: &Gateway) -> anyhow::Result<()> {
        let batches = self.grid.advance(clock::now());
        self.send(gateway, batches)
    }

    /// Sends the next part of the history. Returns false if there was no history left.
    fn send_history(&mut self, gateway: &Gateway) -> anyhow::Result<bool> {
        let batches = self.grid.next_history();
        if batches.is_empty() {
            return Ok(false);
        }
        self.send(gateway, batches)?;
        Ok(true)
    }

    /// Sends batches in the wire format, as agents do.
    fn send(&self, gateway: &Gateway, batches: Vec<SimulatedBatch>) -> anyhow::Result<()> {
        for SimulatedBatch { origin, at, batch } in batches {
            let agent = AgentInfo {
                id: format!("{:016x}", digest(&[origin])),
                host: format!("simulated {origin}"),
                version: env!("CARGO_PKG_VERSION").into(),
                sent: at,
                ..AgentInfo::default()
            };
            let agent_record = Record::Agent(agent).encode();
            let records: Vec<_> = batch.into_records().map(|record| record.encode()).collect();
            for chunk in records.chunks(UPLOAD_BATCH_SIZE) {
                let segment = wire::pack([&agent_record].into_iter().chain(chunk));
                self.runtime.block_on(gateway.agents.receive_simulated(origin, &segment, at))?;
            }
        }
        Ok(())
    }
}
