//! The fleet that a folder joins.

use caisson_bucket::Bucket;
use caisson_catalog::{Catalog, transfer};
use caisson_model::Result;

use crate::report::Joined;

pub struct Fleet {
    pub id: String,
    pub catalog: Catalog,
    pub bucket: Bucket,
    /// The name of the shared value that is its guests' CA.
    pub authority_name: &'static str,
}

impl Fleet {
    /// What an attempt that has ended added. If nothing, it never will.
    pub(crate) async fn outcome(&self, attempt: &str) -> Result<Option<Joined>> {
        let (keyring, id) = (self.catalog.keyring.clone(), attempt.to_owned());
        let receipt = self.catalog.records.write(move |db| transfer::receipt(db, &keyring, &id));
        Ok(receipt.await?.map(|text| serde_json::from_str(&text)).transpose()?)
    }
}
