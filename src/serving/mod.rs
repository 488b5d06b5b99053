//! The layers between the network and the services: listeners, TLS, tokens and request limits.

mod admission;
mod guard;
mod listener;
mod tls;

pub use admission::Admission;
pub use guard::{RequestGuard, Tokens};
pub use listener::serve;
pub use tls::TlsSettings;
