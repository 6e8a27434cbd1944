//! The engine for large grids. It keeps everything in OpenSearch or Elasticsearch, which several gateways can share.
//!
//! A gateway holds no state of its own. The modules form layers, and each layer uses only the layers before it:
//!
//! 1. `node`, `connection`, `bulk`, `search` and `point_in_time` send requests to the cluster.
//! 2. `layout`, `rows`, `filter` and `encoding` define the indexes and their content.
//! 3. `engine` holds what the later layers share, and they add their methods to its `Engine`.
//! 4. `state`, `versions`, `markers`, `lease` and `lost_indexes` keep the small records that coordinate gateways.
//! 5. `reports`, `snapshot`, `jobs` and `series` store the data. `jobs` explains how concurrent merges stay safe.
//! 6. `reader`, `composite`, `page`, `aggregate`, `usage`, `summaries` and `capacity` run queries.
//! 7. `hourly` and `maintenance` do the background work.
//! 8. `cluster` implements the store's traits.

mod address;
mod aggregate;
mod bulk;
mod capacity;
mod checksums;
mod cluster;
mod composite;
mod connection;
mod encoding;
mod engine;
mod filter;
mod hourly;
mod jobs;
mod layout;
mod lease;
mod lost_indexes;
mod maintenance;
mod markers;
mod node;
mod page;
mod point_in_time;
mod reader;
mod reports;
mod rows;
mod search;
mod series;
mod settings;
mod snapshot;
mod state;
mod summaries;
mod usage;
mod versions;

pub use self::address::Address;
pub use self::cluster::Cluster;
pub use self::settings::Settings;
