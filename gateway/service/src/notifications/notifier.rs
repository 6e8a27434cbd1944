//! Fills each recipient's outbox, and sends the messages that are due.

use std::sync::Arc;
use std::time::Duration;

use gridscope_auth::Tokens;
use gridscope_auth::grid::Verifier;
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_store::RecordStore;
use gridscope_store::query::Filter;
use gridscope_store::records::Records;
use tokio::sync::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

use super::alerts::AlertSender;
use super::channels::{AlertReceiver, Hook, Mailer, Message, Undelivered};
use super::outbox::{Outbox, OutboxHandle, WebhookFingerprints};
use super::recipient::{Channel, Recipient};
use super::settings::NotifySettings;
use super::subscriber::Subscriber;
use super::{collect, message, short_hash};
use crate::Result;
use crate::background::{Tick, isolated};
use crate::query::QueryContext;

/// How long a gateway that is stopping waits for a delivery that has begun.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Notifier {
    settings: NotifySettings,
    mailer: Option<Box<dyn Mailer>>,
    /// One hook for each webhook in the settings, in the same order.
    hooks: Vec<Box<dyn Hook>>,
    alert_senders: Vec<AlertSender>,
    /// Tells whether a subscriber's certificate has been revoked. `None` if the gateway does not serve HTTPS.
    verifier: Option<Arc<Verifier>>,
    stopping: CancellationToken,
    /// Held for reading from the lease of an outbox until the result of the delivery is stored.
    delivery_lock: RwLock<()>,
    inheritance_lock: Mutex<()>,
}

/// The clients for the servers in the settings. The lists are in the order of the settings.
#[derive(Default)]
pub struct Channels {
    pub mailer: Option<Box<dyn Mailer>>,
    pub hooks: Vec<Box<dyn Hook>>,
    pub alert_receivers: Vec<Box<dyn AlertReceiver>>,
}

/// One server to which notifications go. Each has a task of its own, so that a server that hangs delays no other.
#[derive(Clone, Copy)]
pub(crate) enum Route {
    Mail,
    /// The position of a webhook in the settings.
    Webhook(usize),
    Alertmanager(usize),
}

/// What is known about a recipient's server after the recipient has been handled.
#[derive(PartialEq)]
enum ServerState {
    /// The server worked, refused only this recipient, or was not contacted.
    PresumedUp,
    Down,
}

impl Notifier {
    pub fn new(settings: &NotifySettings, channels: Channels, verifier: Option<Arc<Verifier>>) -> Notifier {
        let Channels { mailer, hooks, alert_receivers } = channels;
        let alertmanagers = settings.alertmanagers.iter().cloned().zip(alert_receivers);
        Notifier {
            settings: settings.clone(),
            mailer,
            hooks,
            alert_senders: alertmanagers.map(|(settings, receiver)| AlertSender::new(settings, receiver)).collect(),
            verifier,
            stopping: CancellationToken::new(),
            delivery_lock: RwLock::default(),
            inheritance_lock: Mutex::default(),
        }
    }

    pub(crate) fn routes(&self) -> Vec<Route> {
        let mail = self.mailer.iter().map(|_| Route::Mail);
        let webhooks = (0..self.hooks.len()).map(Route::Webhook);
        mail.chain(webhooks).chain((0..self.alert_senders.len()).map(Route::Alertmanager)).collect()
    }

    pub(super) fn mailer(&self) -> Option<&dyn Mailer> {
        self.mailer.as_deref()
    }

    pub(super) fn verifier(&self) -> Option<&Verifier> {
        self.verifier.as_deref()
    }

    fn pause_seconds(&self) -> i64 {
        self.settings.pause_seconds.into()
    }

    /// Prevents further deliveries, and returns once the results of the current deliveries are stored.
    ///
    /// The task that sends notifications must keep running meanwhile.
    pub async fn stop(&self) {
        self.stopping.cancel();
        drop(self.delivery_lock.write().await);
    }

