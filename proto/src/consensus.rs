//! What controllers store, and send to each other.

tonic::include_proto!("gimbal.consensus");
