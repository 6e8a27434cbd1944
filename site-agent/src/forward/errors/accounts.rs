//! Resolves the account that the scheduler authenticated to a uid, and decides whether its files may be read.

use std::collections::HashMap;
use std::io::{self, Read};
use std::process::Command;
use std::time::{Duration, Instant};

use gridscope_runtime::text;
use gridscope_transport::sign_in_socket::NOBODY_UIDS;

use super::ErrorScope;
use crate::sources::commands;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const CACHE_LIFETIME: Duration = Duration::from_secs(600);
/// The lowest uid of a person, unless `/etc/login.defs` gives another.
const DEFAULT_MIN_PERSON_UID: u32 = 1000;

/// What may be read for the jobs of one account.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Permission {
    pub uid: u32,
    /// Whether the account is a daemon's. Of its files, only the logs to which CRAB gives fixed names may be read.
    pub is_system_account: bool,
}

pub struct Accounts {
    scope: ErrorScope,
    own_uid: u32,
    min_person_uid: u32,
    uids: HashMap<String, Option<u32>>,
    cached_since: Instant,
}

impl Accounts {
    pub fn new(scope: ErrorScope) -> Accounts {
        Accounts {
            scope,
            own_uid: rustix::process::geteuid().as_raw(),
            min_person_uid: configured_min_person_uid().unwrap_or(DEFAULT_MIN_PERSON_UID),
            uids: HashMap::new(),
            cached_since: Instant::now(),
        }
    }

    /// Returns `None` if the account is unknown on this host, or if its jobs get no excerpts.
    pub fn permission(&mut self, account: &str) -> Option<Permission> {
        let uid = self.uid(account)?;
        if uid == self.own_uid && self.scope != ErrorScope::People {
            return Some(Permission { uid, is_system_account: false });
        }
        if self.scope == ErrorScope::OwnAccount || uid == 0 || NOBODY_UIDS.contains(&uid) {
            return None;
        }
        Some(Permission { uid, is_system_account: uid < self.min_person_uid })
    }

    fn uid(&mut self, account: &str) -> Option<u32> {
        if self.cached_since.elapsed() > CACHE_LIFETIME {
            self.uids.clear();
            self.cached_since = Instant::now();
        }
        if let Some(uid) = self.uids.get(account) {
            return *uid;
        }
        let uid = look_up(account);
        if uid.is_none() && self.scope != ErrorScope::OwnAccount {
            let account = text::for_terminal(account);
            tracing::warn!(%account, "cannot find the account, so its jobs' errors are not read");
        }
        self.uids.insert(account.into(), uid);
        uid
    }
}

/// Asks `id`, which knows the accounts in LDAP and other directories too.
fn look_up(account: &str) -> Option<u32> {
    // `id` would take a number for a uid.
    if account.parse::<u64>().is_ok() {
        return None;
    }
    let mut command = Command::new("id");
    command.args(["-u", "--", account]);
    let output = commands::run_command("id", command, LOOKUP_TIMEOUT, |stdout| io::read_to_string(stdout.take(32)));
    output.ok()?.ok()?.trim().parse().ok()
}

fn configured_min_person_uid() -> Option<u32> {
    let bytes = std::fs::read("/etc/login.defs").ok()?;
    text::decode(&bytes).lines().find_map(|line| line.strip_prefix("UID_MIN")?.trim().parse().ok())
}
