//! Real processes under load, and what happens to them. One module for each thing that breaks.

mod access_point;
mod backup;
mod check_backs;
mod controllers;
mod disks;
mod drill;
mod everything;
mod handover;
mod junk;
mod leases;
mod master;
mod members;
mod mending;
mod minority;
mod nemesis;
mod observer;
mod order;
mod power;
mod recovery;
mod retries;
mod slaves;
mod spread;
mod stranded;
mod support;
mod timers;
mod transactions;
