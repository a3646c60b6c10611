//! What applications see on Gimbal, compared with what they saw on RocketMQ.
