//! All calls to the OPCOs.
