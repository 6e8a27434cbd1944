//! The gateway's public address. It is stored, so that invitations can be made while the gateway is not running.

use gridscope_store::records::{Record, Records};
use gridscope_store::{RecordStore, RecordTable, Result};
use serde::{Deserialize, Serialize};

const KEY: &str = "address";

#[derive(Serialize, Deserialize)]
pub struct Address {
    pub url: String,
    /// The digest of the gateway's key, if its certificate is self-signed.
    pub pin: Option<String>,
}

impl Record for Address {
    const TABLE: RecordTable = RecordTable::Gateway;
}

impl Address {
    /// Returns `None` until a gateway has served this store.
    pub async fn read(store: &dyn RecordStore) -> Result<Option<Address>> {
        Records::new(store).get(KEY).await
    }

    pub async fn save(&self, store: &dyn RecordStore) -> Result<()> {
        Records::new(store).put(KEY, self).await
    }
}
