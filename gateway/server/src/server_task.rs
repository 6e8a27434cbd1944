//! Runs an HTTP server in the background.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

/// How long requests in flight get to finish when a server stops.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// The task of an HTTP server. Dropping it stops the server.
pub struct ServerTask {
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl ServerTask {
    /// Spawns the future that `serve` returns. That future must finish after its token is cancelled.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(serve: impl FnOnce(CancellationToken) -> F) -> ServerTask {
        let stop = CancellationToken::new();
        let task = tokio::spawn(serve(stop.clone()));
        ServerTask { stop, task }
    }
}

impl Drop for ServerTask {
    fn drop(&mut self) {
        self.stop.cancel();
        _ = Handle::current().block_on(async { tokio::time::timeout(SHUTDOWN_TIMEOUT, &mut self.task).await });
        self.task.abort();
    }
}
