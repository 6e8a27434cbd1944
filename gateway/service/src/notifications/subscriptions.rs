//! The requests with which people list, make, confirm and end their mail subscriptions.
//!
//! An address gets notifications once its reader has entered the code that was mailed to the address. A subscription
//! that an admin makes needs no code, unless it changes the admin's own address. Until a new address is confirmed, mail
//! keeps going to the old one.

use gridscope_auth::grid::Verifier;
use gridscope_auth::{Credential, Person, Tokens, account_name, fingerprint, new_token};
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;
use gridscope_store::query::Filter;
use gridscope_store::records::Records;
use gridscope_store::{RecordTable, deletion_log};

use super::DAY;
use super::channels::{Mailer, Message};
use super::notifier::Notifier;
use super::outbox::{Outbox, OutboxHandle};
use super::settings::Event;
use super::subscriber::{PendingAddress, Subscriber};
use crate::Result;
use crate::known_names::resolve_origin;
use crate::query::QueryContext;
use crate::sites::settings::check_name;

const MAX_CODES_PER_DAY: usize = 5;
const CODE_LENGTH: usize = 10;
const CODE_LIFETIME_SECONDS: i64 = DAY;
const MAX_SITES: usize = 100;

/// A subscription as a caller sees it.
pub struct Subscription {
    /// The id to pass to [`Subscriptions::unsubscribe`].
    pub id: String,
    /// An account at an origin, or a credential's subject.
    pub owner: String,
    /// Whether the caller is the owner.
    pub is_own: bool,
    /// The address to which the mail goes.
    pub address: String,
    pub events: Vec<Event>,
    /// The sites whose incidents are sent. If the list is empty, those are the sites where the owner has jobs.
    pub sites: Vec<String>,
    /// False until the code has been passed to [`Subscriptions::confirm`].
    pub is_confirmed: bool,
    /// The address that will replace `address` once it is confirmed.
    pub pending_address: Option<String>,
    /// The time at which the subscription ends, unless it is made again.
    pub expires: UnixSeconds,
    /// The reason why the last mail could not be sent.
    pub problem: Option<String>,
}

/// The subscriptions that a caller may see.
pub struct SubscriptionList {
    /// Whether this gateway can send mail.
    pub can_send_mail: bool,
    /// The caller's own subscription. An admin gets all subscriptions.
    pub subscriptions: Vec<Subscription>,
}

/// A request for a subscription, which replaces any earlier subscription of the same owner.
pub struct NewSubscription {
    /// The address to which the mail goes.
    pub address: String,
    pub events: Vec<Event>,
    /// The sites whose incidents are sent. If the list is empty, those are the sites where the owner has jobs.
    pub sites: Vec<String>,
    /// The account that an admin subscribes. The address then needs no code.
    pub user: Option<String>,
    /// The origin of `user`.
    pub origin: Option<String>,
}

/// The subscriptions that one request's caller may manage.
pub struct Subscriptions<'a> {
    pub(crate) context: &'a QueryContext,
    pub(crate) tokens: &'a Tokens,
    pub(crate) notifier: Option<&'a Notifier>,
}

/// The owner of a new subscription, and the credential on which the subscription depends. See [`Subscriber`].
struct Ownership {
    owner: String,
    person: Person,
    token_fingerprint: Option<String>,
    certificate_chain: Vec<String>,
}

