//! The `gimbal` binary and the SDK, against real processes on loopback.

mod admin;
mod bench;
mod cluster;
mod messages;
mod sdk;
mod servers;
mod settings;
mod support;
