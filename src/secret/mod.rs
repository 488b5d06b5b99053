//! Sealing, and the types that keep secrets out of logs.

mod text;

pub use text::Secret;