impl Subscriptions<'_> {
    /// Returns the caller's own subscription, or all subscriptions if the caller is an admin.
    pub async fn list(&self) -> Result<SubscriptionList> {
        let identity = &self.context.identity;
        let mut subscriptions = Vec::new();
        for (key, subscriber) in Subscriber::list(self.context.records()).await? {
            if identity.may_administer() || (identity.may_read() && subscriber.owner == identity.author()) {
                subscriptions.push(self.describe(key, subscriber).await?);
            }
        }
        Ok(SubscriptionList { can_send_mail: self.mailer().is_some(), subscriptions })
    }

    /// Stores a subscription. Mails a confirmation code, if the address needs one.
    pub async fn subscribe(&self, request: NewSubscription) -> Result<Subscription> {
        self.context.require_writer()?;
        let identity = &self.context.identity;
        let NewSubscription { address, mut events, sites, user, origin } = request;
        let mailer = self
            .mailer()
            .ok_or("no gateway that can send mail is running: its admin sets [notify.mail] and starts it")?;
        let address = mailer.check(address.trim())?;
        events.sort();
        events.dedup();
        if events.is_empty() || sites.len() > MAX_SITES {
            return Err(format!("a subscription has at least one event, and at most {MAX_SITES} sites").into());
        }
        for site in &sites {
            check_name(site)?;
        }
        let is_own = user.is_none();
        let led_projects = if is_own { identity.led_projects() } else { Vec::new() };
        let Ownership { owner, person, token_fingerprint, certificate_chain } = match user {
            Some(user) => self.account_ownership(user, origin).await?,
            None => self.caller_ownership(),
        };
        let needs_own_jobs = events.iter().any(|event| match event {
            Event::Incident => sites.is_empty(),
            Event::Budget => led_projects.is_empty(),
            _ => true,
        });
        if needs_own_jobs && person == Person::default() {
            let problem =
                "this credential has no jobs of its own: name an account, or choose only incidents, and their sites";
            return Err(problem.into());
        }

        let key = Subscriber::key_of(&owner);
        let earlier = Subscriber::find(self.context.records(), &key).await?.filter(Subscriber::is_confirmed);
        let is_confirmed = earlier.as_ref().is_some_and(|earlier| earlier.address == address);
        let is_exempt = identity.may_administer() && (!is_own || earlier.is_none());
        let mut subscriber = Subscriber {
            owner,
            person,
            address,
            events,
            sites,
            since: self.context.now,
            code_fingerprint: None,
            token_fingerprint,
            certificate_chain,
            led_projects,
            pending_address: None,
        };
        if !is_confirmed && !is_exempt {
            self.count_code(&key).await?;
            let code_fingerprint = send_code(mailer, &subscriber.address).await?;
            match earlier {
                Some(earlier) if !earlier.has_lapsed(self.tokens, self.verifier(), self.context.now).await? => {
                    let address = std::mem::replace(&mut subscriber.address, earlier.address);
                    subscriber.pending_address = Some(PendingAddress { address, code_fingerprint });
                }
                _ => subscriber.code_fingerprint = Some(code_fingerprint),
            }
        }
        self.save(&key, &subscriber).await?;
        tracing::info!(id = key, by = identity.subject, "subscribed to notifications");
        self.describe(key, subscriber).await
    }

    /// Confirms the caller's subscription with the code that was mailed last.
    pub async fn confirm(&self, code: &str) -> Result<Subscription> {
        self.context.require_writer()?;
        let now = self.context.now;
        let key = self.caller_key();
        let wrong_code = "that is not the code that was sent last, or it is over a day old: subscribe again";
        let mut subscriber = Subscriber::find(self.context.records(), &key)
            .await?
            .filter(|subscriber| now - subscriber.since <= CODE_LIFETIME_SECONDS)
            .ok_or(wrong_code)?;
        if !subscriber.confirm(&fingerprint(&code.trim().to_lowercase())) {
            return Err(wrong_code.into());
        }
        subscriber.since = now;
        self.save(&key, &subscriber).await?;
        self.describe(key, subscriber).await
    }

    /// Ends the subscription with this id, or else the caller's own. Only an admin may end another owner's
    /// subscription.
    ///
    /// Returns false if there is no such subscription, or if the caller may not end it.
    pub async fn unsubscribe(&self, id: Option<String>) -> Result<bool> {
        self.context.require_writer()?;
        let store = self.context.records();
        let identity = &self.context.identity;
        let caller_key = self.caller_key();
        let key = id.unwrap_or_else(|| caller_key.clone());
        let is_allowed = key == caller_key || identity.may_administer();
        if !is_allowed || store.get(RecordTable::Subscriptions, &key).await?.is_none() {
            return Ok(false);
        }
        deletion_log::add(store, &deletion_log::subscription(&key), self.context.now).await?;
        Records::<Subscriber>::new(store).delete(&key).await?;
        Records::<Outbox>::new(store).delete(&key).await?;
        tracing::info!(id = key, by = identity.subject, "ended a subscription");
        Ok(true)
    }

    fn mailer(&self) -> Option<&dyn Mailer> {
        self.notifier?.mailer()
    }

    fn verifier(&self) -> Option<&Verifier> {
        self.notifier?.verifier()
    }

    fn caller_key(&self) -> String {
        Subscriber::key_of(&self.context.identity.author())
    }

    fn caller_ownership(&self) -> Ownership {
        let identity = &self.context.identity;
        let token_fingerprint = match &identity.credential {
            Some(Credential::GatewayToken(token)) => Some(token.clone()),
            _ => None,
        };
        let certificate_chain = match &identity.credential {
            Some(Credential::Certificate(chain)) => chain.clone(),
            _ => Vec::new(),
        };
        Ownership { owner: identity.author(), person: identity.person(), token_fingerprint, certificate_chain }
    }

    /// Returns the ownership of a subscription that an admin makes for an account. It depends on no credential.
    async fn account_ownership(&self, user: String, origin: Option<String>) -> Result<Ownership> {
        if !self.context.identity.may_administer() {
            return Err("only an admin may subscribe another account".into());
        }
        let jobs = Filter::is(Field::User, user.as_str());
        let origin = resolve_origin(self.context, origin, jobs, &format!("the account {user}")).await?;
        Ok(Ownership {
            owner: account_name(&origin, &user),
            person: Person::with_account(origin, user),
            token_fingerprint: None,
            certificate_chain: Vec::new(),
        })
    }

    /// Counts a code against the owner's daily limit, which keeps people from flooding someone else's address.
    ///
    /// The count is kept in an outbox of its own, which remembers one random key for each code.
    async fn count_code(&self, subscriber_key: &str) -> Result<()> {
        let now = self.context.now;
        let key = format!("codes {subscriber_key}");
        let mut handle = OutboxHandle::load(self.context.records(), &key).await?;
        let mut codes = handle.outbox_or_new(now);
        // An entry that lasts much longer than a day was written while the clock was ahead.
        codes.remembered.retain(|_, until| (now + 1..=now + 2 * DAY).contains(until));
        codes.remembered.insert(format!("{:x}", fastrand::u64(..)), now + DAY);
        if codes.remembered.len() > MAX_CODES_PER_DAY || !handle.save(&codes).await? {
            return Err(format!("you have asked for {MAX_CODES_PER_DAY} codes today: try again tomorrow").into());
        }
        Ok(())
    }

    /// Stores a subscriber. An existing outbox is kept, so that a change of settings loses no notification.
    async fn save(&self, key: &str, subscriber: &Subscriber) -> Result<()> {
        let store = self.context.records();
        if subscriber.is_confirmed() {
            let mut handle = OutboxHandle::load(store, key).await?;
            let mut outbox = handle.outbox_or_new(self.context.now);
            if !outbox.is_leased(self.context.now) {
                outbox.reset_backoff();
                handle.save(&outbox).await?;
            }
        }
        Ok(Records::new(store).put(key, subscriber).await?)
    }

    /// Turns a stored subscriber into the subscription that the caller sees.
    async fn describe(&self, id: String, subscriber: Subscriber) -> Result<Subscription> {
        let has_lapsed = subscriber.has_lapsed(self.tokens, self.verifier(), self.context.now).await?;
        let token_expiry = match &subscriber.token_fingerprint {
            Some(token) => self.tokens.effective_expiry(token).await?,
            None => None,
        };
        let handle = OutboxHandle::load(self.context.records(), &id).await?;
        let problem = if has_lapsed {
            Some("it has expired, or its credential is no longer valid: subscribe again".into())
        } else {
            handle.outbox().and_then(|outbox| outbox.problem.clone())
        };
        Ok(Subscription {
            is_own: subscriber.owner == self.context.identity.author(),
            is_confirmed: subscriber.is_confirmed(),
            expires: token_expiry.unwrap_or(i64::MAX).min(subscriber.end_of_lifetime()),
            problem,
            id,
            owner: subscriber.owner,
            address: subscriber.address,
            pending_address: subscriber.pending_address.map(|pending| pending.address),
            events: subscriber.events,
            sites: subscriber.sites,
        })
    }
}

/// Mails a new confirmation code to an address, and returns the code's fingerprint.
async fn send_code(mailer: &dyn Mailer, address: &str) -> Result<String> {
    let code = fingerprint(&new_token()?)[..CODE_LENGTH].to_owned();
    let body = format!(
        "Someone has asked gridscope to write to this address about jobs. If that was you, give this code where \
         you asked:\n\n    {code}\n\nOn the command line, that is `gridscope notify --confirm {code}`. Otherwise do \
         nothing, and you will hear no more.\n"
    );
    let message = Message { subject: "Confirm your gridscope notifications".into(), body };
    if let Err(undelivered) = mailer.send(address, &message).await {
        return Err(format!("the code could not be sent: {}", undelivered.problem).into());
    }
    Ok(fingerprint(&code))
}
