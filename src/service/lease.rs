//! This replica's lease. While it is valid, no other replica takes over the jobs that this one has claimed.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;
use tokio::sync::watch;
use uuid::Uuid;

use super::Relay;
use crate::{
    job::random_id,
    service::{
        dispatch::Topic,
        store::{Heartbeat, StoreError},
    },
};

const LONGEST_RENEWAL_GAP: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// A hint on this topic makes every replica renew its lease now, and so reload the cached settings.
pub(super) fn topic() -> Topic {
    Topic::named("directory")
}

/// One unbroken period of the lease, which is one row in `replicas`. Once that row is deleted the epoch is
/// over for good, and the replica starts another.
pub struct LeaseEpoch {
    pub id: Uuid,
    /// The expiry by both clocks, since the monotonic one stands still while a machine is suspended.
    until: Mutex<(Instant, SystemTime)>,
}

impl LeaseEpoch {
    fn new() -> Arc<Self> {
        Arc::new(Self { id: random_id(), until: Mutex::new((Instant::now(), SystemTime::now())) })
    }

    fn end(&self) {
        self.until.lock().0 = Instant::now();
    }

    /// Whether the epoch is still valid, so that no other replica can have taken over a job claimed under
    /// it.
    pub fn holds(&self) -> bool {
        let (instant, time) = *self.until.lock();
        Instant::now() < instant && SystemTime::now() < time
    }
}

/// The replica's present epoch.
pub struct Lease(watch::Sender<Arc<LeaseEpoch>>);

impl Default for Lease {
    fn default() -> Self {
        Self(watch::Sender::new(LeaseEpoch::new()))
    }
}

impl Lease {
    pub fn is_held(&self) -> bool {
        self.0.borrow().holds()
    }

    pub fn id(&self) -> Uuid {
        self.0.borrow().id
    }

    pub fn give_up(&self) {
        self.0.borrow().end();
    }

    /// Waits until the replica has a valid lease, and returns its epoch.
    pub async fn epoch(&self) -> Arc<LeaseEpoch> {
        let mut epochs = self.0.subscribe();
        let epoch = epochs.wait_for(|epoch| epoch.holds()).await;
        epoch.expect("the sender is borrowed").clone()
    }
}

impl Relay {
    /// Renews the lease, and deletes other replicas' expired ones. Runs until it is aborted.
    pub async fn keep_lease(self: Arc<Self>) {
        let mut heartbeat = Heartbeat::new(self.store.clone(), self.policy.lease);
        let mut hinted = self.dispatch.hints().subscribe(topic());
        let period = LONGEST_RENEWAL_GAP.min(self.policy.lease / 4);
        let (mut epoch, mut failed_at, mut is_down) = (None, None::<Instant>, false);
        loop {
            // After an outage of PostgreSQL every lease has expired, so live replicas get time to renew
            // first.
            let may_reap = failed_at.is_none_or(|at| at.elapsed() > 2 * period + RETRY_PAUSE);
            let pause = match self.renew_lease(&mut heartbeat, &mut epoch, may_reap).await {
                Ok(again) => {
                    if std::mem::take(&mut is_down) {
                        tracing::info!("PostgreSQL is back");
                    }
                    if again { Duration::ZERO } else { period }
                }
                Err(error) => {
                    if !std::mem::replace(&mut is_down, true) {
                        tracing::warn!(%error, "cannot renew the lease");
                    }
                    failed_at = Some(Instant::now());
                    RETRY_PAUSE.min(period)
                }
            };
            tokio::time::timeout(pause, hinted.changed()).await.ok();
        }
    }

    /// Renews the lease, or takes a new one. Returns whether another renewal should follow at once.
    async fn renew_lease(
        &self,
        heartbeat: &mut Heartbeat,
        present: &mut Option<Arc<LeaseEpoch>>,
        may_reap: bool,
    ) -> Result<bool, StoreError> {
        let epoch = match present {
            Some(epoch) => epoch.clone(),
            None => {
                let epoch = LeaseEpoch::new();
                heartbeat.join(epoch.id).await?;
                self.dispatch.hints().send_to_peers(topic());
                present.insert(epoch).clone()
            }
        };
        // Counted from before the request, so that the lease expires here no later than in the database.
        let until = (Instant::now() + self.policy.lease, SystemTime::now() + self.policy.lease);
        let renewal = heartbeat.renew(epoch.id).await?;
        if renewal.settings_changed {
            // The change may be an erasure, which waits for the next renewal to report this version.
            self.reads.expire(self.store.now());
        }
        if !renewal.renewed {
            tracing::warn!("the lease ran out; other workers take over its jobs");
            epoch.end();
            *present = None;
            return Ok(true);
        }
        *epoch.until.lock() = until;
        self.lease.0.send_replace(epoch);
        self.dispatch.hints().set_has_peers(renewal.peers > 0);
        if renewal.sees_expired && may_reap {
            // A sweep is needed after an error too, since the rows may have been deleted all the same.
            let reaped = heartbeat.reap().await;
            if !matches!(reaped, Ok(0)) {
                self.dispatch.want_sweep();
            }
            reaped?;
        }
        Ok(renewal.settings_changed)
    }
}
