//! A CFA's OPCO key expires. This keeps its tenant when the key changes.

use super::Intake;
use crate::{
    refusal::{Code, Refusal},
    secret::Secret,
    store::KeyChange,
};

const REQUESTS_UNDER_WAY: std::time::Duration = std::time::Duration::from_millis(500);

impl Intake {
    /// Takes a retired `old` key too, so that a call that was cut off can be repeated.
    pub async fn replace_api_key(&self, old: &Secret, new: &Secret) -> Result<(), Refusal> {
        if old.matches(new.expose().as_bytes()) {
            return Err(Refusal::invalid("newApiKey", "is the same as the present key"));
        }
        match self.relay.store.replace_api_key(old, new).await? {
            KeyChange::Made { tenant, version } => {
                // First no replica accepts the old key any more, then no payload holds it.
                self.relay.publish_settings(version).await?;
                self.relay.store.reseal_api_key(tenant, new).await?;
                // For the requests that had been let in with the old key, and were stored since.
                tokio::time::sleep(REQUESTS_UNDER_WAY).await;
                self.relay.store.reseal_api_key(tenant, new).await?;
                self.relay.note_polls_changed();
                Ok(())
            }
            KeyChange::OldKeyRetired => {
                Err(Refusal::new(Code::NoApiKey, "This X-API-KEY has already been replaced."))
            }
            KeyChange::OldKeyUnknown => {
                let message =
                    "This X-API-KEY has no job, hook or poll to move. Check it, or just use the new key.";
                Err(Refusal::new(Code::NotFound, message))
            }
            KeyChange::NewKeyInUse => {
                Err(Refusal::new(Code::Conflict, "The new key has already been used here."))
            }
        }
    }
}
