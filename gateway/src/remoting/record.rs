//! A stored message as classic clients read it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bytes::{BufMut, BytesMut};
use gimbal_broker::classic::Located;
use gimbal_proto::body;
use gimbal_proto::v1::{Code, Codec, Failure, Message};
use prost::Message as _;

use super::codes::flag;
use super::quirks::Dialect;
use super::wire::push_property;
use super::{CLUSTER, REGION};

/// Where the message was read. A consumer that sends it to its retry topic tells nothing else.
pub const OFFSET_PROPERTY: &str = "__OFFSET";
const MAGIC: u32 = 0xDAA3_20A7;
/// With a space after each of more than these, the properties' length would not fit its 15 bits.
const MAX_KEYS: usize = 8192;
/// The SDK lets an application set these, and a classic client would obey them.
const SET_HERE: [&str; 6] = ["UNIQ_KEY", "TAGS", "KEYS", "RETRY_TOPIC", "PGROUP", OFFSET_PROPERTY];

/// A consumer that sends the message on would have it delayed again.
const SPENT_DELAYS: [&str; 3] = ["DELAY", "TIMER_DELAY_SEC", "TIMER_DELAY_MS"];

/// Who reads the records.
#[derive(Clone, Copy)]
pub struct Reader {
    pub dialect: Dialect,
    pub store_host: SocketAddr,
}

impl Reader {
    /// `extra` has further properties.
    pub fn write(
        self,
        topic: &str,
        located: &Located,
        extra: &[(&str, &str)],
        out: &mut BytesMut,
    ) -> Result<(), Failure> {
        let message = decode(located)?;
        let (body, codec) = match message.codec() {
            codec if self.dialect.expands(codec) => (message.body.clone(), codec),
            codec => (body::expand(&message.body, codec)?, Codec::None),
        };
        let mut properties = properties(&message, located);
        extra.iter().for_each(|(name, value)| push_property(&mut properties, name, value));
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
                | wide(born_host, flag::BORN_HOST_V6)
                | wide(self.store_host, flag::STORE_HOST_V6),
        );
        out.put_u64(if message.born_at_ms == 0 {
            located.stored_at_ms
        } else {
            message.born_at_ms
        });
        put_host(born_host, out);
        out.put_u64(located.stored_at_ms);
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
}

pub fn decode(located: &Located) -> Result<Message, Failure> {
    Message::decode(located.message.clone()).map_err(|error| {
        Failure::new(Code::Corrupt, format!("a stored message cannot be read: {error}"))
    })
}

pub fn properties(message: &Message, located: &Located) -> String {
    let mut text = String::with_capacity(256);
    let mut push = |name: &str, value: &str| {
        if !value.is_empty() {
            push_property(&mut text, name, value);
        }
    };
    for property in &message.properties {
        let name = property.name.as_str();
        if !SET_HERE.contains(&name) && !SPENT_DELAYS.contains(&name) {
            push(name, &property.value);
        }
    }
    push("KEYS", &message.keys[..message.keys.len().min(MAX_KEYS)].join(" "));
    push("UNIQ_KEY", &message.id);
    push("TAGS", &message.tag);
    push("__SHARDINGKEY", &message.message_group);
    push("CLUSTER", CLUSTER);
    push("MSG_REGION", REGION);
    push(OFFSET_PROPERTY, &located.classic_offset.to_string());
    if let Some(origin) = &located.origin {
        push("RETRY_TOPIC", &origin.topic);
        push("ORIGIN_MESSAGE_ID", &message.id);
    }
    text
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
