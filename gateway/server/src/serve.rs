//! `up` and `serve`.

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::bail;
use clap::Args;
use gridscope_agent::sources::watch::Scheduler;
use gridscope_auth::{Basis, Grant, LOCAL_ORIGIN, fingerprint};
use gridscope_runtime::log::note;
use gridscope_service::Gateway;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::data_folder::{DEFAULT, DEMO, DataFolder, Opening, Owner};
use crate::demo::Demo;
use crate::listening::Listening;
use crate::local_agent::{LocalSink, Task};
use crate::settings::{Settings, SettingsFile};
use crate::store_choice::StoreChoice;
use crate::{Assets, demo, local_agent};

/// How long to wait for a short command to let go of the data folder.
const PATIENCE: Duration = Duration::from_secs(10);
const AGENT_GRACE: Duration = Duration::from_secs(3);
const NOTIFIER_GRACE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct ServeArguments {
    /// The data folder. By default ~/.local/state/gridscope, or gridscope-demo beside it.
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Keep everything in this OpenSearch or Elasticsearch cluster. The data folder remembers it, until `--store embedded`.
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    #[command(flatten)]
    listening: Listening,
    #[command(flatten)]
    settings: SettingsFile,
}

#[derive(Args)]
pub struct UpArguments {
    #[command(flatten)]
    gateway: ServeArguments,
    #[command(flatten)]
    demo: demo::Options,
}

pub fn serve(arguments: &ServeArguments, assets: Assets) -> anyhow::Result<()> {
    let folder = DataFolder::or_default(arguments.data.as_deref(), DEFAULT)?;
    let settings = arguments.settings.load(Some(&folder.0))?;
    arguments.listening.check(&settings)?;
    let owner = own(&folder, arguments, &settings, None)?;
    run(&owner.gateway, &folder, arguments, &settings, assets, vec![Feed::Nothing])
}

pub fn up(UpArguments { demo: options, gateway: arguments }: &UpArguments, assets: Assets) -> anyhow::Result<()> {
    let folder = DataFolder::or_default(arguments.data.as_deref(), if options.demo { DEMO } else { DEFAULT })?;
    let mut settings = arguments.settings.load(Some(&folder.0))?;
    arguments.listening.check(&settings)?;
    if options.demo {
        let (mut demo, truth) = Demo::simulate(options);
        let owner = own(&folder, arguments, &settings, Some(&truth))?;
        // Its sites and agents joining would push the link off the screen.
        tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), || {
            demo.load_the_present(&owner.gateway)
        })?;
        note("Demo: a simulated grid. None of its jobs, sites or people are real.");
        return run(&owner.gateway, &folder, arguments, &settings, assets, vec![Feed::Demo(demo.into())]);
    }
    anyhow::ensure!(
        !folder.is_simulated(),
        "{} holds the demo's jobs: give another --data folder for real ones",
        folder.0.display()
    );
    let schedulers = local_agent::schedulers(&settings)?;
    let owner = own(&folder, arguments, &settings, None)?;
    settings.take_revision(&folder.0);
    for scheduler in &schedulers {
        note(match scheduler {
            Scheduler::Htcondor(paths, _) => format!("Monitoring HTCondor through {}.", paths.queue_log.display()),
            Scheduler::Slurm(_) => "Monitoring Slurm through squeue and sacct.".into(),
        });
    }
    let sink = LocalSink { gateway: owner.gateway.clone(), runtime: Handle::current() };
    let tasks = local_agent::tasks(schedulers, &settings, &folder.0, &sink)?;
    run(&owner.gateway, &folder, arguments, &settings, assets, tasks.into_iter().map(Feed::Agent).collect())
}

