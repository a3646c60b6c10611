//! Frames, batches and properties as bytes. It uses nothing else of this crate, so that the fuzzer can
//! take it alone.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use compact_str::{CompactString, ToCompactString};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// As the Java client has it.
pub const MAX_FRAME_BYTES: usize = 16 << 20;
/// Several times the largest legal one, which is mostly a message's properties.
pub const MAX_HEADER_BYTES: usize = 256 << 10;
pub const RESPONSE: i32 = 1;
pub const ONE_WAY: i32 = 2;
/// By their numbers in a binary header.
const LANGUAGES: [&str; 13] = [
    "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP",
    "OMS", "RUST",
];
const OTHER_LANGUAGE: u8 = 7;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// Of the header, which is otherwise JSON.
    pub is_binary: bool,
    pub code: i32,
    pub language: &'static str,
    pub version: i32,
    pub opaque: i32,
    pub flag: i32,
    pub remark: String,
    /// Short text is kept in place, which spares a send some thirty allocations.
    pub fields: BTreeMap<CompactString, CompactString>,
    pub body: Bytes,
}

/// Says what is wrong with the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed(pub &'static str);

/// One message of a batch.
#[derive(Debug, PartialEq, Eq)]
pub struct Item {
    pub flag: i32,
    pub body: Bytes,
    pub properties: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct JsonHeader<Text, Fields> {
    code: i32,
    language: Option<Text>,
    #[serde(default)]
    version: i32,
    #[serde(default)]
    opaque: i32,
    #[serde(default)]
    flag: i32,
    remark: Option<Text>,
    ext_fields: Option<Fields>,
}

impl Frame {
    /// Takes a frame off the front of `input`, if that holds a whole one. Its lengths are checked as
    /// soon as they are there.
    pub fn take(input: &mut BytesMut) -> Result<Option<Self>, Malformed> {
        let mut prefix = &input[..];
        let Ok(length) = prefix.try_get_u32().map(|length| length as usize) else {
            return Ok(None);
        };
        if !(4..=MAX_FRAME_BYTES).contains(&length) {
            return Err(Malformed("a frame's length is not within 16 MiB"));
        }
        let Ok(marked) = prefix.try_get_u32() else { return Ok(None) };
        let (encoding, header_length) = (marked >> 24, (marked & 0xFF_FFFF) as usize);
        if encoding > 1 || header_length > MAX_HEADER_BYTES.min(length - 4) {
            return Err(Malformed("a header is of no known kind, or too long"));
        }
        if input.len() < 4 + length {
            return Ok(None);
        }
        let mut body = input.split_to(4 + length).freeze().split_off(8);
        let header = body.split_to(header_length);
        let frame =
            if encoding == 1 { Self::from_binary(header) } else { Self::from_json(&header) };
        Ok(Some(Self { body, ..frame.ok_or(Malformed("a header cannot be read"))? }))
    }

    fn from_json(header: &[u8]) -> Option<Self> {
        let header: JsonHeader<String, BTreeMap<CompactString, Value>> =
            serde_json::from_slice(header).ok()?;
        let language = LANGUAGES.into_iter().find(|it| Some(*it) == header.language.as_deref());
        // The C++ client leaves its numbers unquoted.
        let field = |(name, value)| match value {
            Value::String(text) => Some((name, text.into())),
            Value::Number(_) | Value::Bool(_) => Some((name, value.to_compact_string())),
            _ => None,
        };
        Some(Self {
            code: header.code,
            language: language.unwrap_or(LANGUAGES[usize::from(OTHER_LANGUAGE)]),
            version: header.version,
            opaque: header.opaque,
            flag: header.flag,
            remark: header.remark.unwrap_or_default(),
            fields: header.ext_fields.into_iter().flatten().filter_map(field).collect(),
            ..Self::default()
        })
    }

