//! `gridscope-agent run`: a [`reader`] fills the [`outbox`], and a [`sender`] empties it over the [`link`].

mod health;
mod link;
mod outbox;
pub mod preview;
pub(crate) mod privacy;
mod reader;
mod relay;
pub mod restrictions;
mod sender;
mod source;
mod spool;

use std::fs::{File, TryLockError};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use clap::Args;
use gridscope_runtime::format::counted;
use gridscope_schema::wire::{AgentReport, SpoolReport};
use gridscope_transport::client::Url;
use gridscope_transport::pin::Pin;
use gridscope_transport::{client, listener};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use self::health::Health;
use self::link::Link;
use self::outbox::{Outbox, SpoolSink};
pub use self::relay::RelaySettings;
use self::sender::Sender;
use crate::forward::restrictions::Remembered;
use crate::forward::source::{Source, SourceArguments};
use crate::forward::spool::{Load, Spool};
use crate::sources::node::Sampler;
use crate::sources::settings::take_revision;
use crate::sources::watch::Scheduler;

const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);
/// How long `--once` keeps trying a gateway that cannot be reached.
const ONCE_PATIENCE: Duration = Duration::from_secs(20);
/// How long the reader gets to save its position, and the relay to answer, when the agent stops.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Arguments {
    /// The gateway's address, or a relay's.
    #[arg(long, value_name = "URL", env = "GRIDSCOPE_URL", value_parser = client::parse_url)]
    gateway: Url,
    /// Know the gateway by this key, not by a CA. `gridscope invite` prints it.
    #[arg(long, value_name = "sha256//...", env = "GRIDSCOPE_PIN")]
    pin: Option<Pin>,
    /// The file with this agent's token. Otherwise BEARER_TOKEN, the X509 variables or the host certificate is used.
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The agent's own folder, for its spool and its positions.
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    #[command(flatten)]
    source: SourceArguments,
    /// Send what there is, and return when it is searchable.
    #[arg(long)]
    once: bool,
    /// Read the scheduler's records from their start, and offer the records that were set aside again.
    #[arg(long)]
    resend: bool,
    /// Answer /healthz and /metrics at this address.
    #[arg(long, value_name = "ADDR", value_parser = listener::parse_address)]
    listen: Option<SocketAddr>,
}

struct Shared {
    source: Source,
    outbox: Outbox,
    link: Link,
    health: Health,
    remembered: Mutex<Remembered>,
}

impl Shared {
    fn report(&self, load: &Load) -> AgentReport {
        let (spool, mut problems) = self.outbox.spool.report(load);
        problems.extend(self.outbox.source_problems());
        let ledger = &self.outbox.spool.ledger;
        AgentReport {
            id: ledger.id(),
            acknowledged: ledger.acknowledged(),
            spool,
            problems,
            privacy: Some(self.remembered.lock().report.clone()),
            schedulers: self.outbox.schedulers(),
            ..self.source.introduction()
        }
    }
}

/// Returns whether every record that was read is at the gateway, or still on its way.
pub fn run(arguments: &Arguments) -> anyhow::Result<bool> {
    let settings = arguments.source.settings(Some(&arguments.state))?;
    let link = Link::new(arguments.gateway.clone(), arguments.pin, arguments.token_file.clone())?;
    let mut source = Source::new(&arguments.source, &settings)?;
    let _lock = lock(&arguments.state)?;
    let is_changed_by_upgrade = source.is_changed_by_upgrade(&arguments.state);
    let remembered = Remembered::open(&arguments.state, source.restrictions.clone(), is_changed_by_upgrade)?.into();
    let revision = |digest: u64| take_revision(&arguments.state, digest ^ source.privacy.digest());
    match &mut source.scheduler {
        Some(Scheduler::Htcondor(_, settings)) => settings.revision = revision(settings.digest()),
        Some(Scheduler::Slurm(settings)) => settings.revision = revision(settings.digest()),
        None => {}
    }
    let spool = Spool::open(&arguments.state.join("spool"), settings.spool, source.discretion(), arguments.resend)?;
    let (SpoolReport { set_aside, .. }, problems) = spool.report(&Load::default());
    problems.iter().for_each(|problem| tracing::warn!("{problem}"));
    let file =
        arguments.source.settings_file(Some(&arguments.state)).map_or("none".into(), |path| path.display().to_string());
    tracing::info!(settings = file, keeps_back = !source.restrictions.is_empty(), gateway = %link.url, source = source.introduction().source, "starting");
    let shared = Arc::new(Shared { source, outbox: Outbox::new(spool), link, health: Health::default(), remembered });

    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    if let Some(node) = &shared.source.node {
        start_sampling(Sampler::start(node, runtime.handle(), !arguments.once)?, &shared, arguments.once)?;
    }
    let result = runtime.block_on(work(&shared, arguments, settings.relay.as_ref()));
    // A reader that is stuck in a command or a file loses nothing by being cut off.
    runtime.shutdown_background();
    shared.outbox.spool.drop_unwritten_samples();
    let (left, _) = shared.outbox.spool.report(&Load::default());
    result.map_err(|error| match left.records {
        0 => error,
        waiting => anyhow::anyhow!("{error:#}. The spool keeps {} for the next run", counted(waiting, "record")),
    })?;
    tracing::info!(
        sent = shared.health.sent_records.get(),
        waiting = left.records,
        dropped_samples = left.dropped_samples,
        "stopped"
    );
    Ok(!arguments.once || (left.set_aside <= set_aside && shared.outbox.skipped_records.load(Relaxed) == 0))
}

