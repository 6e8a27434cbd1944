//! Who wants mail. An address counts once its reader has given back the code that was sent to it, or an admin vouches for it.

use async_graphql::{InputObject, Result, SimpleObject};
use gridscope_auth::{Basis, LOCAL_ORIGIN, Person, account_name, fingerprint, new_token, token_id};
use gridscope_schema::UnixSeconds;
use gridscope_store::{Shelf, Store};
use serde::{Deserialize, Serialize};

use super::channels::Message;
use super::{Event, FORMAT, Told};
use crate::graphql::scalars::Time;
use crate::operations::forgotten;
use crate::reads::Reads;

const DAY: i64 = 86_400;
/// A certificate or an issuer's token cannot be checked again, so a subscription ends by itself.
const LIFE_SECONDS: i64 = 400 * DAY;
const CODES_A_DAY: usize = 5;
const MOST_SITES: usize = 100;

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
}

/// Whose mail it is, and of what.
#[derive(SimpleObject)]
#[graphql(name = "MailSubscription")]
pub struct Subscription {
    /// Names it for `unsubscribe`.
    id: String,
    /// An account at an origin, or a credential's subject.
    owner: String,
    /// Whether it is the caller's.
    own: bool,
    /// Where the mail goes.
    address: String,
    /// What it is about.
    events: Vec<Event>,
    /// Whose incidents it is about. With none, those where the owner has jobs.
    sites: Vec<String>,
    /// False until `confirmSubscription` has had the code.
    confirmed: bool,
    /// When it ends, unless it is made again.
    expires: Time,
    /// Why the last mail could not be sent.
    problem: Option<String>,
}

/// The caller's notifications.
#[derive(SimpleObject)]
pub struct Notifications {
    /// Whether this gateway can send mail.
    mail: bool,
    /// The caller's own, or all for admins.
    subscriptions: Vec<Subscription>,
}

/// It replaces the owner's earlier one.
#[derive(InputObject)]
pub struct NewSubscription {
    /// Where the mail goes.
    address: String,
    /// What it is about.
    events: Vec<Event>,
    /// Whose incidents it is about. With none, those where the owner has jobs.
    #[graphql(default)]
    sites: Vec<String>,
    /// For admins: the account that it is for. The address then needs no code.
    user: Option<String>,
    /// That account's origin.
    origin: Option<String>,
}

fn key_of(owner: &str) -> String {
    token_id(&fingerprint(owner)).into()
}

async fn all(store: &dyn Store) -> Result<Vec<(String, Stored)>> {
    let parse = |(key, json): (String, String)| {
        Some((key, serde_json::from_str(&json).ok().filter(|it: &Stored| it.format <= FORMAT)?))
    };
    Ok(store.list(Shelf::Subscriptions).await?.into_iter().filter_map(parse).collect())
}

async fn has_lapsed(reads: &Reads, it: &Stored) -> Result<bool> {
    let Some(token) = &it.token else { return Ok(it.since + LIFE_SECONDS < reads.now) };
    Ok(it.since + LIFE_SECONDS < reads.now || reads.gateway.tokens.authenticate(token).await?.is_err())
}

/// Those that get mail now.
pub async fn active(reads: &Reads) -> Result<Vec<(String, Stored)>> {
    let mut active = Vec::new();
    for (key, it) in all(reads.gateway.store()).await? {
        if it.awaited.is_none() && !has_lapsed(reads, &it).await? {
            active.push((key, it));
        }
    }
    Ok(active)
}

async fn shown(reads: &Reads, id: String, it: Stored) -> Result<Subscription> {
    let lapse = has_lapsed(reads, &it).await?.then(|| "it has expired, or its token has: subscribe again".into());
    let of_token = if let Some(token) = &it.token { reads.gateway.tokens.expiry(token).await? } else { None };
    Ok(Subscription {
        problem: lapse.or(Told::read(reads.gateway.store(), &id).await?.1.and_then(|told| told.problem)),
        own: it.owner == reads.identity.author(),
        confirmed: it.awaited.is_none(),
        expires: Time(of_token.unwrap_or(i64::MAX).min(it.since + LIFE_SECONDS)),
        id,
        owner: it.owner,
        address: it.address,
        events: it.events,
        sites: it.sites,
    })
}

