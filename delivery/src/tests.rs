mod filters;
mod leases;
mod model;
mod order;
mod presence;
mod retries;
mod rig;
mod withheld;
