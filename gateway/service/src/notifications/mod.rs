//! Notifications by mail and webhook.
//!
//! News goes into the recipient's stored outbox first, and leaves it only once it is delivered. A gateway leases the
//! outbox while it sends, so that no other repeats the message. One that dies meanwhile loses nothing, though the
//! message may then arrive twice.

pub mod channels;
mod message;
mod news;
mod outbox;
pub mod settings;
pub mod subscriptions;

use std::sync::Arc;
use std::time::Duration;

use gridscope_auth::grid::Verifier;
use gridscope_auth::{fingerprint, token_id};
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_store::query::Filter;
use gridscope_store::{RecordStore, RecordTable};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use self::channels::{Hook, Mailer, Message, Undelivered};
use self::outbox::{LEASE_SECONDS, Loaded, Outbox, WebhookMarks};
pub use self::settings::{Event, Settings};
use crate::Result;
use crate::background::{Tick, isolated};
use crate::query::QueryContext;

const FORMAT: u32 = 1;
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(LEASE_SECONDS as u64 - 5);
/// How long a gateway that is told to stop waits for a delivery that has begun.
const STOP_GRACE: Duration = Duration::from_secs(3);
const FOOTER: &str =
    "\n-- \nSent by gridscope. To change or end this: `gridscope notify`, or Notifications in its pages.\n";

enum Channel<'a> {
    Mail(&'a dyn Mailer, &'a str),
    Hook(&'a dyn Hook),
}

struct Recipient<'a> {
    key: String,
    /// `None` while its server is known to be down. News is still collected for it.
    channel: Option<Channel<'a>>,
    /// The jobs that it is told of.
    rows: Filter,
    events: &'a [Event],
    sites: &'a [String],
    /// When its news begins, if it has no outbox yet.
    since: UnixSeconds,
    webhook: Option<WebhookMarks>,
}

pub struct Notifier {
    settings: Settings,
    mailer: Option<Box<dyn Mailer>>,
    /// In the order of the settings' webhooks.
    hooks: Vec<Box<dyn Hook>>,
    /// `None` without HTTPS.
    certificates: Option<Arc<Verifier>>,
    stopping: CancellationToken,
    /// Held from the lease of an outbox until the delivery's result is stored.
    delivering: Mutex<()>,
}

fn digest_of(text: &str) -> String {
    token_id(&fingerprint(text)).into()
}

impl Channel<'_> {
    async fn send(&self, message: Message) -> std::result::Result<(), Undelivered> {
        let sending = async {
            match self {
                Channel::Mail(mailer, address) => {
                    mailer.send(address, &Message { body: message.body + FOOTER, ..message }).await
                }
                Channel::Hook(hook) => hook.post(channels::escape_for_chat(&message.body)).await,
            }
        };
        let too_slow = || Undelivered { problem: "the server did not answer in time".into(), is_general: true };
        tokio::time::timeout(DELIVERY_TIMEOUT, sending).await.unwrap_or_else(|_| Err(too_slow()))
    }
}

impl Notifier {
    pub fn new(
        settings: &Settings,
        mailer: Option<Box<dyn Mailer>>,
        hooks: Vec<Box<dyn Hook>>,
        certificates: Option<Arc<Verifier>>,
    ) -> Notifier {
        Notifier {
            settings: settings.clone(),
            mailer,
            hooks,
            certificates,
            stopping: CancellationToken::new(),
            delivering: Mutex::default(),
        }
    }

    /// Begins no further delivery, and returns once the result of the present one is stored. The watch must run meanwhile.
    pub async fn stop(&self) {
        self.stopping.cancel();
        drop(self.delivering.lock().await);
    }

    /// Puts the recipient's news into its outbox, and sends that if a message is due. Returns whether its server is down.
    async fn tell(
        &self,
        context: &QueryContext,
        tick: Tick,
        recipient: &Recipient<'_>,
        problems: &mut Vec<String>,
    ) -> Result<bool> {
        let store = context.records();
        let pause_seconds = i64::from(self.settings.pause_seconds);
        let mut loaded = Loaded::read(store, &recipient.key).await?;
        let mut outbox = loaded.outbox.clone().unwrap_or_else(|| Outbox::new(recipient.since));
        if outbox.is_leased(context.now) {
            return Ok(false);
        }
        outbox.webhook.clone_from(&recipient.webhook);
        outbox.correct_for(context.now, pause_seconds);
        // A clock that has just been set may be wrong about the week.
        let week = tick.is_settled().then(|| self.settings.digest.last_before(context.now));
        let news = news::untold(context, recipient, &outbox, week).await;
        outbox.take_in(news.items);
        if news.problems.is_empty() && tick.is_clock_trusted() {
            outbox.advance(context.now);
        }
        problems.extend(news.problems);
        if !loaded.replace(store, &recipient.key, &outbox).await? || !outbox.is_due(context.now) {
            return Ok(false);
        }
        let Some(channel) = &recipient.channel else { return Ok(true) };
        let message = message::compose(context, &outbox.pending, outbox.more).await?;

        let _delivering = self.delivering.lock().await;
        outbox.lease(clock::now());
        if self.stopping.is_cancelled() || !loaded.replace(store, &recipient.key, &outbox).await? {
            return Ok(false);
        }
        let mut is_down = false;
        match message {
            None => outbox.mark_sent(clock::now(), 0),
            Some(message) => match self.unless_stopped(channel.send(message)).await {
                Some(Ok(())) => {
                    tracing::info!(recipient = recipient.key, items = outbox.pending.len(), "sent a notification");
                    outbox.mark_sent(clock::now(), pause_seconds);
                }
                Some(Err(Undelivered { problem, is_general })) => {
                    tracing::warn!(
                        recipient = recipient.key,
                        problem,
                        "cannot send a notification; trying again later"
                    );
                    outbox.mark_failed(clock::now(), problem);
                    is_down = is_general;
                }
                None => tracing::info!(recipient = recipient.key, "a notification will be sent after the next start"),
            },
        }
        outbox.release();
        loaded.replace(store, &recipient.key, &outbox).await?;
        Ok(is_down)
    }