    fn from_binary(mut header: Bytes) -> Option<Self> {
        let code = header.try_get_i16().ok()?.into();
        let language = LANGUAGES.get(usize::from(header.try_get_u8().ok()?));
        let version = header.try_get_i16().ok()?.into();
        let (opaque, flag) = (header.try_get_i32().ok()?, header.try_get_i32().ok()?);
        let remark = text(long(&mut header)?)?;
        let (mut pairs, mut fields) = (long(&mut header)?, BTreeMap::new());
        while !pairs.is_empty() {
            fields.insert(text(short(&mut pairs)?)?, text(long(&mut pairs)?)?);
        }
        let language = *language.unwrap_or(&LANGUAGES[usize::from(OTHER_LANGUAGE)]);
        let body = Bytes::new();
        Some(Self { is_binary: true, code, language, version, opaque, flag, remark, fields, body })
    }

    pub fn write(&self, out: &mut BytesMut) {
        let start = out.len();
        out.put_u64(0);
        if self.is_binary {
            self.write_binary(out);
        } else {
            let header = JsonHeader {
                code: self.code,
                language: Some(self.language),
                version: self.version,
                opaque: self.opaque,
                flag: self.flag,
                remark: Some(self.remark.as_str()),
                ext_fields: Some(&self.fields),
            };
            serde_json::to_writer(out.writer(), &header).expect("plain data encodes");
        }
        let header_length = out.len() - start - 8;
        let mut prefix = &mut out[start..];
        prefix.put_u32((4 + header_length + self.body.len()) as u32);
        prefix.put_u32(u32::from(self.is_binary) << 24 | header_length as u32);
        out.put_slice(&self.body);
    }

    fn write_binary(&self, out: &mut BytesMut) {
        let language = LANGUAGES.iter().position(|it| *it == self.language);
        out.put_i16(self.code as i16);
        out.put_u8(language.map_or(OTHER_LANGUAGE, |number| number as u8));
        out.put_i16(self.version as i16);
        out.put_i32(self.opaque);
        out.put_i32(self.flag);
        out.put_u32(self.remark.len() as u32);
        out.put_slice(self.remark.as_bytes());
        out.put_u32(
            self.fields.iter().map(|(name, value)| 6 + name.len() + value.len()).sum::<usize>()
                as u32,
        );
        for (name, value) in &self.fields {
            out.put_u16(name.len() as u16);
            out.put_slice(name.as_bytes());
            out.put_u32(value.len() as u32);
            out.put_slice(value.as_bytes());
        }
    }
}

/// It ends after the first `None`, which is an item that cannot be read.
pub fn batch(mut body: Bytes) -> impl Iterator<Item = Option<Item>> {
    fn item(body: &mut Bytes) -> Option<Item> {
        // Its size, which the other lengths tell, and two words that nobody fills in.
        take(body, 12)?;
        let flag = body.try_get_i32().ok()?;
        Some(Item { flag, body: long(body)?, properties: text(short(body)?)? })
    }
    std::iter::from_fn(move || {
        let item = (!body.is_empty()).then(|| item(&mut body))?;
        if item.is_none() {
            body.clear();
        }
        Some(item)
    })
}

/// An empty value is none, as on RocketMQ.
pub fn properties(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = text.split('\u{2}').filter_map(|pair| pair.split_once('\u{1}'));
    pairs.filter(|(name, value)| !name.is_empty() && !value.is_empty())
}

pub fn push_property(properties: &mut String, name: &str, value: &str) {
    properties.extend([name, "\u{1}", value, "\u{2}"]);
}

fn take(bytes: &mut Bytes, length: usize) -> Option<Bytes> {
    (length <= bytes.len()).then(|| bytes.split_to(length))
}

fn long(bytes: &mut Bytes) -> Option<Bytes> {
    bytes.try_get_u32().ok().and_then(|length| take(bytes, length as usize))
}

fn short(bytes: &mut Bytes) -> Option<Bytes> {
    bytes.try_get_u16().ok().and_then(|length| take(bytes, length.into()))
}

fn text<Text: for<'a> From<&'a str>>(bytes: Bytes) -> Option<Text> {
    str::from_utf8(&bytes).ok().map(Text::from)
}
