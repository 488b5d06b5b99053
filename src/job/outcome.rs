//! The sealed part of a job: whose paperwork it is, what was sent, and what the OPCO said. It is stored as
//! protobuf: never change or reuse a tag.

use std::collections::BTreeMap;

use super::{Action, CallRecord, Cited, Failure, Subject};

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Outcome {
    /// The OPCO's replies as JSON text, by step.
    #[prost(btree_map = "uint32, string", tag = "1")]
    pub results: BTreeMap<u32, String>,
    /// By revision, since a job that was resolved may fail again.
    #[prost(btree_map = "uint32, message", tag = "2")]
    pub failures: BTreeMap<u32, Failure>,
    /// What went wrong with the present step's last call.
    #[prost(message, optional, tag = "3")]
    pub last_failure: Option<Failure>,
    /// What the request or reads have said of the job's dossier: `DossierFacts`, as JSON text.
    #[prost(string, optional, tag = "4")]
    pub numbers_read: Option<String>,
    /// How far a sync has got, as JSON text.
    #[prost(string, optional, tag = "5")]
    pub sync_progress: Option<String>,
    /// By step, the id of the job that had delivered the same paperwork.
    #[prost(btree_map = "uint32, string", tag = "6")]
    pub duplicate_of: BTreeMap<u32, String>,
    /// By revision, the note of each person who resolved the job. It may be empty.
    #[prost(btree_map = "uint32, string", tag = "7")]
    pub notes: BTreeMap<u32, String>,
    /// Another tenant that an earlier step has shown to be the same CFA.
    #[prost(bytes = "vec", tag = "8")]
    pub same_cfa: Vec<u8>,
    /// The caller's own id for the job.
    #[prost(string, optional, tag = "9")]
    pub reference: Option<String>,
    /// Boxed, since every future that holds a job would otherwise grow by its size.
    #[prost(message, optional, boxed, tag = "10")]
    pub subject: Option<Box<Subject>>,
    /// Oldest first.
    #[prost(message, repeated, tag = "11")]
    pub calls: Vec<CallRecord>,
    /// Oldest first.
    #[prost(message, repeated, tag = "12")]
    pub actions: Vec<Action>,
    #[prost(message, optional, boxed, tag = "20")]
    pub cited: Option<Box<Cited>>,
}

impl Outcome {
    pub fn result(&self, step: usize) -> Option<&str> {
        self.results.get(&(step as u32)).map(String::as_str)
    }

    pub fn failure_at(&self, revision: u32) -> Option<&Failure> {
        self.failures.get(&revision)
    }
}
