//! A secret, which can sign and be compared but not printed.

use std::fmt::{self, Write};
use std::path::Path;
use std::sync::Arc;

use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sha::sha256;
use openssl::sign::Signer;
use openssl::{memcmp, rand};

use crate::SecurityError;
use crate::live::File;

#[derive(Clone)]
pub struct Secret {
    text: Arc<str>,
    /// Compared in its place, so that the time taken does not even tell the length.
    digest: [u8; 32],
}

impl Secret {
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), digest: sha256(text.as_bytes()) }
    }

    /// The text of a new secret: 192 random bits.
    pub fn generate() -> String {
        hex(&random::<24>())
    }

    /// The text of a file that holds one secret.
    pub fn read(path: &Path) -> Result<String, SecurityError> {
        let file = File::read(path)?;
        match file.text()?.trim() {
            text if text.is_empty() || text.contains('\n') => {
                Err(file.error("it must hold one line, with the secret alone"))
            }
            text => Ok(text.to_owned()),
        }
    }

    pub(crate) fn hmac(&self, hash: MessageDigest, bytes: &[u8]) -> Vec<u8> {
        PKey::hmac(self.text.as_bytes())
            .and_then(|key| Signer::new(hash, &key)?.sign_oneshot_to_vec(bytes))
            .expect("OpenSSL offers HMAC, and no secret is empty")
    }

    pub(crate) fn sign(&self, bytes: &[u8]) -> [u8; 32] {
        self.hmac(MessageDigest::sha256(), bytes).try_into().expect("SHA-256 gives 32 bytes")
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        same(&self.digest, &other.digest)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

/// Takes as long wherever they differ.
pub(crate) fn same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && memcmp::eq(one, other)
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    rand::rand_bytes(&mut bytes).expect("the system has randomness");
    bytes
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").expect("a String takes any text");
        text
    })
}
