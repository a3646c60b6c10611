//! A send in the classic protocol. Unlike the SDK it needs no handshake, so it can lie in the accept
//! queue of a frozen broker.

use std::io;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::client::SHORT_TIMEOUT;
use crate::{Outcome, Payload, Place};

const SEND: i32 = 10;

/// Sends to queue 0 on a new connection, and closes that if no answer comes soon.
pub(crate) async fn send(address: &str, topic: &str, key: &str, payload: &Payload) -> Outcome {
    let properties = format!("UNIQ_KEY\u{1}{}\u{2}__SHARDINGKEY\u{1}{key}", payload.id);
    let header = json!({
        "code": SEND, "language": "JAVA", "version": 479, "opaque": 1,
        "extFields": {"topic": topic, "queueId": "0", "properties": properties},
    });
    let answer = match timeout(SHORT_TIMEOUT, ask(address, &header, &payload.body)).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(error)) => return Outcome::Unknown(error.to_string()),
        Err(_) => return Outcome::Unknown("no answer in time".into()),
    };
    if answer["code"] != 0 {
        return Outcome::Unknown(answer["remark"].to_string());
    }
    let offset = answer["extFields"]["queueOffset"].as_str().and_then(|text| text.parse().ok());
    Outcome::Stored(Place { queue: 0, offset: offset.expect("a receipt has an offset") })
}

/// Returns the answer's header.
async fn ask(address: &str, header: &Value, body: &[u8]) -> io::Result<Value> {
    let header = header.to_string().into_bytes();
    let lengths = [4 + header.len() + body.len(), header.len()].map(|it| (it as u32).to_be_bytes());
    let mut socket = TcpStream::connect(address).await?;
    socket.write_all(&[lengths.as_flattened(), &header, body].concat()).await?;

    let _frame_length = socket.read_u32().await?;
    let mut answer = vec![0; socket.read_u32().await? as usize];
    socket.read_exact(&mut answer).await?;
    Ok(serde_json::from_slice(&answer)?)
}
