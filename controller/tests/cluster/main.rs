//! Real controllers on loopback, with scripted brokers.

mod brokers;
mod consensus;
mod harness;
mod late;
mod seating;
mod versions;
