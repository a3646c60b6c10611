//! A stored message as classic clients read it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bytes::{BufMut, BytesMut};
use gimbal_broker::classic::Located;
use gimbal_proto::body;
use gimbal_proto::v1::{Code, Codec, Failure, Message};
use prost::Message as _;

use super::codes::flag;
use super::properties::{self, Added};
use super::quirks::Dialect;
use super::{CLUSTER, REGION, delays};

const MAGIC: u32 = 0xDAA3_20A7;

/// Who reads the records.
#[derive(Clone, Copy)]
pub struct Reader {
    pub dialect: Dialect,
    pub store_host: SocketAddr,
}

impl Reader {
    /// `extra` has further properties. Only a half message has any.
    pub fn write(
        self,
        topic: &str,
        located: &Located,
        extra: &[(&'static str, &str)],
        out: &mut BytesMut,
    ) -> Result<(), Failure> {
        let message = decode(located)?;
        let (body, codec) = match message.codec() {
            codec if self.dialect.expands(codec) => (message.body.clone(), codec),
            codec => (body::expand(&message.body, codec)?, Codec::None),
        };
        let was_half = properties::find(&message, properties::TRANSACTIONAL) == Some("true");
        let mut added = Added::from_iter(extra.iter().map(|(name, it)| (*name, (*it).to_owned())));
        self.describe(&message, topic, located, was_half, &mut added);
        let properties = properties::to_text(&message, located, &added);
        let transaction = if was_half && extra.is_empty() { flag::COMMITTED } else { 0 };
        let (born_host, start) = (born_host(&message), out.len());
        let wide = |host: SocketAddr, flag| if host.is_ipv6() { flag } else { 0 };
        let compression = match codec {
            Codec::Lz4 => flag::COMPRESSED | flag::LZ4,
            Codec::Zstd => flag::COMPRESSED | flag::ZSTD,
            Codec::Zlib => flag::COMPRESSED,
            Codec::None | Codec::Gzip => 0,
        };
        out.put_u32(0);
        out.put_u32(MAGIC);
        out.put_u32(crc32fast::hash(&body) & 0x7FFF_FFFF);
        out.put_u32(located.queue);
        out.put_i32(message.flag);
        out.put_u64(located.offset);
        out.put_u64(located.classic_offset);
        out.put_i32(
            compression
                | transaction
                | wide(born_host, flag::BORN_HOST_V6)
                | wide(self.store_host, flag::STORE_HOST_V6),
        );
        out.put_u64(born_ms(&message, located));
        put_host(born_host, out);
        // Only a message in a queue has a time of storing.
        out.put_u64(if located.stored_at_ms == 0 {
            message.born_at_ms
        } else {
            located.stored_at_ms
        });
        put_host(self.store_host, out);
        out.put_u32(located.failures.unwrap_or(message.retry_count));
        out.put_u64(0);
        out.put_u32(body.len() as u32);
        out.put_slice(&body);
        out.put_u8(topic.len() as u8);
        out.put_slice(topic.as_bytes());
        out.put_u16(properties.len() as u16);
        out.put_slice(properties.as_bytes());
        let size = (out.len() - start) as u32;
        (&mut out[start..]).put_u32(size);
        Ok(())
    }

    /// The properties that a broker gives a message, those that clients act on first.
    fn describe(
        self,
        message: &Message,
        topic: &str,
        located: &Located,
        was_half: bool,
        added: &mut Added,
    ) {
        added.push((properties::OFFSET, located.classic_offset.to_string()));
        if let Some(origin) = &located.origin {
            let first = located.first_offset.map(|offset| offset_id(self.store_host, offset));
            added.push(("RETRY_TOPIC", origin.topic.clone()));
            added.push(("ORIGIN_MESSAGE_ID", first.unwrap_or_else(|| message.id.clone())));
        }
        if was_half {
            added.push(("__transactionId__", properties::id_of(message).into()));
        }
        delays::describe(message, topic, located, added);
        // Only classic producers are known by their port.
        if message.born_host.parse::<SocketAddr>().is_err() {
            added.push(("__BORNHOST", message.born_host.clone()));
            added.push(("BORN_TIMESTAMP", born_ms(message, located).to_string()));
        } else if properties::find(message, "WAIT").is_none()
            && added.iter().all(|(name, _)| *name != "WAIT")
        {
            added.push(("WAIT", "true".into()));
        }
        added.extend(
            [("CLUSTER", CLUSTER), ("MSG_REGION", REGION), ("TRACE_ON", "true")]
                .map(|(name, value)| (name, value.to_owned())),
        );
    }
}

pub fn decode(located: &Located) -> Result<Message, Failure> {
    Message::decode(located.message.clone()).map_err(|error| {
        Failure::new(Code::Corrupt, format!("a stored message cannot be read: {error}"))
    })
}

fn born_ms(message: &Message, located: &Located) -> u64 {
    if message.born_at_ms == 0 { located.stored_at_ms } else { message.born_at_ms }
}

/// Other producers than classic ones give a name, or nothing.
pub fn born_host(message: &Message) -> SocketAddr {
    let ip = || message.born_host.parse().unwrap_or(IpAddr::V4(Ipv4Addr::UNSPECIFIED));
    message.born_host.parse().unwrap_or_else(|_| SocketAddr::new(ip(), 0))
}

pub fn offset_id(store_host: SocketAddr, classic_offset: u64) -> String {
    let mut bytes = BytesMut::with_capacity(28);
    put_host(store_host, &mut bytes);
    bytes.put_u64(classic_offset);
    hex::encode_upper(bytes)
}

fn put_host(host: SocketAddr, out: &mut BytesMut) {
    match host.ip() {
        IpAddr::V4(ip) => out.put_slice(&ip.octets()),
        IpAddr::V6(ip) => out.put_slice(&ip.octets()),
    }
    out.put_u32(host.port().into());
}
