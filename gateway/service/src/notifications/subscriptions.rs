//! Who wants mail. An address counts once its reader has given back the code that was sent to it, or an admin vouches for it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gridscope_auth::{Basis, LOCAL_ORIGIN, Person, account_name, fingerprint, new_token, token_id};
use gridscope_schema::UnixSeconds;
use gridscope_store::renames::Renames;
use gridscope_store::{RecordStore, RecordTable, deletion_log};
use serde::{Deserialize, Serialize};

use super::channels::Message;
use super::outbox::{Loaded, Outbox};
use super::{Event, FORMAT};
use crate::Result;
use crate::query::QueryContext;

const DAY: i64 = 86_400;
/// An issuer's token or an expired certificate cannot be checked again, so a subscription ends by itself.
const LIFE_SECONDS: i64 = 400 * DAY;
const CODES_A_DAY: usize = 5;
const MAX_SITES: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub struct Stored {
    format: u32,
    owner: String,
    pub person: Person,
    pub address: String,
    pub events: Vec<Event>,
    pub sites: Vec<String>,
    pub since: UnixSeconds,
    /// The fingerprint of the code that has yet to come back.
    awaited: Option<String>,
    /// That of the gateway's own token with which it was made. It lasts no longer.
    token: Option<String>,
    /// The certificate chain with which it was made, in Base64. It ends if that is revoked.
    #[serde(default)]
    chain: Vec<String>,
}

/// Whose mail it is, and of what.
pub struct Subscription {
    /// Names it for `unsubscribe`.
    pub id: String,
    /// An account at an origin, or a credential's subject.
    pub owner: String,
    /// Whether it is the caller's.
    pub own: bool,
    /// Where the mail goes.
    pub address: String,
    /// What it is about.
    pub events: Vec<Event>,
    /// Whose incidents it is about. With none, those where the owner has jobs.
    pub sites: Vec<String>,
    /// False until `confirmSubscription` has had the code.
    pub confirmed: bool,
    /// When it ends, unless it is made again.
    pub expires: UnixSeconds,
    /// Why the last mail could not be sent.
    pub problem: Option<String>,
}

/// The caller's notifications.
pub struct Notifications {
    /// Whether this gateway can send mail.
    pub mail: bool,
    /// The caller's own, or all for admins.
    pub subscriptions: Vec<Subscription>,
}

/// It replaces the owner's earlier one.
pub struct NewSubscription {
    /// Where the mail goes.
    pub address: String,
    /// What it is about.
    pub events: Vec<Event>,
    /// Whose incidents it is about. With none, those where the owner has jobs.
    pub sites: Vec<String>,
    /// For admins: the account that it is for. The address then needs no code.
    pub user: Option<String>,
    /// That account's origin.
    pub origin: Option<String>,
}

/// The subscriptions that one request's caller may manage.
pub struct Subscriptions<'a> {
    pub(crate) context: &'a QueryContext,
    pub(crate) tokens: &'a gridscope_auth::Tokens,
    pub(crate) notifier: Option<&'a super::Notifier>,
}

fn key_of(owner: &str) -> String {
    token_id(&fingerprint(owner)).into()
}

fn parse(json: &str) -> Option<Stored> {
    serde_json::from_str(json).ok().filter(|subscription: &Stored| subscription.format <= FORMAT)
}

pub async fn all(store: &dyn RecordStore) -> Result<Vec<(String, Stored)>> {
    let records = store.list(RecordTable::Subscriptions).await?;
    Ok(records.into_iter().filter_map(|(key, json)| Some((key, parse(&json)?))).collect())
}

/// Moves subscriptions, with their outboxes, to the current names of their accounts' origins and of their sites.
pub async fn rename(store: &dyn RecordStore, renames: &Renames) -> gridscope_store::Result<()> {
    for (key, json) in store.list(RecordTable::Subscriptions).await? {
        let Some(mut subscription) = parse(&json) else { continue };
        let origins = subscription.person.accounts.iter_mut().map(|(origin, _)| origin);
        let names = Vec::from_iter(origins.chain(&mut subscription.sites).filter(|name| renames.is_former(name)));
        if names.is_empty() {
            continue;
        }
        for name in names {
            renames.apply(name);
        }
        gridscope_auth::rename_author(&renames, &mut subscription.owner);
        let (new_key, renamed) = (key_of(&subscription.owner), serde_json::to_string(&subscription).ok());
        if new_key == key {
            store.swap(RecordTable::Subscriptions, &key, Some(&json), renamed).await?;
            continue;
        }
        if deletion_log::until(store, &deletion_log::subscription(&new_key)).await? < Some(subscription.since) {
            store.swap(RecordTable::Outboxes, &new_key, None, store.get(RecordTable::Outboxes, &key).await?).await?;
            store.swap(RecordTable::Subscriptions, &new_key, None, renamed).await?;
        }
        store.put(RecordTable::Outboxes, &key, None).await?;
        store.put(RecordTable::Subscriptions, &key, None).await?;
    }
    Ok(())
}

