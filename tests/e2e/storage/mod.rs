//! What is stored: backups, damage, removal, clusters and earlier releases.

mod backups;
mod cluster;
mod damage;
mod erasure;
mod integrity;
mod releases;
mod renaming;
mod retention;
mod upgrade;
