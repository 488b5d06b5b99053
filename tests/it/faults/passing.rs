//! Faults of the OPCOs that last a while and then pass.

use std::collections::HashMap;
use std::time::Duration;

use chrono::Utc;
use opco_relay::simulator::{BrokenRoute, Settings, Simulator};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use tokio::time::sleep;

use super::opcos::OPCOS;
use crate::support::*;

/// Longer than a step's three attempts, which are 1 and 2 s apart.
const LENGTH: Duration = Duration::from_secs(4);
/// After this many deliveries the relay knows that a key has worked, even if a crash hid one of them.
const DELIVERIES_OF_A_WORKING_KEY: usize = 3;
/// Time for the relay to confirm a refusal by a read.
const CONFIRMATION: Duration = Duration::from_millis(1_500);

fn configure_all(sim: &Simulator, change: impl Fn(&mut Settings)) {
    OPCOS.into_iter().for_each(|opco| sim.configure(opco, &change));
}

pub async fn show_maintenance_pages(sim: &Simulator, rng: &mut StdRng) {
    let mut statuses = [200, 302, 403, 404];
    statuses.shuffle(rng);
    for (opco, status) in OPCOS.into_iter().zip(statuses) {
        sim.configure(opco, |opco| opco.maintenance_page = Some(status));
    }
    sleep(LENGTH).await;
    configure_all(sim, |opco| opco.maintenance_page = None);
}

pub async fn break_the_factures_route(sim: &Simulator) {
    let route = BrokenRoute { path: "/v1/factures".into(), status: 504 };
    configure_all(sim, |opco| opco.broken_route = Some(route.clone()));
    sleep(LENGTH).await;
    configure_all(sim, |opco| opco.broken_route = None);
}

pub async fn impose_key_quotas(sim: &Simulator) {
    configure_all(sim, |opco| opco.key_quota = Some(1));
    sleep(LENGTH).await;
    configure_all(sim, |opco| opco.key_quota = None);
}

/// Only keys that have worked expire, since one that never did is meant to fail its jobs.
pub async fn expire_keys(sim: &Simulator, rng: &mut StdRng) {
    let (mut deliveries, delivered) =
        (HashMap::<_, usize>::new(), |call: &Call| call.stored && call.status() == Some(200));
    for call in sim.calls(delivered) {
        *deliveries.entry((call.opco, call.api_key.clone())).or_default() += 1;
    }
    deliveries.retain(|_, count| *count >= DELIVERIES_OF_A_WORKING_KEY);
    for opco in OPCOS {
        sim.configure(opco, |opco| opco.refused_key_status = *[401, 403].choose(rng).unwrap());
    }
    for (opco, key) in deliveries.into_keys() {
        sim.configure(opco, |opco| opco.key_expiries.insert(key, Utc::now()));
    }
    sleep(LENGTH).await;
    // If a key came back between a refused write and its read, the refusal would seem to be about the paperwork.
    let are_confirmed = async || {
        let since = Utc::now() - CONFIRMATION;
        sim.calls(|call| call.is_write() && call.time > since && matches!(call.status(), Some(401 | 403)))
            .is_empty()
    };
    until("the relay to stop writing under expired keys", are_confirmed).await;
    configure_all(sim, |opco| opco.key_expiries.clear());
}
