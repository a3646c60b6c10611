//! Gimbal's wire contracts, and the limits that both ends of them share.

pub mod address;
pub mod body;
pub mod consensus;
mod ended_sessions;
mod flags;
pub mod limits;
pub mod namespace;
pub mod rocketmq;
pub mod v1;

/// Every schema, as an encoded `google.protobuf.FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
