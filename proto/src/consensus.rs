//! What controllers store, and send to each other.

#![expect(clippy::large_enum_variant, reason = "the types are generated, and live briefly")]

tonic::include_proto!("gimbal.consensus");
