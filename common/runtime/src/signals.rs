//! Shutdown signals.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Installs the signal handlers, and returns a future that completes at SIGINT or SIGTERM.
pub fn shutdown() -> io::Result<impl Future<Output = ()>> {
    // With SIGXFSZ handled, a write past the file size limit fails with an error instead of killing the process.
    _ = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