    /// Sends what is due through one route. Returns a message for each failure.
    ///
    /// `context` must see all jobs, as do the admins who set up webhooks.
    pub(crate) async fn notify_through(
        &self,
        route: Route,
        context: &QueryContext,
        tokens: &Tokens,
        tick: Tick,
    ) -> Vec<String> {
        let mut problems = Vec::new();
        match route {
            Route::Mail => self.notify_subscribers(context, tokens, tick, &mut problems).await,
            Route::Webhook(index) => self.notify_webhook(index, context, tick, &mut problems).await,
            Route::Alertmanager(index) => {
                problems.extend(isolated(self.alert_senders[index].send(context, tick.period_seconds)).await.err());
            }
        }
        problems
    }

    async fn notify_webhook(&self, index: usize, context: &QueryContext, tick: Tick, problems: &mut Vec<String>) {
        let webhooks = self.webhook_recipients(context.now);
        let recipient = &webhooks[index];
        let work = async {
            {
                // Two new webhooks must not both inherit one outbox.
                let _inheriting = self.inheritance_lock.lock().await;
                inherit_outbox(context.records(), recipient, &webhooks).await?;
            }
            self.notify(context, tick, recipient, problems).await
        };
        if let Err(problem) = isolated(work).await {
            problems.push(format!("{}: {problem}", recipient.key));
        }
    }

    fn webhook_recipients(&self, now: UnixSeconds) -> Vec<Recipient<'_>> {
        let mut recipients = Vec::new();
        for (hook, webhook) in self.hooks.iter().zip(&self.settings.webhooks) {
            let fingerprints =
                WebhookFingerprints { url: short_hash(&webhook.url), selection: short_hash(&webhook.selection_json()) };
            recipients.push(Recipient {
                key: format!("webhook {} {}", hook.host(), short_hash(&webhook.identity_json())),
                channel: Some(Channel::Webhook(hook.as_ref())),
                jobs: webhook.job_filter(),
                events: &webhook.events,
                sites: &webhook.sites,
                led_projects: &[],
                since: now,
                webhook: Some(fingerprints),
            });
        }
        recipients
    }

    async fn notify_subscribers(
        &self,
        context: &QueryContext,
        tokens: &Tokens,
        tick: Tick,
        problems: &mut Vec<String>,
    ) {
        let Some(mailer) = self.mailer() else { return };
        let subscribers = match isolated(Subscriber::list(context.records())).await {
            Ok(subscribers) => subscribers,
            Err(problem) => {
                problems.push(problem);
                return;
            }
        };
        let mut is_server_down = false;
        for (key, subscriber) in subscribers {
            let recipient = Recipient {
                key,
                channel: (!is_server_down).then_some(Channel::Mail { mailer, address: &subscriber.address }),
                jobs: subscriber.person.scope().restrict(Filter::EVERYTHING),
                events: &subscriber.events,
                sites: &subscriber.sites,
                led_projects: &subscriber.led_projects,
                since: subscriber.since,
                webhook: None,
            };
            let work = async {
                if !subscriber.is_confirmed() || subscriber.has_lapsed(tokens, self.verifier(), context.now).await? {
                    return Ok(ServerState::PresumedUp);
                }
                self.notify(&context.on_behalf_of(&subscriber.person), tick, &recipient, problems).await
            };
            match isolated(work).await {
                Ok(server) => is_server_down |= server == ServerState::Down,
                Err(problem) => problems.push(format!("subscription {}: {problem}", recipient.key)),
            }
        }
    }

    /// Adds the new items to a recipient's outbox, and sends a message if one is due.
    async fn notify(
        &self,
        context: &QueryContext,
        tick: Tick,
        recipient: &Recipient<'_>,
        problems: &mut Vec<String>,
    ) -> Result<ServerState> {
        let mut handle = OutboxHandle::load(context.records(), &recipient.key).await?;
        let mut outbox = handle.outbox_or_new(recipient.since);
        if outbox.is_leased(context.now) {
            return Ok(ServerState::PresumedUp);
        }
        problems.extend(self.fill_outbox(context, tick, recipient, &mut outbox).await);
        if !handle.save(&outbox).await? || !outbox.is_due(context.now) {
            return Ok(ServerState::PresumedUp);
        }
        let Some(channel) = &recipient.channel else { return Ok(ServerState::Down) };
        // A webhook's readers are not the jobs' owners.
        let webhook_context = recipient.webhook.is_some().then(|| context.without_files());
        let message =
            message::compose(webhook_context.as_ref().unwrap_or(context), &outbox.pending, outbox.omitted_count)
                .await?;

        let _delivering = self.delivery_lock.read().await;
        outbox.lease(clock::now());
        if self.stopping.is_cancelled() || !handle.save(&outbox).await? {
            return Ok(ServerState::PresumedUp);
        }
        let server = match message {
            Some(message) => self.deliver(&recipient.key, channel, message, &mut outbox).await,
            None => {
                // All pending items were incidents that have been silenced since.
                outbox.mark_sent(clock::now(), 0);
                ServerState::PresumedUp
            }
        };
        outbox.release();
        handle.save(&outbox).await?;
        Ok(server)
    }

    /// Adds the recipient's new items to `outbox`. Returns a message for each kind of item that could not be collected.
    async fn fill_outbox(
        &self,
        context: &QueryContext,
        tick: Tick,
        recipient: &Recipient<'_>,
        outbox: &mut Outbox,
    ) -> Vec<String> {
        outbox.webhook.clone_from(&recipient.webhook);
        outbox.correct_future_times(context.now, self.pause_seconds());
        // A clock that has just been set may be wrong about the week.
        let digest_week = tick.is_settled().then(|| self.settings.digest.last_full_week(context.now));
        let collected = collect::new_items(context, recipient, outbox, digest_week).await;
        outbox.add_items(collected.items);
        if collected.problems.is_empty() && tick.is_clock_trusted() {
            outbox.mark_searched(context.now);
        }
        collected.problems
    }

    /// Sends a message, and records the result in `outbox`. `key` names the recipient in the log.
    async fn deliver(&self, key: &str, channel: &Channel<'_>, message: Message, outbox: &mut Outbox) -> ServerState {
        match self.unless_stopped(channel.send(message)).await {
            Some(Ok(())) => {
                tracing::info!(recipient = key, items = outbox.pending.len(), "sent a notification");
                outbox.mark_sent(clock::now(), self.pause_seconds());
            }
            Some(Err(Undelivered { problem, is_general })) => {
                tracing::warn!(recipient = key, problem, "cannot send a notification; trying again later");
                outbox.mark_failed(clock::now(), problem);
                if is_general {
                    return ServerState::Down;
                }
            }
            None => tracing::info!(recipient = key, "a notification will be sent after the next start"),
        }
        ServerState::PresumedUp
    }

    /// Awaits a delivery. Returns `None` if the gateway is stopping and [`STOP_TIMEOUT`] has passed.
    async fn unless_stopped<T>(&self, delivery: impl Future<Output = T>) -> Option<T> {
        let stop_deadline = async {
            self.stopping.cancelled().await;
            tokio::time::sleep(STOP_TIMEOUT).await;
        };
        tokio::select! {
            result = delivery => Some(result),
            () = stop_deadline => None,
        }
    }
}

