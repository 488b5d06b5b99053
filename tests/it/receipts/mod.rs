//! Whose paperwork a job is, and the proof of what it sent.
