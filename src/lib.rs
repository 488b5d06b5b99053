//! opco-relay delivers apprenticeship paperwork to the OPCOs. Rust callers want [`proto`].
//!
//! Each group of modules imports only from itself and the groups above it.

// Pure rules and formats.
pub mod job;
pub mod paperwork;
pub mod proto;
pub mod secret;

// The outside world.
pub mod opco;

// Ways in.
pub mod cli;

// What `./dev` runs.
pub mod devstack;
pub mod simulator;
