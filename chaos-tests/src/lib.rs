//! Runs real `gimbal` processes on loopback, breaks them, and judges what their clients saw.
//!
//! A [`Cluster`] is the processes. A [`Workload`] keeps one of its topics busy through a
//! [`Recorder`], which writes a [`History`] for [`check`] to judge. The [`nemesis`] does all that
//! under seeded faults.
//!
//! This is test code: whatever goes wrong panics with the reason.

mod binary;
mod browser;
mod checker;
mod classic;
mod client;
mod clock;
mod cluster;
mod command;
mod commit_log;
mod compose;
mod disk;
mod history;
pub mod nemesis;
mod network;
mod node;
mod ports;
mod reaper;
mod recorder;
pub mod simulation;
mod skip;
mod slot;
mod status;
mod sync_delay;
mod wait;
mod workload;

pub use binary::{gimbal_binary, shop_binary};
pub use browser::Browser;
pub use checker::{Violation, check};
pub use client::block_on;
pub use clock::Faketime;
pub use cluster::{BROKERS, CONTROLLERS, Cluster, Rig, STANDALONE};
pub use command::Output;
pub use compose::Compose;
pub use history::{Answer, Decision, Event, History, Outcome, Payload, Place};
pub use recorder::Recorder;
pub use skip::skip;
pub use status::{GroupStatus, Status};
pub use wait::{PATIENCE, wait_for};
pub use workload::{Verdict, Workload};