pub async fn list(reads: &Reads) -> Result<Notifications> {
    let mut subscriptions = Vec::new();
    for (key, it) in all(reads.gateway.store()).await? {
        if reads.identity.may_administer() || (reads.identity.may_read() && it.owner == reads.identity.author()) {
            subscriptions.push(shown(reads, key, it).await?);
        }
    }
    Ok(Notifications { mail: reads.gateway.notifier.get().is_some_and(|it| it.mailer.is_some()), subscriptions })
}

fn check_writer(reads: &Reads) -> Result<()> {
    reads.identity.may_write().then_some(()).ok_or_else(|| "this credential can change nothing".into())
}

/// So that no one can have the gateway flood a stranger.
async fn count_code(reads: &Reads, key: &str) -> Result<()> {
    let (store, key) = (reads.gateway.store(), format!("codes {key}"));
    let (before, told) = Told::read(store, &key).await?;
    let mut told = told.unwrap_or_else(|| Told::new(reads.now));
    told.items.retain(|_, until| *until > reads.now);
    told.items.insert(format!("{:x}", fastrand::u64(..)), reads.now + DAY);
    let is_counted =
        told.items.len() <= CODES_A_DAY && store.swap(Shelf::Told, &key, before.as_deref(), Some(told.json())).await?;
    is_counted
        .then_some(())
        .ok_or_else(|| format!("you have asked for {CODES_A_DAY} codes today: try again tomorrow").into())
}

pub async fn subscribe(reads: &Reads, new: NewSubscription) -> Result<Subscription> {
    check_writer(reads)?;
    let (NewSubscription { address, mut events, sites, user, origin }, identity) = (new, &reads.identity);
    let mailer = reads.gateway.notifier.get().and_then(|it| it.mailer.as_ref());
    let mailer =
        mailer.ok_or("no gateway that can send mail is running: its admin sets [notify.mail] and starts it")?;
    let address = mailer.check(address.trim())?.to_string();
    events.sort();
    events.dedup();
    if events.is_empty() || sites.len() > MOST_SITES {
        return Err(format!("a subscription has at least one event, and at most {MOST_SITES} sites").into());
    }
    sites.iter().try_for_each(|site| crate::site_book::check_name(site))?;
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
    let (store, key) = (reads.gateway.store(), key_of(&owner));
    let is_known =
        all(store).await?.iter().any(|(known, it)| *known == key && it.address == address && it.awaited.is_none());
    let mut awaited = None;
    if !is_known && !identity.may_administer() {
        count_code(reads, &key).await?;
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
    let stored = Stored { format: FORMAT, owner, person, address, events, sites, since: reads.now, awaited, token };
    store.put(Shelf::Subscriptions, &key, Some(serde_json::to_string(&stored)?)).await?;
    tracing::info!(id = key, by = identity.subject, "subscribed to notifications");
    shown(reads, key, stored).await
}

pub async fn confirm(reads: &Reads, code: &str) -> Result<Subscription> {
    check_writer(reads)?;
    let (store, key) = (reads.gateway.store(), key_of(&reads.identity.author()));
    let is_awaited =
        |it: &Stored| it.awaited == Some(fingerprint(&code.trim().to_lowercase())) && reads.now - it.since <= DAY;
    let found = all(store).await?.into_iter().find(|(known, it)| *known == key && is_awaited(it));
    let (_, stored) =
        found.ok_or("that is not the code that was sent last, or it is over a day old: subscribe again")?;
    let stored = Stored { awaited: None, since: reads.now, ..stored };
    store.put(Shelf::Subscriptions, &key, Some(serde_json::to_string(&stored)?)).await?;
    shown(reads, key, stored).await
}

pub async fn unsubscribe(reads: &Reads, id: Option<String>) -> Result<bool> {
    check_writer(reads)?;
    let (store, own) = (reads.gateway.store(), key_of(&reads.identity.author()));
    let key = id.unwrap_or(own.clone());
    if (key != own && !reads.identity.may_administer()) || store.get(Shelf::Subscriptions, &key).await?.is_none() {
        return Ok(false);
    }
    forgotten::note(store, &forgotten::subscription(&key), reads.now).await?;
    store.put(Shelf::Subscriptions, &key, None).await?;
    tracing::info!(id = key, by = reads.identity.subject, "ended a subscription");
    Ok(true)
}
