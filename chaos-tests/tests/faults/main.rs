//! Real processes under load, and what happens to them. One module for each thing that breaks.

mod controllers;
mod disks;
mod everything;
mod junk;
mod leases;
mod master;
mod slaves;
mod support;
