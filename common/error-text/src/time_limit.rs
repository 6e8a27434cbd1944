//! Runs work that may hang, such as a read from a shared file system.

use std::sync::mpsc;
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

/// With this many threads still hanging, no more work is started.
const MAX_ABANDONED_THREADS: usize = 32;

static ABANDONED_THREADS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

/// Runs `work` on a new thread, and returns its result.
///
/// Returns `None` if the work panics or takes longer than `limit`. A thread that is blocked in the kernel cannot be
/// stopped, so it is abandoned. While 32 abandoned threads are still running, this returns `None` at once.
pub fn with_time_limit<T: Send + 'static>(limit: Duration, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let abandoned_threads = || ABANDONED_THREADS.lock().unwrap_or_else(PoisonError::into_inner);
    abandoned_threads().retain(|thread| !thread.is_finished());
    if abandoned_threads().len() >= MAX_ABANDONED_THREADS {
        return None;
    }
    let (sender, receiver) = mpsc::channel();
    let thread = std::thread::Builder::new().name("time-limited".into()).spawn(move || _ = sender.send(work())).ok()?;
    let result = receiver.recv_timeout(limit).ok();
    if result.is_none() {
        abandoned_threads().push(thread);
    }
    result
}
