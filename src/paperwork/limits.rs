//! How much one request may hold.

use serde::Deserialize;

use crate::job::Detail;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Bytes of JSON in the whole request, not counting base64 files.
    pub json_bytes: usize,
    /// Levels of objects and lists. Never more than [`Limits::MAX_JSON_DEPTH`] are read.
    pub json_depth: usize,
    /// Files in a request, and entries in `documents`.
    pub files: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { json_bytes: 1 << 20, json_depth: 32, files: 20 }
    }
}

impl Limits {
    /// The JSON is walked recursively, so its depth is capped to protect the stack, whatever the setting.
    pub const MAX_JSON_DEPTH: usize = 128;
}

/// What a request, which may come as several texts, has used of its limits.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    limits: Limits,
    json_bytes: usize,
    files: usize,
}

impl Allowance {
    pub fn new(limits: Limits) -> Self {
        Self { limits, json_bytes: 0, files: 0 }
    }

    pub fn depth(&self) -> usize {
        self.limits.json_depth.min(Limits::MAX_JSON_DEPTH)
    }

    pub fn json_bytes_left(&self) -> usize {
        self.limits.json_bytes - self.json_bytes
    }

    pub fn take_json(&mut self, bytes: usize) -> Result<(), Detail> {
        if bytes > self.json_bytes_left() {
            let limit = self.limits.json_bytes;
            let message = format!(
                "the JSON beside the files is over the limit of {limit} bytes (json_bytes); \
                 a base64 file belongs under `_files`"
            );
            return Err(Detail::new("", message));
        }
        self.json_bytes += bytes;
        Ok(())
    }

    pub fn take_file(&mut self) -> Result<(), Detail> {
        self.files += 1;
        self.within_file_limit(self.files, "", "files")
    }

    pub fn admit_documents(&self, count: usize) -> Result<(), Detail> {
        self.within_file_limit(count, "documents", "documents")
    }

    fn within_file_limit(&self, count: usize, path: &str, what: &str) -> Result<(), Detail> {
        let limit = self.limits.files;
        if count > limit {
            return Err(Detail::new(
                path,
                format!("the request is over the limit of {limit} {what} (files)"),
            ));
        }
        Ok(())
    }
}
