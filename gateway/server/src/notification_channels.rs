//! Sends notifications by SMTP, to webhooks and to Alertmanager. Text that users wrote stays plain text.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use async_trait::async_trait;
use gridscope_auth::grid::Verifier;
use gridscope_runtime::text;
use gridscope_service::notifications;
use gridscope_service::notifications::alerts::Alert;
use gridscope_service::notifications::channels::{AlertReceiver, Hook, Mailer, Message, Undelivered};
use gridscope_service::notifications::settings::{AlertmanagerSettings, MailSecurity, MailSettings};
use gridscope_service::notifications::{Channels, Notifier};
use gridscope_transport::client::{Client, ClientCredential, RequestFailure, Trust, parse_url};
use gridscope_transport::credentials::CredentialSource;
use lettre::message::Mailbox;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::transport::smtp::authentication::Credentials;
use lettre::{Address, SmtpTransport, Transport};
use serde_json::{Value, json};

const SEND_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_WEBHOOK_RESPONSE_BYTES: usize = 1 << 20;

/// Returns a notifier that sends through the mail server and the webhooks in the settings.
pub fn notifier(
    settings: &notifications::NotifySettings,
    certificates: Option<Arc<Verifier>>,
) -> anyhow::Result<Notifier> {
    let mut mailer: Option<Box<dyn Mailer>> = None;
    if let Some(mail) = &settings.mail {
        mailer = Some(Box::new(SmtpMailer::new(mail).context("notify.mail")?));
    }
    let mut webhooks: Vec<Box<dyn Hook>> = Vec::new();
    for (index, webhook) in settings.webhooks.iter().enumerate() {
        let client = HttpWebhook::new(&webhook.url, &Trust::KnownCas, ClientCredential::Anonymous)
            .with_context(|| format!("notify.webhooks[{index}]"))?;
        webhooks.push(Box::new(client));
    }
    let mut alert_receivers: Vec<Box<dyn AlertReceiver>> = Vec::new();
    for (index, alertmanager) in settings.alertmanagers.iter().enumerate() {
        let client = alertmanager_client(alertmanager).with_context(|| format!("notify.alertmanagers[{index}]"))?;
        alert_receivers.push(Box::new(client));
    }
    Ok(Notifier::new(settings, Channels { mailer, hooks: webhooks, alert_receivers }, certificates))
}

/// Returns the error for a failure that affects only one recipient.
fn recipient_failure(problem: impl ToString) -> Undelivered {
    Undelivered { problem: problem.to_string(), is_general: false }
}

struct SmtpMailer {
    transport: SmtpTransport,
    from: Mailbox,
    /// The domains that mail may be sent to. An empty list allows all domains.
    allowed_domains: Vec<String>,
}

impl SmtpMailer {
    fn new(settings: &MailSettings) -> anyhow::Result<SmtpMailer> {
        let mut builder = match settings.security {
            MailSecurity::StartTls => SmtpTransport::starttls_relay(&settings.host)?,
            MailSecurity::Tls => SmtpTransport::relay(&settings.host)?,
            MailSecurity::None => SmtpTransport::builder_dangerous(&settings.host),
        };
        builder = builder.timeout(Some(SEND_TIMEOUT));
        if let Some(port) = settings.port {
            builder = builder.port(port);
        }
        ensure!(settings.user.is_some() == settings.password_file.is_some(), "`user` and `password_file` go together");
        if let (Some(user), Some(path)) = (&settings.user, &settings.password_file) {
            ensure!(
                settings.security != MailSecurity::None,
                "a password is sent only with the security starttls or tls"
            );
            let content = text::read_file(path).with_context(|| format!("cannot read {}", path.display()))?;
            let password = content.trim_end_matches(['\r', '\n']);
            builder = builder.credentials(Credentials::new(user.clone(), password.into()));
        }
        let from = settings.from.parse().map_err(|_| anyhow!("`from` is no mail address: {:?}", settings.from))?;
        Ok(SmtpMailer { transport: builder.build(), from, allowed_domains: settings.domains.clone() })
    }

