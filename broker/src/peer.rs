//! The peer port: replication and forwarding, each on a connection of its own.

pub(crate) mod forward;
mod framing;
mod handshake;
#[cfg(test)]
mod layout;

pub(crate) use forward::{Denial, Forward, LogDeadline, LogTime, NOBODY, Outcome, Returned};
pub(crate) use framing::Connection;
pub(crate) use handshake::{Hello, Local, Purpose};
