//! Sealing, and the types that keep secrets out of logs.

mod fingerprint;
#[cfg(test)]
mod golden;
mod ring;
mod text;

pub use fingerprint::Fingerprinter;
pub use ring::{KeyId, KeyRing, Location, OpenError};
pub use text::Secret;
