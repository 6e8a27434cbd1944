//! The Unix socket on which a host's accounts are signed in by the kernel's peer credentials.
//!
//! A server listens on `/run/gridscope/ACCOUNT/sign-in.sock`, where `ACCOUNT` is the server's own. Only root can create
//! a folder in `/run/gridscope`, so a client that finds the folder's owner at the other end knows that an admin has set
//! the server up.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, ensure};
use axum::http::StatusCode;
use axum::{Extension, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::UnixListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::Refusal;

/// The header in which an agent names the account for which it sends a request.
pub const ACCOUNT_HEADER: &str = "gridscope-account";
/// The refusal code for an account that cannot be signed in on this host.
pub const NO_SIGN_IN: &str = "no-sign-in";

const DEFAULT_FOLDER: &str = "/run/gridscope";
const FOLDER_VARIABLE: &str = "GRIDSCOPE_SIGN_IN_DIR";
const SOCKET_FILE: &str = "sign-in.sock";
const CONNECTIONS_PER_ACCOUNT: usize = 32;
/// The limit on open connections, which leaves the process most of the usual 1,024 open files.
const MAX_CONNECTIONS: usize = 256;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(330);
/// The uids of `nobody`, which many programs and strangers share.
pub const NOBODY_UIDS: [u32; 3] = [65_534, 65_535, u32::MAX - 1];

/// The process at the other end of a connection. Every request has a `LocalPeer` among its extensions.
#[derive(Clone, Copy)]
pub struct LocalPeer {
    uid: u32,
}

impl LocalPeer {
    /// Returns the name of the peer's account. Refuses root and `nobody`, who are no persons.
    pub async fn account(self) -> Result<String, Refusal> {
        let refuse = |problem: String| Refusal::new(StatusCode::FORBIDDEN, NO_SIGN_IN, problem);
        if self.uid == 0 || NOBODY_UIDS.contains(&self.uid) {
            return Err(refuse("root and nobody are not signed in on this host's socket".into()));
        }
        let name = tokio::task::spawn_blocking(move || account_name(self.uid)).await.ok().flatten();
        name.ok_or_else(|| refuse(format!("the uid {} has no account's name on this host", self.uid)))
    }
}

pub fn account_name(uid: u32) -> Option<String> {
    uzers::get_user_by_uid(uid)?.name().to_str().map(String::from)
}

fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn top_folder() -> PathBuf {
    env::var_os(FOLDER_VARIABLE).filter(|path| !path.is_empty()).map_or(DEFAULT_FOLDER.into(), PathBuf::from)
}

/// A socket that is being listened on. Dropping it removes its file.
pub struct SignInSocket {
    listener: UnixListener,
    pub path: PathBuf,
}

impl SignInSocket {
    /// Listens in this account's folder, which is created if this account may do so.
    pub fn bind() -> anyhow::Result<SignInSocket> {
        let account = account_name(own_uid()).unwrap_or_else(|| own_uid().to_string());
        let top = top_folder();
        let folder = top.join(&account);
        for folder in [&top, &folder].into_iter().filter(|folder| !folder.is_dir()) {
            fs::create_dir(folder)
                .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755)))
                .with_context(|| {
                    format!(
                        "root has not run `install -d -o {account} {0}`, and this account cannot create that folder",
                        top.join(&account).display()
                    )
                })?;
        }
        let path = folder.join(SOCKET_FILE);
        ensure!(UnixStream::connect(&path).is_err(), "another process listens on {}", path.display());
        _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)
            .and_then(|listener| fs::set_permissions(&path, Permissions::from_mode(0o666)).map(|()| listener))
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        Ok(SignInSocket { listener, path })
    }

    /// Serves `routes` until `stop` is cancelled. A connection beyond its account's limit is closed.
    pub async fn serve(self, routes: Router, stop: CancellationToken) {
        let all_permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let mut permits_by_uid = HashMap::<u32, Arc<Semaphore>>::new();
        while let Some(accepted) = stop.run_until_cancelled(self.listener.accept()).await {
            let Ok((stream, _)) = accepted else {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            };
            let Ok(uid) = stream.peer_cred().map(|peer| peer.uid()) else { continue };
            permits_by_uid.retain(|_, permits| Arc::strong_count(permits) > 1);
            let own_permits =
                permits_by_uid.entry(uid).or_insert_with(|| Semaphore::new(CONNECTIONS_PER_ACCOUNT).into());
            let Ok(own_permit) = own_permits.clone().try_acquire_owned() else { continue };
            let Ok(permit) = all_permits.clone().try_acquire_owned() else { continue };
            let service = TowerToHyperService::new(routes.clone().layer(Extension(LocalPeer { uid })));
            tokio::spawn(async move {
                let _permits = (own_permit, permit);
                let mut http = hyper::server::conn::http1::Builder::new();
                http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).keep_alive(false);
                _ = tokio::time::timeout(CONNECTION_TIMEOUT, http.serve_connection(TokioIo::new(stream), service))
                    .await;
            });
        }
    }
}

impl Drop for SignInSocket {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

/// Returns the paths of this host's sockets, sorted.
pub fn find_all() -> Vec<PathBuf> {
    let folders = top_folder().read_dir().into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(folders.map(|entry| entry.path().join(SOCKET_FILE)).filter(|path| path.exists()));
    paths.sort();
    paths
}

/// Connects to a socket. Fails with [`io::ErrorKind::PermissionDenied`] if any user could have set the socket up.
pub async fn connect(path: &Path) -> io::Result<UnixStream> {
    let stream = tokio::net::UnixStream::connect(path).await?;
    let server_uid = stream.peer_cred()?.uid();
    let owner_if_private = |folder: Option<&Path>| {
        let metadata = folder?.metadata().ok()?;
        (metadata.mode() & 0o022 == 0).then(|| metadata.uid())
    };
    let folder = path.parent();
    let top_owner = owner_if_private(folder.and_then(Path::parent));
    if !top_owner.is_some_and(|uid| uid == 0 || uid == own_uid()) {
        let problem = "other accounts than root can write to the folder above its own";
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, problem));
    }
    if owner_if_private(folder) != Some(server_uid) {
        let problem =
            format!("the uid {server_uid} listens on it, and is not the only one who can write to its folder");
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, problem));
    }
    stream.into_std()
}
