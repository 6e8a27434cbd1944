//! `up --demo`: plays the agents of a simulated grid.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::Args;
use gridscope_demo::{Grid, PERIOD_SECONDS, SimulatedBatch};
use gridscope_graphql::{Request, Variables};
use gridscope_runtime::clock;
use gridscope_schema::wire;
use gridscope_schema::wire::{AgentInfo, Record};
use gridscope_service::Gateway;
use serde_json::{Value, json};
use tokio::runtime::Handle;

const RECORDS_A_REQUEST: usize = 4000;
const PERIOD: Duration = Duration::from_secs(PERIOD_SECONDS as u64);

#[derive(Args)]
#[command(next_help_heading = "Demo")]
pub struct Options {
    /// Show a live, simulated grid instead of this host's scheduler. It is made anew at each start.
    #[arg(long)]
    pub demo: bool,
    /// Another seed gives other jobs, with the same stories.
    #[arg(long, default_value_t = 1, requires = "demo")]
    seed: u64,
    /// The size of the grid, from 0.05 to 100. At 1 it has about 4,000 cores.
    #[arg(long, default_value_t = 1.0, requires = "demo", value_parser = scale)]
    scale: f64,
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale| (0.05..=100.0).contains(scale)).ok_or("give a number from 0.05 to 100")
}

pub struct Demo {
    grid: Grid,
    scale: f64,
    anchor: i64,
    runtime: Handle,
}

impl Demo {
    /// With the truth about it.
    pub fn simulate(options: &Options) -> (Demo, Value) {
        let anchor = clock::now();
        let grid = Grid::new(options.seed, options.scale, anchor);
        let truth = grid.truth();
        (Demo { grid, scale: options.scale, anchor, runtime: Handle::current() }, truth)
    }

    fn send(&self, gateway: &Gateway, reports: Vec<SimulatedBatch>) -> anyhow::Result<()> {
        for SimulatedBatch { origin, at, batch } in reports {
            let id = format!("{:016x}", gridscope_schema::document::digest(&[origin]));
            let (host, version) = (format!("simulated {origin}"), env!("CARGO_PKG_VERSION").into());
            let agent = Record::Agent(AgentInfo { id, host, version, sent: at, ..AgentInfo::default() }).encode();
            for records in
                batch.into_records().map(|record| record.encode()).collect::<Vec<_>>().chunks(RECORDS_A_REQUEST)
            {
                self.runtime.block_on(gateway.agents.receive_simulated(
                    origin,
                    &wire::pack([&agent].into_iter().chain(records)),
                    at,
                ))?;
            }
        }
        Ok(())
    }

    fn advance(&mut self, gateway: &Gateway) -> anyhow::Result<()> {
        let reports = self.grid.advance(clock::now());
        self.send(gateway, reports)
    }

    /// Returns whether there was any.
    fn send_history(&mut self, gateway: &Gateway) -> anyhow::Result<bool> {
        let reports = self.grid.next_history();
        let has_any = !reports.is_empty();
        self.send(gateway, reports).map(|()| has_any)
    }

    /// Returns once the last day is searchable.
    pub fn load_the_present(&mut self, gateway: &Arc<Gateway>) -> anyhow::Result<()> {
        gateway.queries.set_loading(true);
        const DESCRIBE: &str = "mutation($site: String!, $links: [LinkInput!], $pledges: [PledgeInput!]) {
            describeSite(site: $site, links: $links, pledges: $pledges) }";
        const POST: &str = "mutation($notice: NewNotice!) { postNotice(notice: $notice) { id } }";
        let descriptions = gridscope_demo::site_descriptions(self.scale, self.anchor).map(|site| (DESCRIBE, site));
        for (mutation, variables) in
            descriptions.chain(gridscope_demo::notices(self.anchor).map(|it| (POST, json!({ "notice": it }))))
        {
            let request = Request::new(mutation).variables(Variables::from_json(variables));
            let answer = self.runtime.block_on(gridscope_graphql::execute(
                gateway.clone(),
                gridscope_auth::Identity::folder_owner(),
                None,
                request,
            ));
            answer.errors.first().map_or(Ok(()), |error| Err(anyhow::anyhow!("{}", error.message)))?;
        }
        while !self.grid.has_reported_last_day() {
            self.send_history(gateway)?;
        }
        self.advance(gateway)?;
        self.runtime.block_on(gateway.store().refresh()).context("cannot load the demo")
    }

    /// Loads the rest of the past, and keeps up with the present, until `stopped` is dropped.
    pub fn play(mut self, gateway: &Gateway, stopped: &Receiver<()>) -> anyhow::Result<()> {
        let (mut last, mut pause) = (Instant::now(), Duration::ZERO);
        while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            if pause.is_zero() && !self.send_history(gateway)? {
                self.runtime.block_on(gateway.ingest.refresh())?;
                gateway.queries.set_loading(false);
                tracing::info!("the demo's month is loaded");
                pause = PERIOD;
            }
            if last.elapsed() >= PERIOD {
                last = Instant::now();
                self.advance(gateway)?;
            }
        }
        Ok(())
    }
}
