//! Gimbal's wire contracts, and the limits that both ends of them share.

pub mod limits;
pub mod v1;
