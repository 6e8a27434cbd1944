//! The web app, embedded in the binary.

use std::borrow::Cow;

#[derive(rust_embed::Embed)]
#[folder = "$OUT_DIR/web"]
struct Web;

/// Returns a file of the web app, with its media type.
pub fn asset(path: &str) -> Option<(String, Cow<'static, [u8]>)> {
    Web::get(path).map(|file| (file.metadata.mimetype().into(), file.data))
}
