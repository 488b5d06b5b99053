//! Sealing, and the types that keep secrets out of logs.

mod fingerprint;
mod ring;
mod text;

pub use fingerprint::Fingerprinter;
pub use ring::{KeyId, KeyRing, Location, OpenError};
pub use text::Secret;
