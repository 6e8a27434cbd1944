//! Runs the writes to the database, and commits the small ones of many agents together.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::connection_queue::ConnectionQueue;
use super::database::{Database, SharedDatabase};
use crate::error::{Result, StoreError};
use crate::group_commit;

/// How long a write waits for others to join its commit.
const GROUP_DELAY: Duration = Duration::from_millis(200);
/// With fewer writes than this in a group, waiting has saved too little.
const MIN_USEFUL_GROUP: usize = 3;
/// After such a group, this many writes are committed at once before the next try. A small site thus rarely waits.
const WRITES_BETWEEN_TRIES: u32 = 200;

/// Tells a write's caller the result of the commit.
type Completion = Box<dyn FnOnce(Result<()>) + Send>;
/// Does a write within its group's transaction.
type Work = Box<dyn FnOnce(&mut Database) -> Result<()> + Send>;

struct Queue {
    waiting: Vec<(Work, Completion)>,
    writes_until_next_try: u32,
}

pub struct Writer {
    pub connection: ConnectionQueue,
    queue: Arc<Mutex<Queue>>,
}

impl Writer {
    pub fn new(database: SharedDatabase) -> Writer {
        let queue = Queue { waiting: Vec::new(), writes_until_next_try: WRITES_BETWEEN_TRIES };
        Writer { connection: ConnectionQueue::new(database), queue: Arc::new(Mutex::new(queue)) }
    }

    /// Runs `work` in a transaction, and returns once that is durable. Calls `on_commit` even if the caller has dropped
    /// the future.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
        on_commit: impl FnOnce() + Send + 'static,
    ) -> Result<T> {
        if !self.should_wait() {
            return self.connection.run(move |database| database.write(work).inspect(|_| on_commit())).await;
        }
        let (output_sender, output) = oneshot::channel();
        let (commit_sender, commit) = oneshot::channel();
        let work: Work = Box::new(move |database| work(database).map(|output| _ = output_sender.send(output)));
        let completion: Completion = Box::new(move |result| _ = commit_sender.send(result.inspect(|()| on_commit())));
        self.enqueue(work, completion);
        let lost = |_| StoreError::Unavailable("a write was interrupted".into());
        commit.await.map_err(lost)??;
        output.await.map_err(lost)
    }

    fn should_wait(&self) -> bool {
        if !group_commit::is_allowed() {
            return false;
        }
        let mut queue = self.queue.lock();
        queue.writes_until_next_try = queue.writes_until_next_try.saturating_sub(1);
        queue.writes_until_next_try == 0
    }

    fn enqueue(&self, work: Work, completion: Completion) {
        let mut queue = self.queue.lock();
        queue.waiting.push((work, completion));
        if queue.waiting.len() > 1 {
            return;
        }
        let queue = self.queue.clone();
        let connection = self.connection.clone();
        tokio::spawn(async move {
            tokio::time::sleep(GROUP_DELAY).await;
            let commit = move |database: &mut Database| {
                commit_group(&queue, database);
                Ok(())
            };
            _ = connection.run(commit).await;
        });
    }
}

/// If one write fails, the whole group does. Its callers are agents, which send again.
fn commit_group(queue: &Mutex<Queue>, database: &mut Database) {
    let mut queue = queue.lock();
    let (works, completions): (Vec<Work>, Vec<Completion>) = queue.waiting.drain(..).unzip();
    if works.len() < MIN_USEFUL_GROUP {
        queue.writes_until_next_try = WRITES_BETWEEN_TRIES;
    }
    drop(queue);
    let result = database.write(|database| works.into_iter().try_for_each(|work| work(database)));
    // One request's fault must not look like a fault of the others, which would make their agents give up.
    let result = result.map_err(|error| match error {
        StoreError::Refused(problem) | StoreError::Damaged(problem) => StoreError::Unavailable(problem),
        unavailable => unavailable,
    });
    for completion in completions {
        completion(result.clone());
    }
}
