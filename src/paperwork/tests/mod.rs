//! Tests of reading, through the public functions.
