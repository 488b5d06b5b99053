//! A contract from signature to last payment.

mod billing;
mod deca;
mod guide;
mod rupture;
mod support;
