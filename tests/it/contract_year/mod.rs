//! A contract from signature to last payment.

mod billing;
mod deca;
mod rupture;
mod support;