/// It ends with the process. With `once`, it has ended when this returns.
fn start_sampling(mut sampler: Sampler, shared: &Arc<Shared>, once: bool) -> anyhow::Result<()> {
    fn sink(shared: &Shared) -> SpoolSink<'_> {
        SpoolSink { outbox: &shared.outbox, privacy: &shared.source.privacy, round: 0 }
    }
    if once {
        return sampler.sample_once(&mut sink(shared));
    }
    let shared = shared.clone();
    std::thread::spawn(move || sampler.run(&mut sink(&shared), || true));
    Ok(())
}

fn lock(folder: &Path) -> anyhow::Result<File> {
    let unusable = || format!("cannot use {} as the agent's state folder", folder.display());
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(unusable)?;
    let file = File::options().create(true).append(true).open(folder.join("agent.lock")).with_context(unusable)?;
    // An agent that was just killed holds its lock a moment longer.
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if began.elapsed() < Duration::from_secs(2) => {
                std::thread::sleep(Duration::from_millis(50))
            }
            Err(TryLockError::WouldBlock) => bail!("another agent is running on {}", folder.display()),
            other => return other.map(|()| file).with_context(unusable),
        }
    }
}

async fn work(shared: &Arc<Shared>, arguments: &Arguments, relay: Option<&RelaySettings>) -> anyhow::Result<()> {
    let shutdown = gridscope_runtime::signals::shutdown()?;
    let stop = CancellationToken::new();
    let mut servers = Vec::new();
    if let Some(address) = arguments.listen {
        let port = listener::bind(address).await?;
        tracing::info!(address = %port.local_addr()?, "answering /healthz and /metrics");
        servers.push(tokio::spawn(listener::serve(port, None, health::routes(shared.clone()), stop.clone())));
    }
    if let Some(relay) = relay.filter(|_| !arguments.once) {
        servers.push(tokio::spawn(relay::start(relay, &arguments.state, shared.clone(), stop.clone()).await?));
    }
    let start_reader = || {
        let (shared, stop, once) = (shared.clone(), stop.clone(), arguments.once);
        let state = arguments.state.clone();
        tokio::task::spawn_blocking(move || reader::read(&shared, &state, once, &stop))
    };
    let mut reading = None;
    let result = tokio::select! {
        result = forward(shared, arguments.once, &mut reading, start_reader) => result,
        () = shutdown => match arguments.once {
            true => Err(anyhow::anyhow!("stopped before all was sent")),
            false => Ok(()),
        },
    };
    stop.cancel();
    shared.outbox.spool.close();
    let ending = async {
        if let Some(reader) = reading {
            _ = reader.await;
        }
        for server in servers {
            _ = server.await;
        }
    };
    _ = tokio::time::timeout(GRACE, ending).await;
    result
}

type Reader = JoinHandle<anyhow::Result<reader::Ending>>;

/// Returns only with `once`, or when the reader fails.
async fn forward(
    shared: &Shared,
    once: bool,
    reading: &mut Option<Reader>,
    start_reader: impl Fn() -> Reader,
) -> anyhow::Result<()> {
    let (spool, mut sender) = (&shared.outbox.spool, Sender::new(shared));
    let (mut read_in, mut unread) = (None, None);
    loop {
        if let Some(reader) = reading.take_if(|reader| reader.is_finished()) {
            let ending = reader.await??;
            (read_in, unread) = (Some(ending.round), ending.unread);
        }
        if reading.is_none() && read_in != Some(spool.ledger.round()) {
            *reading = Some(start_reader());
        }
        let is_last = reading.is_none() && spool.is_empty();
        let result = if is_last { sender.send(true).await } else { sender.step().await };
        match result {
            Ok(()) if is_last && read_in == Some(spool.ledger.round()) => {
                return unread.map_or(Ok(()), |problem| bail!(problem));
            }
            Ok(()) => {}
            Err(setback)
                if once
                    && (setback.is_refusal
                        || sender.failing_for() + setback.retry_after.unwrap_or_default() > ONCE_PATIENCE) =>
            {
                bail!(setback.message)
            }
            Err(setback) => {
                tokio::time::sleep(
                    sender.pause_after(&setback, if once { ONCE_PATIENCE / 5 } else { LONGEST_BACK_OFF }),
                )
                .await
            }
        }
    }
}
