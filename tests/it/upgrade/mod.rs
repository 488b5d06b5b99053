//! Today's binary, on a database that version 0.1.0 wrote.
//!
//! These tests judge by the APIs and the simulator's ledger alone, so that they outlast any migration.

mod fixture;
mod open_work;
mod reading;
