//! Sealing, and the types that keep secrets out of logs.

mod fingerprint;
mod ring;
mod text;

pub use fingerprint::Fingerprinter;
pub use ring::{KeyId, KeyRing, OpenError, Place};
pub use text::Secret;
