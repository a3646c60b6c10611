//! How values are written to disk and to other controllers.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("every collection has a known length")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// A message that is stored in its protobuf form, so that it can gain fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound = "T: prost::Message + Default")]
pub struct Protobuf<T>(#[serde(with = "protobuf")] pub T);

pub mod protobuf {
    use prost::Message;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(message: &impl Message, to: S) -> Result<S::Ok, S::Error> {
        message.encode_to_vec().serialize(to)
    }

    pub fn deserialize<'de, T: Message + Default, D: Deserializer<'de>>(
        from: D,
    ) -> Result<T, D::Error> {
        T::decode(Vec::<u8>::deserialize(from)?.as_slice()).map_err(D::Error::custom)
    }
}
