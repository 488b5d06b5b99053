//! Paperwork reaches the OPCO once, whatever the caller repeats and whatever the OPCO answers.
