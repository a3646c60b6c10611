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
//! client.close().await
//! # }
//! ```
//!
//! | For | See |
//! |---|---|
//! | Order per key | [`Message::with_message_group`] |
//! | Delay | [`Message::with_delay`], [`Producer::recall`] |
//! | Transactions | [`Producer::send_half`], [`Producer::with_checker`] |
//! | A handler for each message | [`PushConsumer`] |
//! | Filters | [`Filter`] |
//! | Retries and dead letters | [`GroupOptions`], [`Client::dead_letters`] |
//! | Operating | [`Client::lag`], [`Client::find`], [`Client::reset_group`] |
#![warn(missing_docs)]

mod admin;
mod calls;
mod checker;
mod client;
mod connected;
mod connection;
mod consumer;
mod dead_letters;
mod delivery;
mod error;
mod filter;
mod group;
mod id;
mod keys;
mod lag;
mod link;
mod member;
mod membership;
mod message;
mod namespace;
mod producer;
mod push;
mod queue_progress;
mod refused;
mod reset;
mod search;
mod security_file;
mod session;
mod setting;
mod status;
mod tls;
mod transaction;

pub use admin::{Mode, Queue, Topic, TopicDescription, TopicOptions};
pub use checker::Resolution;
pub use client::{Client, ClientBuilder};
pub use connected::{ConnectedClient, ConnectedClients};
pub use consumer::{RefusedAck, SimpleConsumer};
pub use dead_letters::{DeadLetter, DeadLetterPage, Exhaustion, Origin, Reason, Removed};
pub use delivery::Delivery;
pub use error::{Error, ErrorKind, Result};
pub use filter::Filter;
pub use group::{Group, GroupDescription, GroupList, GroupOptions, OnExhausted, Order, Start};
pub use keys::{HotKey, HotKeys, KeyPage, KeyStatus};
pub use lag::{GroupMember, GroupWithoutProgress, Lag, LagCause, Subscription};
pub use membership::{ControllerStatus, Election};
pub use message::Message;
pub use namespace::SettledTopics;
pub use producer::{Producer, SendReceipt};
pub use push::{HandlerError, PushConsumer, PushConsumerBuilder};
pub use queue_progress::{QueueLock, QueueProgress};
pub use refused::RefusedClient;
pub use reset::{CountedBy, QueueMove, Reset, ResetTo};
pub use search::{Found, FoundMessage, Place, Queued, Search, Stage, Standing};
pub use security_file::SecurityFile;
pub use setting::{DifferingFlag, SettingStatus};
pub use status::{
    BrokerStatus, ClusterStatus, LostMessage, ReplicaGroupStatus, Summary, Usage, WaitingBroker,
};
pub use tls::Tls;
pub use transaction::{PendingTransaction, Transaction, TransactionPage};