fn is_revoked(request: &Subscriptions<'_>, subscription: &Stored) -> bool {
    let chain = Vec::from_iter(subscription.chain.iter().filter_map(|text| Some(STANDARD.decode(text).ok()?.into())));
    let verifier = request.notifier.and_then(|notifier| notifier.certificates.as_ref());
    verifier.is_some_and(|verifier| verifier.is_revoked(&chain, request.context.now))
}

async fn has_lapsed(request: &Subscriptions<'_>, subscription: &Stored) -> Result<bool> {
    if subscription.since + LIFE_SECONDS < request.context.now || is_revoked(request, subscription) {
        return Ok(true);
    }
    let Some(token) = &subscription.token else { return Ok(false) };
    Ok(request.tokens.standing(token, &subscription.owner).await?.is_none())
}

/// Whether it gets mail now.
pub async fn is_active(request: &Subscriptions<'_>, subscription: &Stored) -> Result<bool> {
    Ok(subscription.awaited.is_none() && !has_lapsed(request, subscription).await?)
}

/// Stores a subscription. Its outbox is begun only once, so that a change of settings loses no news.
async fn save(request: &Subscriptions<'_>, key: &str, subscription: &Stored) -> Result<()> {
    let store = request.context.records();
    if subscription.awaited.is_none() {
        let mut loaded = Loaded::read(store, key).await?;
        let mut outbox = loaded.outbox.clone().unwrap_or_else(|| Outbox::new(request.context.now));
        if !outbox.is_leased(request.context.now) {
            outbox.retry_at_once();
            loaded.replace(store, key, &outbox).await?;
        }
    }
    Ok(store.put(RecordTable::Subscriptions, key, Some(serde_json::json!(subscription).to_string())).await?)
}

async fn shown(request: &Subscriptions<'_>, id: String, it: Stored) -> Result<Subscription> {
    let lapse = has_lapsed(request, &it)
        .await?
        .then(|| "it has expired, or its credential is no longer valid: subscribe again".into());
    let of_token = if let Some(token) = &it.token { request.tokens.expiry(token).await? } else { None };
    Ok(Subscription {
        problem: lapse.or(Loaded::read(request.context.records(), &id).await?.outbox.and_then(|outbox| outbox.problem)),
        own: it.owner == request.context.identity.author(),
        confirmed: it.awaited.is_none(),
        expires: of_token.unwrap_or(i64::MAX).min(it.since + LIFE_SECONDS),
        id,
        owner: it.owner,
        address: it.address,
        events: it.events,
        sites: it.sites,
    })
}

pub async fn list(request: &Subscriptions<'_>) -> Result<Notifications> {
    let mut subscriptions = Vec::new();
    for (key, it) in all(request.context.records()).await? {
        if request.context.identity.may_administer()
            || (request.context.identity.may_read() && it.owner == request.context.identity.author())
        {
            subscriptions.push(shown(request, key, it).await?);
        }
    }
    Ok(Notifications { mail: request.notifier.is_some_and(|it| it.mailer.is_some()), subscriptions })
}

fn check_writer(request: &Subscriptions<'_>) -> Result<()> {
    request.context.identity.may_write().then_some(()).ok_or_else(|| "this credential can change nothing".into())
}

/// So that no one can have the gateway flood a stranger.
async fn count_code(request: &Subscriptions<'_>, key: &str) -> Result<()> {
    let (store, key) = (request.context.records(), format!("codes {key}"));
    let mut loaded = Loaded::read(store, &key).await?;
    let mut told = loaded.outbox.clone().unwrap_or_else(|| Outbox::new(request.context.now));
    told.items.retain(|_, until| (request.context.now + 1..=request.context.now + 2 * DAY).contains(until));
    told.items.insert(format!("{:x}", fastrand::u64(..)), request.context.now + DAY);
    let is_counted = told.items.len() <= CODES_A_DAY && loaded.replace(store, &key, &told).await?;
    is_counted
        .then_some(())
        .ok_or_else(|| format!("you have asked for {CODES_A_DAY} codes today: try again tomorrow").into())
}

