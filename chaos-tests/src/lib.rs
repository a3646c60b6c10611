//! Runs real `gimbal` processes on loopback, and breaks them.
//!
//! This is test code: whatever goes wrong panics with the reason. Every call blocks.

mod binary;
mod cluster;
mod command;
mod commit_log;
mod node;
mod ports;
mod reaper;
mod slot;
mod status;
mod wait;

pub use binary::gimbal_binary;
pub use cluster::{BROKERS, CONTROLLERS, Cluster, STANDALONE};
pub use command::Output;
pub use status::{GroupStatus, Status};
pub use wait::{PATIENCE, wait_for};
