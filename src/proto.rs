//! The messages, clients and servers generated from `proto/opcorelay/v1`.

// One request is alive at a time for each call, so boxing its largest variant would gain nothing.
#![allow(clippy::large_enum_variant)]

tonic::include_proto!("opcorelay.v1");

/// The compiled `.proto` files, which the reflection service hands out.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