pub async fn subscribe(request: &Subscriptions<'_>, new: NewSubscription) -> Result<Subscription> {
    check_writer(request)?;
    let (NewSubscription { address, mut events, sites, user, origin }, identity) = (new, &request.context.identity);
    let mailer = request.notifier.and_then(|it| it.mailer.as_ref());
    let mailer =
        mailer.ok_or("no gateway that can send mail is running: its admin sets [notify.mail] and starts it")?;
    let address = mailer.check(address.trim())?;
    events.sort();
    events.dedup();
    if events.is_empty() || sites.len() > MAX_SITES {
        return Err(format!("a subscription has at least one event, and at most {MAX_SITES} sites").into());
    }
    sites.iter().try_for_each(|site| crate::sites::settings::check_name(site))?;
    let origin = origin.unwrap_or_else(|| LOCAL_ORIGIN.into());
    let (owner, person, token) = match (&user, &identity.basis) {
        (Some(_), _) if !identity.may_administer() => return Err("only an admin may subscribe another account".into()),
        (Some(user), _) => (account_name(&origin, user), Person::with_account(origin, user.clone()), None),
        (None, Some(Basis::OwnToken(token))) => (identity.author(), identity.person(), Some(token.clone())),
        (None, _) => (identity.author(), identity.person(), None),
    };
    if person == Person::default() && (events != [Event::Incident] || sites.is_empty()) {
        return Err(
            "this credential has no jobs of its own: name an account, or choose only incidents, and their sites".into(),
        );
    }
    let (store, key) = (request.context.records(), key_of(&owner));
    let is_known =
        all(store).await?.iter().any(|(known, it)| *known == key && it.address == address && it.awaited.is_none());
    let mut awaited = None;
    if !is_known && !identity.may_administer() {
        count_code(request, &key).await?;
        let code = fingerprint(&new_token()?)[..10].to_owned();
        let body = format!(
            "Someone has asked gridscope to write to this address about jobs. If that was you, give this code where \
             you asked:\n\n    {code}\n\nOn the command line, that is `gridscope notify --confirm {code}`. Otherwise do \
             nothing, and you will hear no more.\n"
        );
        let message = Message { subject: "Confirm your gridscope notifications".into(), body };
        mailer.send(&address, &message).await.map_err(|it| format!("the code could not be sent: {}", it.problem))?;
        awaited = Some(fingerprint(&code));
    }
    let chain = match &identity.basis {
        Some(Basis::Certificate(chain)) if user.is_none() => chain.clone(),
        _ => Vec::new(),
    };
    let since = request.context.now;
    let stored = Stored { format: FORMAT, owner, person, address, events, sites, since, awaited, token, chain };
    save(request, &key, &stored).await?;
    tracing::info!(id = key, by = identity.subject, "subscribed to notifications");
    shown(request, key, stored).await
}

pub async fn confirm(request: &Subscriptions<'_>, code: &str) -> Result<Subscription> {
    check_writer(request)?;
    let (store, key) = (request.context.records(), key_of(&request.context.identity.author()));
    let is_awaited = |it: &Stored| {
        it.awaited == Some(fingerprint(&code.trim().to_lowercase())) && request.context.now - it.since <= DAY
    };
    let found = all(store).await?.into_iter().find(|(known, it)| *known == key && is_awaited(it));
    let (_, stored) =
        found.ok_or("that is not the code that was sent last, or it is over a day old: subscribe again")?;
    let stored = Stored { awaited: None, since: request.context.now, ..stored };
    save(request, &key, &stored).await?;
    shown(request, key, stored).await
}

pub async fn unsubscribe(request: &Subscriptions<'_>, id: Option<String>) -> Result<bool> {
    check_writer(request)?;
    let (store, own) = (request.context.records(), key_of(&request.context.identity.author()));
    let key = id.unwrap_or(own.clone());
    if (key != own && !request.context.identity.may_administer())
        || store.get(RecordTable::Subscriptions, &key).await?.is_none()
    {
        return Ok(false);
    }
    deletion_log::add(store, &deletion_log::subscription(&key), request.context.now).await?;
    store.put(RecordTable::Subscriptions, &key, None).await?;
    store.put(RecordTable::Outboxes, &key, None).await?;
    tracing::info!(id = key, by = request.context.identity.subject, "ended a subscription");
    Ok(true)
}
