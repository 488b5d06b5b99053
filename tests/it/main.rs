//! Drives the real binary against real PostgreSQL and Redis. Only the OPCOs are simulated.

pub mod support;

mod simulator;
