//! The commands `serve`, which runs a gateway, and `up`, which also runs an agent or the demo in the same process.

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure};
use clap::Args;
use gridscope_agent::sources::watch::Scheduler;
use gridscope_auth::{Credential, Grant, LOCAL_ORIGIN, fingerprint};
use gridscope_runtime::log::note;
use gridscope_service::{Gateway, maintenance, watch};
use gridscope_transport::sign_in_socket::SignInSocket;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tracing::subscriber::NoSubscriber;

use crate::data_folder::{DEFAULT_NAME, DEMO_NAME, DataFolder, OpenDataFolder, OpenOptions};
use crate::demo::{Demo, DemoOptions};
use crate::listener::{ListenOptions, PublicServer};
use crate::local_agent::{AgentTask, LocalSink};
use crate::routes::Assets;
use crate::server_task::ServerTask;
use crate::settings::{Settings, SettingsFile};
use crate::store_location::StoreLocation;
use crate::{local_agent, routes};

/// How a gateway describes itself in the data folder's lock file.
const LOCK_PURPOSE: &str = "a gateway";
/// How long to wait for a short command to release the data folder.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);
const AGENT_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);
const NOTIFIER_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct ServeArguments {
    /// The data folder. By default ~/.local/state/gridscope, or ~/.local/state/gridscope-demo for the demo.
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Store all data in this OpenSearch or Elasticsearch cluster. The data folder remembers the choice until you pass
    /// `--store embedded`.
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    #[command(flatten)]
    listen_options: ListenOptions,
    #[command(flatten)]
    settings: SettingsFile,
}

#[derive(Args)]
pub struct UpArguments {
    #[command(flatten)]
    gateway: ServeArguments,
    #[command(flatten)]
    demo: DemoOptions,
}

/// Runs a gateway until a signal stops it.
pub fn serve(arguments: &ServeArguments, assets: Assets) -> anyhow::Result<()> {
    let setup = Setup::load(arguments, DEFAULT_NAME, assets)?;
    let opened = setup.open_folder(None)?;
    setup.run(&opened.gateway, Vec::new(), Grant::admin(LOCAL_ORIGIN))
}

/// Runs a gateway with an agent for this host, or with the demo, until a signal stops it.
pub fn up(arguments: &UpArguments, assets: Assets) -> anyhow::Result<()> {
    if arguments.demo.demo {
        up_with_demo(Setup::load(&arguments.gateway, DEMO_NAME, assets)?, &arguments.demo)
    } else {
        up_with_agent(Setup::load(&arguments.gateway, DEFAULT_NAME, assets)?)
    }
}

fn up_with_demo(setup: Setup, options: &DemoOptions) -> anyhow::Result<()> {
    let (mut demo, truth) = Demo::simulate(options);
    let opened = setup.open_folder(Some(&truth))?;
    // Logging is off while the demo's sites and agents join. Their messages would push the login link off the screen.
    tracing::subscriber::with_default(NoSubscriber::new(), || demo.load_last_day(&opened.gateway))?;
    note("Demo: a simulated grid. None of its jobs, sites or people are real.");
    let (origin, user) = gridscope_demo::VISITOR_ACCOUNT;
    let visitor_grant = Grant { user: Some(user.into()), ..Grant::admin(origin) };
    setup.run(&opened.gateway, vec![LocalSource::Demo(Box::new(demo))], visitor_grant)
}

fn up_with_agent(mut setup: Setup) -> anyhow::Result<()> {
    ensure!(
        !setup.folder.is_simulated(),
        "{} holds the demo's jobs: give another --data folder for real ones",
        setup.folder.0.display()
    );
    let schedulers = local_agent::find_schedulers(&setup.settings)?;
    let opened = setup.open_folder(None)?;
    setup.settings.assign_revision(&setup.folder.0);
    for scheduler in &schedulers {
        match scheduler {
            Scheduler::Htcondor(paths, _) => {
                note(format!("Monitoring HTCondor through {}.", paths.queue_log.display()))
            }
            Scheduler::Slurm(_) => note("Monitoring Slurm through squeue and sacct."),
        }
    }
    let sink = LocalSink { gateway: opened.gateway.clone(), runtime: Handle::current() };
    let tasks = local_agent::prepare_tasks(schedulers, &setup.settings, &setup.folder.0, &sink)?;
    let sources = tasks.into_iter().map(LocalSource::Agent).collect();
    setup.run(&opened.gateway, sources, Grant::admin(LOCAL_ORIGIN))
}

