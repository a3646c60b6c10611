//! The `gimbal` binary and the SDK, against real processes on loopback.

mod admin;
mod bench;
mod cluster;
mod dead_letters;
mod delayed;
mod filters;
mod messages;
mod ordered;
mod push;
mod sdk;
mod servers;
mod settings;
mod support;
mod transactions;
