//! The Rust SDK for Gimbal.
//!
//! A [`Client`] keeps one stream to one broker. When that broker dies it moves to another and
//! repeats what was unanswered, so a failover costs the application a pause and no error.
//!
//! ```no_run
//! use gimbal_client::{Client, Message};
//!
//! # async fn example() -> gimbal_client::Result<()> {
//! let client = Client::connect(["127.0.0.1:8081"]).await?;
//! client.producer("orders").send(Message::new("order 1 is paid")).await?;
//!
//! let consumer = client.simple_consumer("orders", "billing");
//! let deliveries = consumer.receive(32, std::time::Duration::from_secs(5)).await?;
//! for delivery in &deliveries {
//!     println!("{:?}", delivery.message().body());
//! }
//! consumer.ack(&deliveries).await?;
//! # Ok(())
//! # }
//! ```
#![warn(missing_docs)]

mod admin;
mod calls;
mod client;
mod connection;
mod consumer;
mod error;
mod id;
mod link;
mod message;
mod producer;
mod status;

pub use admin::{Group, GroupOptions, Mode, Start, Topic, TopicOptions};
pub use client::{Client, ClientBuilder};
pub use consumer::{Delivery, RefusedAck, SimpleConsumer};
pub use error::{Error, ErrorKind, Result};
pub use message::Message;
pub use producer::{Producer, SendReceipt};
pub use status::{BrokerStatus, ClusterStatus, ReplicaGroupStatus, Summary, Usage};
