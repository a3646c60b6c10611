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

/// What manuals and templates put in the place of a secret, without case or punctuation.
const PLACEHOLDERS: [&str; 7] = [
    "gimbalsecret",
    "changeme",
    "changethis",
    "replaceme",
    "placeholder",
    "yoursecret",
    "secrethere",
];
/// Around what a shell, a template or a reader was meant to replace.
const BRACKETS: [(&str, &str); 6] =
    [("$(", ")"), ("${", "}"), ("{{", "}}"), ("<", ">"), ("`", "`"), ("%%", "%%")];
/// How the path of a file begins that holds the secret. Base64 may begin with a slash too.
const PATHS: [&str; 7] = ["file:", "./", "~/", "/etc/", "/run/", "/var/", "/home/"];
/// A text may end as it began by chance, but not for this long.
const MIN_REPEATED_BYTES: usize = 6;
const RUNS: [&str; 3] = [
    "0123456789abcdefghijklmnopqrstuvwxyz0123456789",
    "01234567890abcdefghijklmnopqrstuvwxyz1234567890",
    "1234567890qwertyuiopasdfghjklzxcvbnm",
];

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

    /// For a secret that a node is to accept from others. The error never quotes it.
    pub(crate) fn strong(text: &str, min_bytes: usize) -> Result<Self, String> {
        let unit = repeated_unit(text.as_bytes()).to_ascii_lowercase();
        let is_run = |run: &&str| run.as_bytes().windows(unit.len()).any(|part| part == unit);
        let cause = if text.len() < min_bytes {
            format!("a secret needs {min_bytes} characters or more")
        } else if is_placeholder(text) {
            "this is a placeholder and no secret".to_owned()
        } else if PATHS.iter().any(|start| text.starts_with(start)) {
            "this is a path; write the secret itself".to_owned()
        } else if unit.len() < min_bytes || RUNS.iter().any(is_run) {
            "this secret is easy to guess".to_owned()
        } else {
            return Ok(Self::new(text));
        };
        Err(format!("{cause}; `gimbal secret` makes one"))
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

fn is_placeholder(text: &str) -> bool {
    let letters = text.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
    let text = text.trim().trim_matches(['\\', '"']);
    let is_variable = |name: &str| name.bytes().all(|it| it.is_ascii_uppercase() || it == b'_');
    PLACEHOLDERS.iter().any(|words| letters.contains(words))
        || BRACKETS.iter().any(|(open, close)| text.starts_with(open) && text.ends_with(close))
        || text.strip_prefix('$').is_some_and(is_variable)
}

/// The shortest text that this one only repeats, or all of it.
fn repeated_unit(text: &[u8]) -> &[u8] {
    let repeats = |length: &usize| text[*length..] == text[..text.len() - length];
    let longest = text.len().saturating_sub(MIN_REPEATED_BYTES);
    &text[..(1..=longest).find(repeats).unwrap_or(text.len())]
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_and_guessable_secrets_are_refused() {
        for weak in [
            "what gimbal secret printed",
            "What `gimbal secret` printed.",
            "$(cat ops.secret)",
            "$(cat metrics.secret)",
            "${ORDERS_ACCESS_SECRET}",
            "$ORDERS_ACCESS_SECRET",
            "{{ vault_orders_key }}",
            "<the secret of the shop>",
            "%%OPS_SECRET_VALUE%%",
            "/etc/gimbal/ops.secret",
            "file:/run/secrets/ops",
            "CHANGE_ME_BEFORE_PRODUCTION",
            "................",
            "passwordpassword",
            "1234567890123456",
            "0123456789ABCDEF0123456789ABCDEF",
            "qwertyuiopasdfgh",
        ] {
            let error = Secret::strong(weak, 16).unwrap_err();
            assert!(error.contains("`gimbal secret` makes one") && !error.contains(weak), "{weak}");
        }
        for strong in [&Secret::generate(), "$(k9#Lq2}x7${Zp4<w", "correct horse battery staple"] {
            assert!(Secret::strong(strong, 16).is_ok(), "{strong}");
        }
    }
}
