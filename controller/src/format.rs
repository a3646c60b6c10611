//! Translates between the types in memory and their schemas in `gimbal.consensus`.

mod command;
mod log;
mod rpc;
pub mod version1;

use std::io;

use gimbal_proto::v1::VERSIONS;
use prost::Message;

/// The format that is written to disk and sent to other controllers.
pub const VERSION: u32 = 2;

/// A value that is stored or sent.
pub trait Encoded: Sized {
    type Schema: Message + Default;

    fn to_schema(&self) -> Self::Schema;
    fn from_schema(schema: Self::Schema) -> io::Result<Self>;
}

pub fn encode(value: &impl Encoded) -> Vec<u8> {
    value.to_schema().encode_to_vec()
}

/// The error is of the kind `Unsupported` if a later release may have written the bytes.
pub fn decode<T: Encoded>(bytes: &[u8]) -> io::Result<T> {
    T::from_schema(T::Schema::decode(bytes).map_err(invalid)?)
}

pub fn required<T: Encoded>(field: Option<T::Schema>) -> io::Result<T> {
    T::from_schema(present(field)?)
}

pub fn optional<T: Encoded>(field: Option<T::Schema>) -> io::Result<Option<T>> {
    field.map(T::from_schema).transpose()
}

pub fn present<T>(field: Option<T>) -> io::Result<T> {
    field.ok_or_else(|| invalid(format!("a {} is missing", std::any::type_name::<T>())))
}

/// A controller must not go on in a cluster that has moved to a version beyond its own.
pub fn known_version(version: u32) -> io::Result<u32> {
    if version > *VERSIONS.end() {
        return Err(unsupported(&format!("format version {version}")));
    }
    Ok(version)
}

pub fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

pub fn unsupported(what: &str) -> io::Error {
    let message = format!("unsupported {what}; upgrade this controller");
    io::Error::new(io::ErrorKind::Unsupported, message)
}
