//! How much work of each tenant is under way on this replica. A tenant's deletion waits until there is none,
//! so that nothing writes a row or a Redis key after it.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    sync::Arc,
};

use parking_lot::Mutex;
use uuid::Uuid;

use crate::service::store::Store;

#[derive(Default)]
pub struct Activity(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    guards: HashMap<Uuid, usize>,
    being_deleted: HashSet<Uuid>,
}

/// Holds up the deletion of a tenant until it is dropped.
pub struct WorkGuard {
    state: Arc<Mutex<State>>,
    tenant: Uuid,
}

impl Activity {
    pub(super) fn set_deletions(&self, tenants: Vec<Uuid>) {
        self.0.lock().being_deleted = tenants.into_iter().collect();
    }
}

impl Store {
    /// None if the tenant is being deleted.
    pub fn begin_work(&self, tenant: Uuid) -> Option<WorkGuard> {
        let mut state = self.activity.0.lock();
        if state.being_deleted.contains(&tenant) {
            return None;
        }
        *state.guards.entry(tenant).or_default() += 1;
        Some(WorkGuard { state: self.activity.0.clone(), tenant })
    }

    /// The tenants that are being deleted, and of which this replica has no work left.
    pub fn drained_tenants(&self) -> Vec<Uuid> {
        let state = self.activity.0.lock();
        state.being_deleted.iter().copied().filter(|tenant| !state.guards.contains_key(tenant)).collect()
    }
}

impl Clone for WorkGuard {
    fn clone(&self) -> Self {
        *self.state.lock().guards.entry(self.tenant).or_default() += 1;
        Self { state: self.state.clone(), tenant: self.tenant }
    }
}

impl Drop for WorkGuard {
    fn drop(&mut self) {
        if let Entry::Occupied(mut guards) = self.state.lock().guards.entry(self.tenant) {
            *guards.get_mut() -= 1;
            if *guards.get() == 0 {
                guards.remove();
            }
        }
    }
}