fn own(
    folder: &DataFolder,
    arguments: &ServeArguments,
    settings: &Settings,
    new_simulation: Option<&Value>,
) -> anyhow::Result<Owner> {
    // Not parsed by clap, whose message would repeat a password in the address.
    let store = arguments
        .store
        .as_deref()
        .map(str::parse)
        .transpose()
        .map_err(|problem| anyhow::anyhow!("--store: {problem}"))?;
    let opening = Opening { store: store.as_ref(), settings: settings.store.as_ref(), new_simulation };
    folder.create()?;
    let began = Instant::now();
    loop {
        if let Some(owner) = folder.try_own("a gateway", opening)? {
            return Ok(owner);
        }
        let holder = folder.holder();
        // A gateway that was just killed holds its lock a moment longer than its socket.
        if (holder.starts_with("a gateway") && folder.connect().is_ok()) || began.elapsed() > PATIENCE {
            bail!("{} is in use by {holder}", folder.0.display());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// What sends records from within the process.
enum Feed {
    Nothing,
    Agent(Task),
    Demo(Box<Demo>),
}

/// Serves until a signal says to stop.
fn run(
    gateway: &Arc<Gateway>,
    folder: &DataFolder,
    arguments: &ServeArguments,
    settings: &Settings,
    assets: Assets,
    feeds: Vec<Feed>,
) -> anyhow::Result<()> {
    let runtime = Handle::current();
    let shutdown = gridscope_runtime::signals::shutdown()?;
    let serving = arguments.listening.start(gateway, &folder.0, settings, assets)?;

    let grant = match feeds[..] {
        [Feed::Demo(_)] => Grant {
            user: Some(gridscope_demo::VISITOR_ACCOUNT.1.into()),
            ..Grant::admin(gridscope_demo::VISITOR_ACCOUNT.0)
        },
        _ => Grant::admin(LOCAL_ORIGIN),
    };
    let (mut stops, mut threads) = (Vec::new(), JoinSet::new());
    for feed in feeds {
        let ((stop, stopped), (alive, ended)) = (mpsc::channel::<()>(), tokio::sync::oneshot::channel::<()>());
        let sink = LocalSink { gateway: gateway.clone(), runtime: runtime.clone() };
        std::thread::spawn(move || {
            let _alive = alive;
            match feed {
                Feed::Nothing => _ = stopped.recv(),
                Feed::Agent(task) => task.run(sink, &stopped),
                Feed::Demo(demo) => {
                    _ = demo.play(&sink.gateway, &stopped).inspect_err(|error| tracing::error!("{error:#}"))
                }
            }
        });
        stops.push(stop);
        threads.spawn(ended);
    }

    let token = gateway.tokens.issue_for_this_run(grant)?;
    let link =
        runtime.block_on(gateway.sessions.link(&serving.address.url, "start-up", Basis::OwnToken(fingerprint(&token))));
    let link = link.map(|link| format!("open: {link}\n")).unwrap_or_default();
    // Whoever started the gateway may have stopped listening, which is no reason to stop serving.
    let pin = serving.address.pin.as_ref().map(|pin| format!("pin: {pin}\n")).unwrap_or_default();
    _ = write!(std::io::stdout(), "url: {}\ntoken: {token}\n{pin}{link}", serving.url);
    let data = if arguments.data.is_some() { format!(" --data {}", folder.0.display()) } else { String::new() };
    let program = std::env::args().next().unwrap_or_default();
    let place = match StoreChoice::of(&folder.0)? {
        StoreChoice::Embedded => folder.0.display().to_string(),
        cluster => cluster.to_string(),
    };
    note(format!("The token is an admin's, and lasts until this process ends. Data is kept in {place}."));
    note(format!(
        "The link signs one browser in; `{program} open{data}` makes another. Or try `{program} status{data}`."
    ));

    runtime.block_on(async {
        let mut watch =
            gridscope_service::watch::run(gateway, Duration::from_secs(settings.server.watch_seconds.get().into()));
        tokio::select! {
            () = shutdown => {}
            () = gateway.run_background_work() => {}
            () = gridscope_service::maintenance::retain(gateway, &settings.retention) => {}
            () = &mut watch => {}
            _ = threads.join_next() => bail!("the agent has stopped unexpectedly"),
        }
        tracing::info!("stopping");
        drop(stops);
        if let Some(notifier) = gateway.notifier.get() {
            tokio::select! {
                () = watch => {}
                _ = tokio::time::timeout(NOTIFIER_GRACE, notifier.stop()) => {}
            }
        }
        // An agent that is cut off loses nothing: its checkpoint is behind what it has delivered.
        _ = tokio::time::timeout(AGENT_GRACE, threads.join_all()).await;
        Ok(())
    })
}
