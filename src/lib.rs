//! opco-relay delivers apprenticeship paperwork to the OPCOs. Rust callers want [`proto`].
//!
//! Each group of modules imports only from itself and the groups above it.

// Pure rules and formats.
mod job;
mod paperwork;
pub mod proto;
mod refusal;
mod secret;
#[doc(hidden)]
pub mod view;

// All calls to the OPCOs. The other two ways out, `store` and `dispatch`, are declared by `service`.
mod opco;

// The use cases.
mod service;

// Ways in.
mod cli;
mod console;
mod grpc;
mod rest;
mod serving;

// What `./dev` and the tests run.
#[cfg(feature = "dev-tools")]
pub mod devstack;
#[cfg(feature = "dev-tools")]
pub mod simulator;

// Wiring.
mod app;
#[doc(hidden)]
pub mod config;

#[doc(hidden)]
pub use app::main;
