//! What callers read of the dossiers and invoices that an OPCO holds.
