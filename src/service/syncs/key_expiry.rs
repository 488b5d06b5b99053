//! Warns a tenant that the key of its poll is about to expire, where the OPCO tells a key's end.
//!
//! The OPCO wants the CFA's SIREN with that question. No request names it, so syncs take it from dossiers.

use std::time::Duration;

use chrono::NaiveDate;
use serde_json::json;
use tokio::time::timeout;

use super::{Syncs, poll::topic};
use crate::{
    job::Event,
    opco::{Caller, Dossier, Read},
    paperwork::fields::Fields,
    service::store::{ExpiryCheck, StoreError},
};

/// How many days before its end a key calls for a warning, the most urgent first.
const WARNINGS: [i16; 2] = [7, 30];
/// The longest that a check which has become due is left waiting.
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

/// The SIREN of the CFA that is responsible for a dossier, which is the start of its SIRET.
pub(super) fn cfa_siren(dossier: &Dossier) -> Option<String> {
    let siret = Fields::parse(&dossier.json)?.section("cerfa").section("organismeFormation").text("siret")?;
    let digits = String::from_iter(siret.chars().filter(char::is_ascii_digit));
    (digits.len() == 14).then(|| digits[..9].to_owned())
}

impl Syncs {
    /// Runs until it is aborted.
    pub(in crate::service) async fn run_expiry_checks(self) {
        let mut hinted = self.relay.dispatch.hints().subscribe(topic());
        while !self.relay.stopping.is_cancelled() {
            match self.check_next_key().await {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => tracing::warn!(%error, "cannot check when a key expires"),
            }
            timeout(LONGEST_PAUSE, hinted.changed()).await.ok();
        }
        std::future::pending().await
    }

    /// Says whether any key was due for its check.
    async fn check_next_key(&self) -> Result<bool, StoreError> {
        let (relay, store) = (&*self.relay, &self.relay.store);
        // A key has one read a day, which is not spent on a lane that is paused.
        let lanes =
            relay.dispatch.lanes().filter(|lane| relay.lane_wait(lane.opco(), lane.pause()).is_none());
        let opcos = lanes.map(|lane| lane.opco()).filter(|&id| relay.opcos[id].offers_read(Read::CfaKeyInfo));
        let Some(check) = store.take_expiry_check(&Vec::from_iter(opcos)).await? else { return Ok(false) };
        let Some(_work) = store.begin_work(check.poll.tenant) else { return Ok(true) };
        let Some(last_day) = self.last_valid_day(&check).await? else { return Ok(true) };

        let days_left = (last_day - store.now().date_naive()).num_days();
        let warning = WARNINGS.into_iter().find(|&days| days_left <= days.into());
        let mut transaction = store.begin().await?;
        let earlier = transaction.swap_warning(check.poll.id, warning).await?;
        let mut events = relay.webhook_sender.events(check.poll.tenant);
        if days_left >= 0 && warning.is_some_and(|days| earlier.is_none_or(|earlier| days < earlier)) {
            let data = || json!({ "dateFinValidite": last_day, "daysLeft": days_left });
            events.add(Event::KeyExpiring, &check.poll.opco, data);
        }
        transaction.commit(&events.deliveries).await?;
        events.send();
        Ok(true)
    }

    /// None if the OPCO does not say.
    async fn last_valid_day(&self, check: &ExpiryCheck) -> Result<Option<NaiveDate>, StoreError> {
        let store = &self.relay.store;
        let (api_key, siren) = (store.poll_key(&check.poll)?, store.siren(check)?);
        let Ok((opco, lane)) = self.relay.opco(&check.poll.opco) else { return Ok(None) };
        let info = opco.cfa_key_info(&Caller { api_key: &api_key, slots: &**lane }, &siren, &api_key).await;
        Ok(info.ok().and_then(|info| info.date_fin_validite?.parse().ok()))
    }
}
