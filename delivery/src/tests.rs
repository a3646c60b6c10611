mod leases;
mod rig;
