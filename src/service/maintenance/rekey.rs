//! `opco-relay rekey`: reseals every stored value with the ring's first key, while the service runs.

use std::time::Duration;

use anyhow::ensure;

pub use crate::service::store::Rekeyed;
use crate::{
    secret::{KeyRing, Secret},
    service::store::Store,
};

/// On success every readable value is sealed with the first key, and every replica seals with it.
pub async fn rekey(database_url: &Secret, ring: KeyRing) -> anyhow::Result<Rekeyed> {
    let store = &Store::open(database_url, ring).await?;
    ensure_replicas_agree(store).await?;
    let version = store.request_key_choice().await?;
    while !store.are_settings_adopted(version).await? {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }

    // Rows that are committed during one pass are caught by the next.
    let mut resealed = 0;
    loop {
        let pass = store.reseal_all().await?;
        resealed += pass.resealed;
        if pass.resealed == 0 {
            ensure_replicas_agree(store).await?;
            store.retire_other_keys().await?;
            return Ok(Rekeyed { resealed, ..pass });
        }
    }
}

async fn ensure_replicas_agree(store: &Store) -> anyhow::Result<()> {
    let others = store.replicas_with_another_first_key().await?;
    ensure!(
        others == 0,
        "{others} running replicas do not have key {} first. Restart them with this OPCO_RELAY_ENCRYPTION_KEYS, \
         then run rekey again",
        store.key_ids()[0]
    );
    Ok(())
}
