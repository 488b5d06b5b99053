//! Today's binary, on a database that version 0.1.0 wrote.
//!
//! These tests name no table but those of 0.1.0, so that they outlast any migration.

mod erasure;
mod fixture;
mod keys;
mod open_work;
mod reading;
mod receipts;
mod register;
mod start;
