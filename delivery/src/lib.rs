//! Who gets which message, and when. `docs/delivery.md` states the rules.
//!
//! The master's [`Dispatcher`] decides, and writes each decision as a record. Every replica's
//! [`State`] is a fold over those records. This crate is pure: it is handed the time, and reaches
//! the log through [`Journal`].

mod dispatcher;
mod duplicates;
mod journal;
mod request;
mod state;
mod subscription;
#[cfg(test)]
mod tests;

pub use dispatcher::Dispatcher;
pub use journal::{Journal, Turn};
pub use request::{
    Answer, CallerId, Delivery, Handle, Outgoing, Receive, Refusal, Release, Reply, Request,
};
pub use state::{FrozenState, State, Summary};
