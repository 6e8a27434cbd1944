//! `gridscope-agent run`: starts the reader, the node sampler, the sender and the servers, and stops them again.

use std::fs::{DirBuilder, File, TryLockError};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use clap::Args;
use gridscope_runtime::format::counted;
use gridscope_transport::listener;
use gridscope_transport::sign_in_socket::SignInSocket;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::agent::Agent;
use super::configured_sources::{ConfiguredSources, SourceArguments};
use super::gateway_client::GatewayArguments;
use super::health::Health;
use super::outbox::Outbox;
use super::reader::ReadOutcome;
use super::restrictions::RestrictionHistory;
use super::sender::{SendError, Sender};
use super::spool::Spool;
use super::{endpoints, reader, relay, sign_in};
use crate::settings::RelaySettings;
use crate::sources::node::Sampler;

const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// With `--once`, how long the agent keeps trying a gateway that it cannot reach.
const ONCE_TIMEOUT: Duration = Duration::from_secs(20);
const ONCE_MAX_RETRY_DELAY: Duration = Duration::from_secs(4);
/// When the agent stops, how long the reader has to save its checkpoint and the servers have to finish their requests.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait for the state folder's lock. An agent that was just killed holds the lock a moment longer.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

type ReaderTask = JoinHandle<anyhow::Result<ReadOutcome>>;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    gateway: GatewayArguments,
    /// The agent's state folder, which holds its spool and its checkpoints.
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    #[command(flatten)]
    source: SourceArguments,
    /// Send the current records, wait until they are searchable, and exit.
    #[arg(long)]
    once: bool,
    /// Read the scheduler's records again from the beginning, and resend the records that the gateway refused.
    #[arg(long)]
    resend: bool,
    /// Serve /healthz and /metrics at this address.
    #[arg(long, value_name = "ADDR", value_parser = listener::parse_address)]
    listen: Option<SocketAddr>,
}

/// Runs the agent until a signal stops it or, with `--once`, until everything is sent.
///
/// Returns false if `--once` was given and a record was skipped by the reader or refused by the gateway.
pub fn run(arguments: &Arguments) -> anyhow::Result<bool> {
    let state_folder = arguments.state.as_path();
    let settings = arguments.source.load_settings(Some(state_folder))?;
    let gateway = arguments.gateway.client()?;
    let mut sources = ConfiguredSources::new(&arguments.source, &settings)?;
    let _lock = lock_state_folder(state_folder)?;

    let may_have_been_stricter = sources.may_have_been_stricter_before_upgrade(state_folder);
    let history = RestrictionHistory::open(state_folder, sources.restrictions.clone(), may_have_been_stricter)?;
    sources.assign_revision(state_folder);
    let spool = Spool::open(&state_folder.join("spool"), settings.spool, sources.privacy_hash(), arguments.resend)?;
    let spool_at_start = spool.status();
    for problem in &spool_at_start.problems {
        tracing::warn!("{problem}");
    }
    let agent = Arc::new(Agent {
        sources,
        outbox: Outbox::new(spool),
        gateway,
        health: Health::default(),
        restriction_history: Mutex::new(history),
    });
    log_start(&agent, arguments);

    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    if let Some(node) = &agent.sources.node {
        let sampler = Sampler::start(node, runtime.handle(), !arguments.once)?;
        run_sampler(sampler, &agent, arguments.once)?;
    }
    let result = runtime.block_on(run_until_stopped(&agent, arguments, settings.relay.as_ref()));
    // The reader may be stuck in a command or a file. Abandoning it loses no records.
    runtime.shutdown_background();

    agent.outbox.spool.drop_unwritten_samples();
    let spool_at_end = agent.outbox.spool.status().report;
    if let Err(error) = result {
        if spool_at_end.records == 0 {
            return Err(error);
        }
        bail!("{error:#}. The spool keeps {} for the next run", counted(spool_at_end.records, "record"));
    }
    tracing::info!(
        sent = agent.health.sent_records.get(),
        waiting = spool_at_end.records,
        dropped_samples = spool_at_end.dropped_samples,
        "stopped"
    );
    let has_refused = spool_at_end.refused_records > spool_at_start.report.refused_records;
    let has_skipped = agent.outbox.skipped_records.load(Relaxed) > 0;
    let is_complete = !has_refused && !has_skipped;
    Ok(is_complete || !arguments.once)
}

fn log_start(agent: &Agent, arguments: &Arguments) {
    let settings_file = match arguments.source.settings_file(Some(&arguments.state)) {
        Some(path) => path.display().to_string(),
        None => "none".into(),
    };
    tracing::info!(
        settings = settings_file,
        has_privacy_settings = !agent.sources.restrictions.is_empty(),
        gateway = %agent.gateway.url,
        source = agent.sources.description(),
        "starting"
    );
}

/// Creates the state folder if needed, and locks it. The lock lasts as long as the returned file is open.
fn lock_state_folder(folder: &Path) -> anyhow::Result<File> {
    let cannot_use = || format!("cannot use {} as the agent's state folder", folder.display());
    DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(cannot_use)?;
    let file = File::options().create(true).append(true).open(folder.join("agent.lock")).with_context(cannot_use)?;
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(50))
            }
            Err(TryLockError::WouldBlock) => bail!("another agent is running on {}", folder.display()),
            Err(error) => return Err(error).with_context(cannot_use),
        }
    }
}

