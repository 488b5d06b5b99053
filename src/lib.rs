//! opco-relay delivers apprenticeship paperwork to the OPCOs. Rust callers want [`proto`].
//!
//! Each group of modules imports only from itself and the groups above it.

// Pure rules and formats.
pub mod job;
pub mod paperwork;
pub mod proto;
pub mod refusal;
pub mod secret;
pub mod view;

// The outside world.
pub mod dispatch;
pub mod opco;
pub mod store;

// What happens to a job.
pub mod intake;
pub mod maintenance;
pub mod relay;
pub mod sync;
pub mod webhook;
pub mod worker;

// Ways in.
pub mod cli;
pub mod console;
pub mod grpc;
pub mod rest;
pub mod serving;

// What `./dev` runs.
pub mod devstack;
pub mod simulator;

// Wiring.
pub mod app;
pub mod config;
