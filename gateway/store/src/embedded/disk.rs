//! The disk that holds the store.

use std::path::Path;

use crate::{DiskSpace, Result};

pub fn space(path: &Path) -> Result<DiskSpace> {
    let disk = rustix::fs::statvfs(path).map_err(std::io::Error::from)?;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    Ok(DiskSpace { free_bytes: bytes(disk.f_bavail), total_bytes: bytes(disk.f_blocks) })
}
