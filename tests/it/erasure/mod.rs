//! Removing what is kept of a contract or of a tenant.
