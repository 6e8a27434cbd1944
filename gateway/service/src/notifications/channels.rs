//! The interfaces through which notifications leave the gateway. The server implements them over SMTP and HTTPS.

use async_trait::async_trait;

use super::alerts::Alert;

/// The maximum length of a webhook's post. Mattermost refuses a longer post.
pub const MAX_POST_CHARACTERS: usize = 15_000;

pub struct Message {
    pub subject: String,
    pub body: String,
}

pub struct Undelivered {
    pub problem: String,
    /// Whether the server itself failed, so that its other recipients need not be tried now.
    pub is_general: bool,
}

#[async_trait]
pub trait Mailer: Send + Sync {
    /// Returns the address in its normal form, or the reason why the gateway does not write to it.
    fn check(&self, address: &str) -> Result<String, String>;

    async fn send(&self, address: &str, message: &Message) -> Result<(), Undelivered>;
}

#[async_trait]
pub trait Hook: Send + Sync {
    /// The host of the webhook's address. The rest of the address is a secret.
    fn host(&self) -> &str;

    /// Posts text that [`escape_for_chat`] has escaped.
    async fn post(&self, text: String) -> Result<(), Undelivered>;
}

#[async_trait]
pub trait AlertReceiver: Send + Sync {
    /// Posts alerts to Alertmanager's API. The error says what went wrong, and holds no secret.
    async fn post(&self, alerts: &[Alert]) -> Result<(), String>;
}

/// Keeps text from becoming a link or a mention. Slack interprets `<...>`, and Mattermost `@name` and
/// `[text](address)`.
pub fn escape_for_chat(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('@', "@\u{200b}")
        .replace("](", "]\u{200b}(")
}