    async fn unless_stopped<T>(&self, delivery: impl Future<Output = T>) -> Option<T> {
        let given_up = async {
            self.stopping.cancelled().await;
            tokio::time::sleep(STOP_GRACE).await;
        };
        tokio::select! {
            result = delivery => Some(result),
            () = given_up => None,
        }
    }

    fn webhooks(&self, now: UnixSeconds) -> Vec<Recipient<'_>> {
        let pairs = self.hooks.iter().zip(&self.settings.webhooks);
        let recipients = pairs.map(|(hook, webhook)| Recipient {
            key: format!("webhook {} {}", hook.host(), digest_of(&webhook.identity())),
            channel: Some(Channel::Hook(&**hook)),
            rows: webhook.rows(),
            events: &webhook.events,
            sites: &webhook.sites,
            since: now,
            webhook: Some(WebhookMarks { url: digest_of(&webhook.url), selection: digest_of(&webhook.selection()) }),
        });
        recipients.collect()
    }

    /// `reads` sees everything, as the admins who set webhooks do. Returns what went wrong.
    pub(crate) async fn tell_all(
        &self,
        context: &QueryContext,
        tokens: &gridscope_auth::Tokens,
        tick: Tick,
    ) -> Vec<String> {
        let mut problems = Vec::new();
        let webhooks = self.webhooks(context.now);
        for recipient in &webhooks {
            let work = async {
                inherit_outbox(context.records(), recipient, &webhooks).await?;
                self.tell(context, tick, recipient, &mut problems).await
            };
            if let Err(problem) = isolated(work).await {
                problems.push(format!("{}: {problem}", recipient.key));
            }
        }
        let Some(mailer) = &self.mailer else { return problems };
        let subscribers = isolated(subscriptions::all(context.records())).await;
        let mut is_server_down = false;
        for (key, subscriber) in subscribers.map_err(|problem| problems.push(problem)).unwrap_or_default() {
            let scope = subscriber.person.scope();
            let recipient = Recipient {
                key,
                channel: (!is_server_down).then_some(Channel::Mail(&**mailer, &subscriber.address)),
                rows: scope.restrict(Filter::EVERYTHING),
                events: &subscriber.events,
                sites: &subscriber.sites,
                since: subscriber.since,
                webhook: None,
            };
            let work = async {
                match subscriptions::is_active(
                    &subscriptions::Subscriptions { context, tokens, notifier: Some(self) },
                    &subscriber,
                )
                .await?
                {
                    true => self.tell(&context.on_behalf_of(&subscriber.person), tick, &recipient, &mut problems).await,
                    false => Ok(false),
                }
            };
            match isolated(work).await {
                Ok(is_down) => is_server_down |= is_down,
                Err(problem) => problems.push(format!("subscription {}: {problem}", recipient.key)),
            }
        }
        problems
    }
}

/// A webhook's key follows its settings. One that has no outbox takes over that of a webhook which is no longer set, if
/// the two have the same address or the same selection.
async fn inherit_outbox(store: &dyn RecordStore, heir: &Recipient<'_>, configured: &[Recipient<'_>]) -> Result<()> {
    let mut own = Loaded::read(store, &heir.key).await?;
    let Some(marks) = heir.webhook.as_ref().filter(|_| own.json.is_none()) else { return Ok(()) };
    let mut candidates = Vec::new();
    for (key, json) in store.list(RecordTable::Outboxes).await? {
        let Some(outbox) = Loaded::parse(Some(json)).outbox else { continue };
        let likeness =
            outbox.webhook.as_ref().map(|other| (other.url == marks.url, other.selection == marks.selection));
        if likeness > Some((false, false)) && configured.iter().all(|recipient| recipient.key != key) {
            candidates.push((likeness, key, outbox));
        }
    }
    if let Some((_, key, mut outbox)) = candidates.into_iter().max_by_key(|(likeness, ..)| *likeness) {
        outbox.retry_at_once();
        if own.replace(store, &heir.key, &outbox).await? {
            store.put(RecordTable::Outboxes, &key, None).await?;
        }
    }
    Ok(())
}
