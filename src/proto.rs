//! The messages, clients and servers generated from `proto/opcorelay/v1`.

tonic::include_proto!("opcorelay.v1");

/// The compiled `.proto` files, which the reflection service hands out.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