    /// Parses a recipient's address, and checks that its domain is allowed.
    fn parse_recipient(&self, text: &str) -> Result<Address, String> {
        let address: Address = text.parse().map_err(|_| format!("{text:?} is no mail address"))?;
        let is_allowed = self.allowed_domains.is_empty()
            || self.allowed_domains.iter().any(|domain| domain.eq_ignore_ascii_case(address.domain()));
        if !is_allowed {
            return Err(format!("this gateway writes only to addresses at {}", self.allowed_domains.join(", ")));
        }
        Ok(address)
    }

    fn compose(&self, address: &str, message: &Message) -> Result<lettre::Message, Undelivered> {
        let recipient = self.parse_recipient(address).map_err(recipient_failure)?;
        let message_id = format!("<{:032x}@{}>", fastrand::u128(..), self.from.email.domain());
        lettre::Message::builder()
            .from(self.from.clone())
            .to(recipient.into())
            .subject(message.subject.replace(char::is_control, " "))
            .message_id(Some(message_id))
            .raw_header(HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into()))
            .header(ContentType::TEXT_PLAIN)
            .body(message.body.clone())
            .map_err(recipient_failure)
    }
}

#[async_trait]
impl Mailer for SmtpMailer {
    fn check(&self, address: &str) -> Result<String, String> {
        Ok(self.parse_recipient(address)?.to_string())
    }

    async fn send(&self, address: &str, message: &Message) -> Result<(), Undelivered> {
        let mail = self.compose(address, message)?;
        let transport = self.transport.clone();
        let result = tokio::task::spawn_blocking(move || transport.send(&mail)).await.map_err(recipient_failure)?;
        match result {
            Ok(_) => Ok(()),
            Err(error) => {
                // An error without an SMTP status is a failure of the connection, which affects all recipients.
                let is_general = error.status().is_none();
                Err(Undelivered { problem: format!("the mail server: {error}"), is_general })
            }
        }
    }
}

/// The client for one webhook or Alertmanager. The URL is a secret, so error messages name only its host.
struct HttpWebhook {
    client: Client,
    url: String,
    host: String,
}

impl HttpWebhook {
    fn new(text: &str, trust: &Trust, credential: ClientCredential) -> anyhow::Result<HttpWebhook> {
        // The parser's own error is dropped, because it repeats the URL.
        let parsed = parse_url(text).map_err(|_| anyhow!("`url` is no http(s) address"))?;
        let host = parsed.host_str().unwrap_or_default().to_owned();
        let url = parsed.as_str().trim_end_matches('/').to_owned();
        match Client::new(&parsed, trust, credential) {
            Ok(client) => Ok(HttpWebhook { client, url, host }),
            Err(error) => Err(anyhow::Error::msg(format!("{error:#}").replace(&url, &host))),
        }
    }

    async fn post_json(&self, body: &Value) -> Result<(), String> {
        match self.client.send(self.client.post_json(body), SEND_TIMEOUT, MAX_WEBHOOK_RESPONSE_BYTES).await {
            Ok(_) => Ok(()),
            Err(RequestFailure::Refused(refusal)) => Err(format!("{} answers {}", self.host, refusal.status)),
            Err(failure) => Err(failure.to_string().replace(&self.url, &self.host)),
        }
    }
}

#[async_trait]
impl Hook for HttpWebhook {
    fn host(&self) -> &str {
        &self.host
    }

    async fn post(&self, text: String) -> Result<(), Undelivered> {
        self.post_json(&json!({ "text": text })).await.map_err(recipient_failure)
    }
}

#[async_trait]
impl AlertReceiver for HttpWebhook {
    async fn post(&self, alerts: &[Alert]) -> Result<(), String> {
        self.post_json(&json!(alerts)).await.map_err(|problem| format!("Alertmanager: {problem}"))
    }
}

fn alertmanager_client(settings: &AlertmanagerSettings) -> anyhow::Result<HttpWebhook> {
    let is_valid_label = |name: &String| {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    ensure!(
        settings.labels.keys().all(is_valid_label),
        "a label's name has letters, digits and underscores, and begins with no digit"
    );
    let credential = match &settings.token_file {
        Some(path) => CredentialSource::from_token_file(path)?.load()?,
        None => ClientCredential::Anonymous,
    };
    let url = format!("{}/api/v2/alerts", settings.url.trim_end_matches('/').trim_end_matches("/api/v2/alerts"));
    HttpWebhook::new(&url, &settings.ca_file.clone().map_or(Trust::KnownCas, Trust::CaFile), credential)
}
