//! What callers and operators did to a job. The tags and the enums' numbers are stored, and the API's enums
//! share those numbers: never change or reuse one.

use super::Job;

/// A caller may restart a job without end. Past this many, the oldest action is dropped.
pub(super) const MAX_ACTIONS: usize = 32;

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Action {
    #[prost(enumeration = "ActionType", tag = "1")]
    pub action_type: i32,
    #[prost(enumeration = "Actor", tag = "2")]
    pub actor: i32,
    #[prost(int64, tag = "3")]
    pub at_ms: i64,
    /// The revision that it made.
    #[prost(uint32, tag = "4")]
    pub revision: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
pub enum ActionType {
    Cancel = 1,
    Restart = 2,
    ResolveArrived = 3,
    ResolveResend = 4,
    ResolveAbandon = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
pub enum Actor {
    Tenant = 1,
    Operator = 2,
}

impl Job {
    /// Records who asked for the move that was just made. A move that changed nothing leaves no record.
    pub fn note_action(&mut self, action_type: ActionType, actor: Actor) {
        let (revision, at_ms) = (self.revision(), self.stage_since().timestamp_millis());
        if revision == self.stored_revision {
            return;
        }
        let actions = &mut self.outcome.actions;
        actions.push(Action { action_type: action_type.into(), actor: actor.into(), at_ms, revision });
        if actions.len() > MAX_ACTIONS {
            let dropped = actions.remove(0);
            // The last note stays, since the job shows it.
            if self.outcome.notes.len() > 1 {
                self.outcome.notes.remove(&dropped.revision);
            }
        }
    }
}
