//! Mail and webhooks. People's own text stays text in both.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use gridscope_auth::grid::Verifier;
use gridscope_service::notifications;
use gridscope_service::notifications::channels::{Message, Undelivered};
use gridscope_service::notifications::settings::{Mail, Security};
use gridscope_service::notifications::{Notifier, channels};
use gridscope_transport::client::{Client, ClientCredential, RequestFailure, parse_url};
use lettre::message::Mailbox;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::transport::smtp::authentication::Credentials;
use lettre::{Address, SmtpTransport, Transport};

const TIMEOUT: Duration = Duration::from_secs(20);
pub struct Mailer {
    transport: SmtpTransport,
    from: Mailbox,
    domains: Vec<String>,
}

impl Mailer {
    pub fn new(mail: &Mail) -> anyhow::Result<Mailer> {
        let builder = match mail.security {
            Security::StartTls => SmtpTransport::starttls_relay(&mail.host)?,
            Security::Tls => SmtpTransport::relay(&mail.host)?,
            Security::None => SmtpTransport::builder_dangerous(&mail.host),
        };
        let mut builder =
            mail.port.into_iter().fold(builder.timeout(Some(TIMEOUT)), |builder, port| builder.port(port));
        ensure!(mail.user.is_some() == mail.password_file.is_some(), "`user` and `password_file` go together");
        if let Some((user, path)) = mail.user.as_ref().zip(mail.password_file.as_ref()) {
            ensure!(mail.security != Security::None, "a password is sent only with the security starttls or tls");
            let password = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
            builder =
                builder.credentials(Credentials::new(user.clone(), password.trim_end_matches(['\r', '\n']).into()));
        }
        let from = mail.from.parse().ok().with_context(|| format!("`from` is no mail address: {:?}", mail.from))?;
        Ok(Mailer { transport: builder.build(), from, domains: mail.domains.clone() })
    }

    fn parse(&self, address: &str) -> Result<Address, String> {
        let parsed: Address = address.parse().map_err(|_| format!("{address:?} is no mail address"))?;
        let is_allowed =
            self.domains.is_empty() || self.domains.iter().any(|it| it.eq_ignore_ascii_case(parsed.domain()));
        is_allowed
            .then_some(parsed)
            .ok_or_else(|| format!("this gateway writes only to addresses at {}", self.domains.join(", ")))
    }
}

#[async_trait]
impl channels::Mailer for Mailer {
    fn check(&self, address: &str) -> Result<String, String> {
        Ok(self.parse(address)?.to_string())
    }

    async fn send(&self, address: &str, message: &Message) -> Result<(), Undelivered> {
        let own_fault = |problem: String| Undelivered { problem, is_general: false };
        let mail = lettre::Message::builder()
            .from(self.from.clone())
            .to(self.parse(address).map_err(own_fault)?.into())
            .subject(message.subject.replace(char::is_control, " "))
            .message_id(Some(format!("<{:032x}@{}>", fastrand::u128(..), self.from.email.domain())))
            .raw_header(HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into()))
            .header(ContentType::TEXT_PLAIN)
            .body(message.body.clone())
            .map_err(|error| own_fault(error.to_string()))?;
        let transport = self.transport.clone();
        let sent = tokio::task::spawn_blocking(move || transport.send(&mail)).await;
        sent.map_err(|error| own_fault(error.to_string()))?.map(drop).map_err(|error| Undelivered {
            is_general: error.status().is_none(),
            problem: format!("the mail server: {error}"),
        })
    }
}

/// Its address is a secret, so messages name only the host.
pub struct Hook {
    client: Client,
    url: String,
    pub host: String,
}

impl Hook {
    pub fn new(url: &str) -> anyhow::Result<Hook> {
        let parsed = parse_url(url).ok().context("`url` is no http(s) address")?;
        let (host, url) =
            (parsed.host_str().unwrap_or_default().to_owned(), parsed.as_str().trim_end_matches('/').to_owned());
        let client = Client::new(&parsed, None, ClientCredential::Anonymous);
        let client = client.map_err(|error| anyhow::anyhow!("{}", format!("{error:#}").replace(&url, &host)))?;
        Ok(Hook { client, url, host })
    }
}

#[async_trait]
impl channels::Hook for Hook {
    fn host(&self) -> &str {
        &self.host
    }

    async fn post(&self, text: String) -> Result<(), Undelivered> {
        let sent =
            self.client.send(self.client.post_json(&serde_json::json!({ "text": text })), TIMEOUT, 1 << 20).await;
        sent.map(drop).map_err(|failure| Undelivered {
            problem: match failure {
                RequestFailure::Refused(refusal) => format!("{} answers {}", self.host, refusal.status),
                other => other.to_string().replace(&self.url, &self.host),
            },
            is_general: false,
        })
    }
}

/// Returns a notifier that sends through the mail server and the webhooks in the settings.
pub fn notifier(settings: &notifications::Settings, certificates: Option<Arc<Verifier>>) -> anyhow::Result<Notifier> {
    let mut mailer: Option<Box<dyn channels::Mailer>> = None;
    if let Some(mail) = &settings.mail {
        mailer = Some(Box::new(Mailer::new(mail).context("notify.mail")?));
    }
    let mut hooks: Vec<Box<dyn channels::Hook>> = Vec::new();
    for (index, webhook) in settings.webhooks.iter().enumerate() {
        hooks.push(Box::new(Hook::new(&webhook.url).with_context(|| format!("notify.webhooks[{index}]"))?));
    }
    Ok(Notifier::new(settings, mailer, hooks, certificates))
}
