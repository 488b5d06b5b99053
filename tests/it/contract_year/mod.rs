//! A contract from signature to last payment.