/// With `once`, samples the node and returns. Otherwise starts a thread that samples until the process ends.
fn run_sampler(mut sampler: Sampler, agent: &Arc<Agent>, once: bool) -> anyhow::Result<()> {
    // The epoch matters only for heartbeats and queue snapshots, and the sampler produces neither.
    const NO_EPOCH: u64 = 0;
    if once {
        return sampler.sample_once(&mut agent.sink(NO_EPOCH));
    }
    let agent = agent.clone();
    std::thread::spawn(move || sampler.run(&mut agent.sink(NO_EPOCH), || true));
    Ok(())
}

/// Runs the servers, the reader and the sender until the forwarding ends or a signal arrives, and then stops them.
async fn run_until_stopped(
    agent: &Arc<Agent>,
    arguments: &Arguments,
    relay_settings: Option<&RelaySettings>,
) -> anyhow::Result<()> {
    let shutdown_signal = gridscope_runtime::signals::shutdown()?;
    let stop = CancellationToken::new();
    let servers = start_servers(agent, arguments, relay_settings, &stop).await?;
    let mut reader_task = None;
    let result = tokio::select! {
        result = read_and_send(agent, arguments, &stop, &mut reader_task) => result,
        () = shutdown_signal => {
            if arguments.once { Err(anyhow::anyhow!("stopped before all was sent")) } else { Ok(()) }
        }
    };
    stop.cancel();
    agent.outbox.spool.close();
    let wait_for_tasks = async {
        if let Some(task) = reader_task {
            _ = task.await;
        }
        for server in servers {
            _ = server.await;
        }
    };
    _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, wait_for_tasks).await;
    result
}

/// Starts the health endpoints and the relay, where those are configured, and the sign-in socket of a scheduler's agent.
async fn start_servers(
    agent: &Arc<Agent>,
    arguments: &Arguments,
    relay_settings: Option<&RelaySettings>,
    stop: &CancellationToken,
) -> anyhow::Result<Vec<JoinHandle<()>>> {
    let mut servers = Vec::new();
    if let Some(address) = arguments.listen {
        let socket = listener::bind(address).await?;
        tracing::info!(address = %socket.local_addr()?, "answering /healthz and /metrics");
        servers.push(tokio::spawn(listener::serve(socket, None, endpoints::routes(agent.clone()), stop.clone())));
    }
    if let Some(settings) = relay_settings
        && !arguments.once
    {
        servers.push(relay::start(settings, &arguments.state, agent.clone(), stop.clone()).await?);
    }
    if agent.sources.scheduler.is_some() && !arguments.once {
        match SignInSocket::bind() {
            Ok(socket) => {
                let (gateway, privacy) = (arguments.gateway.client()?, agent.sources.privacy.clone());
                servers.push(tokio::spawn(sign_in::serve(socket, gateway, privacy, stop.clone())));
            }
            Err(error) => tracing::info!("this host's accounts are not signed in: {error:#}"),
        }
    }
    Ok(servers)
}

fn start_reader(agent: &Arc<Agent>, arguments: &Arguments, stop: &CancellationToken) -> ReaderTask {
    let agent = agent.clone();
    let state_folder = arguments.state.clone();
    let once = arguments.once;
    let stop = stop.clone();
    tokio::task::spawn_blocking(move || reader::read(&agent, &state_folder, once, &stop))
}

/// Keeps a reader running, and sends the outbox to the gateway. Without `--once`, returns only if the reader fails.
///
/// The running reader is kept in `reader_task`, so that the caller can wait for it after dropping this future.
async fn read_and_send(
    agent: &Arc<Agent>,
    arguments: &Arguments,
    stop: &CancellationToken,
    reader_task: &mut Option<ReaderTask>,
) -> anyhow::Result<()> {
    let spool = &agent.outbox.spool;
    let mut sender = Sender::new(agent);
    let max_retry_delay = if arguments.once { ONCE_MAX_RETRY_DELAY } else { MAX_RETRY_DELAY };
    // The epoch in which the last reader finished. If a new epoch has started since, the sources are read again.
    let mut finished_epoch = None;
    let mut source_problem = None;
    loop {
        if let Some(task) = reader_task.take_if(|task| task.is_finished()) {
            let outcome = task.await??;
            finished_epoch = Some(outcome.epoch);
            source_problem = outcome.source_problem;
        }
        if reader_task.is_none() && finished_epoch != Some(spool.ledger.epoch()) {
            *reader_task = Some(start_reader(agent, arguments, stop));
        }
        let is_last_request = reader_task.is_none() && spool.is_empty();
        let result =
            if is_last_request { sender.send_and_await_searchable().await } else { sender.send_if_due().await };
        match result {
            Ok(()) if is_last_request && finished_epoch == Some(spool.ledger.epoch()) => break,
            Ok(()) => {}
            Err(error) if arguments.once && ends_single_run(&error, sender.failing_for()) => bail!(error.message),
            Err(error) => tokio::time::sleep(sender.retry_delay(&error, max_retry_delay)).await,
        }
    }
    match source_problem {
        Some(problem) => bail!(problem),
        None => Ok(()),
    }
}

/// Returns whether `--once` gives up after `error`, when requests have been failing for `failing_for`.
fn ends_single_run(error: &SendError, failing_for: Duration) -> bool {
    error.is_permanent || failing_for.saturating_add(error.retry_after.unwrap_or_default()) > ONCE_TIMEOUT
}