/// What a gateway is started with.
struct Setup<'a> {
    arguments: &'a ServeArguments,
    folder: DataFolder,
    settings: Settings,
    assets: Assets,
}

impl<'a> Setup<'a> {
    /// Finds the data folder, and reads and checks the settings. Nothing is created yet.
    fn load(arguments: &'a ServeArguments, default_folder_name: &str, assets: Assets) -> anyhow::Result<Setup<'a>> {
        let folder = DataFolder::given_or_default(arguments.data.as_deref(), default_folder_name)?;
        let settings = arguments.settings.load(Some(&folder.0))?;
        arguments.listen_options.check(&settings)?;
        Ok(Setup { arguments, folder, settings, assets })
    }

    /// Creates, locks and opens the data folder. Waits for a command that holds the lock, but not for another gateway.
    fn open_folder(&self, new_simulation: Option<&Value>) -> anyhow::Result<OpenDataFolder> {
        // clap does not parse `--store`, because its error message would repeat a password in the URL.
        let store: Option<StoreLocation> = match &self.arguments.store {
            Some(text) => Some(text.parse().map_err(|problem| anyhow!("--store: {problem}"))?),
            None => None,
        };
        let options =
            OpenOptions { store: store.as_ref(), cluster_settings: self.settings.store.as_ref(), new_simulation };
        self.folder.create()?;
        let began = Instant::now();
        loop {
            if let Some(opened) = self.folder.try_open(LOCK_PURPOSE, options)? {
                return Ok(opened);
            }
            let holder = self.folder.lock_holder();
            // A gateway that was just killed holds its lock a moment longer than its socket.
            let is_running_gateway = holder.starts_with(LOCK_PURPOSE) && self.folder.connect().is_ok();
            if is_running_gateway || began.elapsed() > LOCK_TIMEOUT {
                bail!("{} is in use by {holder}", self.folder.0.display());
            }
            std::thread::sleep(LOCK_POLL_INTERVAL);
        }
    }

    /// Serves until a signal arrives. `startup_grant` is the grant of the token that is printed at start-up.
    fn run(&self, gateway: &Arc<Gateway>, sources: Vec<LocalSource>, startup_grant: Grant) -> anyhow::Result<()> {
        let shutdown = gridscope_runtime::signals::shutdown()?;
        let server = self.arguments.listen_options.start(gateway, &self.folder.0, &self.settings, self.assets)?;
        let reads_this_host = sources.iter().any(|source| matches!(source, LocalSource::Agent(_)));
        let _sign_in_server = (reads_this_host && self.settings.server.sign_in_socket).then(|| serve_sign_in(&server));
        let mut threads = SourceThreads::spawn(sources, gateway);
        print_credentials(gateway, &server, startup_grant)?;
        self.print_hints()?;

        Handle::current().block_on(async {
            let mut watch = watch::run(gateway, self.settings.server.watch_interval());
            tokio::select! {
                () = shutdown => {}
                () = gateway.run_background_work() => {}
                () = maintenance::expire_daily(gateway, &self.settings.retention) => {}
                () = &mut watch => {}
                Some(_) = threads.exits.join_next() => bail!("the agent has stopped unexpectedly"),
            }
            tracing::info!("stopping");
            drop(threads.stop_signals);
            if let Some(notifier) = gateway.notifier.get() {
                // The watch keeps running meanwhile, so that it can finish the notifications that it is sending.
                tokio::select! {
                    () = watch => {}
                    _ = tokio::time::timeout(NOTIFIER_SHUTDOWN_TIMEOUT, notifier.stop()) => {}
                }
            }
            // An agent that is cut off loses nothing, because its checkpoint is behind what it has delivered.
            _ = tokio::time::timeout(AGENT_SHUTDOWN_TIMEOUT, threads.exits.join_all()).await;
            Ok(())
        })
    }

    /// Tells the user on standard error where the data is, and what to try next.
    fn print_hints(&self) -> anyhow::Result<()> {
        let folder = self.folder.0.display();
        let location = match StoreLocation::read(&self.folder.0)? {
            StoreLocation::Embedded => folder.to_string(),
            cluster => cluster.to_string(),
        };
        note(format!("The token is an admin's, and lasts until this process ends. Data is kept in {location}."));
        let program = std::env::args().next().unwrap_or_default();
        let data = if self.arguments.data.is_some() { format!(" --data {folder}") } else { String::new() };
        note(format!(
            "The link signs one browser in; `{program} open{data}` makes another. Or try `{program} status{data}`."
        ));
        Ok(())
    }
}

/// Signs this host's accounts in, if this account may listen in the sign-in folder.
fn serve_sign_in(server: &PublicServer) -> Option<ServerTask> {
    match SignInSocket::bind() {
        Ok(socket) => {
            note("This host's accounts can run `gridscope status`, and each sees its own jobs.");
            let routes = routes::for_local_accounts(server.admission.clone());
            Some(ServerTask::spawn(|stop| socket.serve(routes, stop)))
        }
        Err(error) => {
            note(format!("This host's other accounts are not signed in: {error:#}."));
            None
        }
    }
}

/// Issues the start-up token, and prints it to standard output with the gateway's URL, its pin and a login link.
fn print_credentials(gateway: &Gateway, server: &PublicServer, grant: Grant) -> anyhow::Result<()> {
    let token = gateway.tokens.issue_startup_token(grant)?;
    let mut lines = format!("url: {}\ntoken: {token}\n", server.bound_url);
    if let Some(pin) = &server.public_address.pin {
        lines.push_str(&format!("pin: {pin}\n"));
    }
    let credential = Credential::GatewayToken(fingerprint(&token));
    let create_link = gateway.sessions.create_login_link(&server.public_address.url, "start-up", credential);
    if let Ok(link) = Handle::current().block_on(create_link) {
        lines.push_str(&format!("open: {link}\n"));
    }
    // Whoever started the gateway may have closed its output, which is no reason to stop serving.
    _ = std::io::stdout().write_all(lines.as_bytes());
    Ok(())
}

/// A source of records that runs in the gateway's own process.
enum LocalSource {
    Agent(AgentTask),
    Demo(Box<Demo>),
}

impl LocalSource {
    /// Runs until the sender of `stop_signal` is dropped.
    fn run(self, sink: LocalSink, stop_signal: &mpsc::Receiver<()>) {
        match self {
            LocalSource::Agent(task) => task.run(sink, stop_signal),
            LocalSource::Demo(demo) => {
                if let Err(error) = demo.run(&sink.gateway, stop_signal) {
                    tracing::error!("{error:#}");
                }
            }
        }
    }
}

/// The threads of the local sources, one for each source.
struct SourceThreads {
    /// Dropping these senders tells the threads to stop.
    stop_signals: Vec<mpsc::Sender<()>>,
    /// A task for each thread, which finishes when the thread returns or panics.
    exits: JoinSet<()>,
}

impl SourceThreads {
    fn spawn(sources: Vec<LocalSource>, gateway: &Arc<Gateway>) -> SourceThreads {
        let mut threads = SourceThreads { stop_signals: Vec::new(), exits: JoinSet::new() };
        for source in sources {
            let (stop_sender, stop_receiver) = mpsc::channel();
            let (exit_sender, exit_receiver) = oneshot::channel::<()>();
            let sink = LocalSink { gateway: gateway.clone(), runtime: Handle::current() };
            std::thread::spawn(move || {
                let _dropped_at_exit = exit_sender;
                source.run(sink, &stop_receiver);
            });
            threads.stop_signals.push(stop_sender);
            threads.exits.spawn(async { _ = exit_receiver.await });
        }
        threads
    }
}