/// How alike two webhooks are. The same address ranks above the same selection.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Similarity {
    has_same_url: bool,
    has_same_selection: bool,
}

/// Gives a webhook that has no outbox the outbox that it had before its settings changed.
///
/// A webhook's key is a hash of its settings. The former outbox belongs to no configured webhook, and has either the
/// same address or the same selection.
async fn inherit_outbox(store: &dyn RecordStore, heir: &Recipient<'_>, configured: &[Recipient<'_>]) -> Result<()> {
    let Some(fingerprints) = &heir.webhook else { return Ok(()) };
    let mut handle = OutboxHandle::load(store, &heir.key).await?;
    if !handle.is_absent() {
        return Ok(());
    }
    let outboxes = Records::<Outbox>::new(store);
    let mut candidates = Vec::new();
    for (key, outbox) in outboxes.list().await? {
        let Some(other) = &outbox.webhook else { continue };
        let similarity = Similarity {
            has_same_url: other.url == fingerprints.url,
            has_same_selection: other.selection == fingerprints.selection,
        };
        let is_orphaned = configured.iter().all(|recipient| recipient.key != key);
        if is_orphaned && (similarity.has_same_url || similarity.has_same_selection) {
            candidates.push((similarity, key, outbox));
        }
    }
    if let Some((_, former_key, mut outbox)) = candidates.into_iter().max_by_key(|(similarity, ..)| *similarity) {
        outbox.reset_backoff();
        if handle.save(&outbox).await? {
            outboxes.delete(&former_key).await?;
        }
    }
    Ok(())
}
