//! Reads the file of access keys. No error quotes a value, since any might be a misplaced secret.

mod salvage;

use std::collections::HashMap;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::live::{File, Reload, Reloaded};
use crate::rights::Rights;
use crate::{Secret, SecurityError, explain_toml};

const MAX_NAME_BYTES: usize = 64;
const MIN_SECRET_BYTES: usize = 16;
const MAX_SECRETS: usize = 4;
const SETTINGS: [&str; 6] = ["secret", "admin", "monitor", "send", "consume", "groups"];
const LAYOUT: &str = "write each key as [keys.NAME], with secret = \"...\" below it";

pub(crate) type Keys = HashMap<String, Key>;

#[derive(Default)]
pub(crate) struct Key {
    pub secrets: Vec<Secret>,
    pub rights: Rights,
}

/// An offset in the file, and what is wrong there.
type Flaw = (usize, String);

impl Reload for Keys {
    const SETTING: &str = "access-keys";

    fn reload(&self, files: &[File]) -> Reloaded<Self> {
        match parse(&files[0]) {
            Ok(keys) => Reloaded::Whole(keys),
            Err(error) => match salvage::keys(&files[0].bytes, self) {
                Some(keys) => Reloaded::Part(keys, error),
                None => Reloaded::Nothing(error),
            },
        }
    }
}

pub fn check_key_name(name: &str) -> Result<(), String> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    match (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_legal) {
        true => Ok(()),
        false => Err(format!("an access key is 1 to {MAX_NAME_BYTES} letters, digits or `_-.`")),
    }
}

pub(crate) fn parse(file: &File) -> Result<Keys, SecurityError> {
    let text = file.text()?;
    keys(text).map_err(|(offset, cause)| {
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        file.error_in_line(line, cause)
    })
}

fn keys(text: &str) -> Result<Keys, Flaw> {
    let root = DeTable::parse(text)
        .map_err(|error| (error.span().map_or(0, |span| span.start), explain_toml(text, &error)))?;
    let mut keys = Keys::new();
    for (heading, value) in root.get_ref().iter() {
        let is_keys = heading.get_ref().eq_ignore_ascii_case("keys");
        let tables = value.get_ref().as_table().filter(|_| is_keys);
        for (name, value) in tables.ok_or_else(|| flaw(heading, LAYOUT))?.iter() {
            check_key_name(name.get_ref()).map_err(|cause| flaw(name, cause))?;
            let key = key(value.get_ref().as_table().ok_or_else(|| flaw(name, LAYOUT))?)?;
            if key.secrets.is_empty() {
                return Err(flaw(name, "this key has no secret; `gimbal secret` makes one"));
            }
            let Rights { admin, send, consume, .. } = &key.rights;
            if *admin && !(send.is_empty() && consume.is_empty()) {
                tracing::warn!(
                    key = name.get_ref().as_ref(),
                    "this key lists topics, yet as an admin may do anything; check that `admin = \
                     true` is not left over from another key"
                );
            }
            if keys.insert(name.get_ref().to_string(), key).is_some() {
                return Err(flaw(name, "this key is defined twice; remove one"));
            }
        }
    }
    if keys.is_empty() { Err((0, format!("there is no key; {LAYOUT}"))) } else { Ok(keys) }
}

fn key(table: &DeTable<'_>) -> Result<Key, Flaw> {
    let mut key = Key::default();
    for (setting, value) in table.iter() {
        let flag = || value.get_ref().as_bool().ok_or_else(|| flaw(value, "write true or false"));
        match setting.get_ref().to_ascii_lowercase().as_str() {
            "secret" => key.secrets = secrets(value)?,
            "admin" => key.rights.admin = flag()?,
            "monitor" => key.rights.monitor = flag()?,
            "send" => key.rights.send = patterns(value)?,
            "consume" => key.rights.consume = patterns(value)?,
            "groups" => key.rights.groups = patterns(value)?,
            unknown => {
                let hint = match SETTINGS.iter().find(|it| strsim::jaro(unknown, it) > 0.8) {
                    Some(close) => format!("did you mean `{close}`?"),
                    None => format!("a key has {}", SETTINGS.join(", ")),
                };
                return Err(flaw(setting, format!("unknown setting; {hint}")));
            }
        }
    }
    Ok(key)
}

fn secrets(value: &Spanned<DeValue<'_>>) -> Result<Vec<Secret>, Flaw> {
    let secrets = list(value, |text| Secret::strong(text, MIN_SECRET_BYTES))?;
    match secrets.len() {
        ..=MAX_SECRETS => Ok(secrets),
        _ => Err(flaw(value, format!("a key has at most {MAX_SECRETS} secrets; remove old ones"))),
    }
}

fn patterns(value: &Spanned<DeValue<'_>>) -> Result<Vec<String>, Flaw> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-%|*".contains(&byte);
    list(value, |text| match !text.is_empty() && text.bytes().all(is_legal) {
        true => Ok(text.to_owned()),
        false => Err("a pattern is one name, in which `*` stands for any text".to_owned()),
    })
}

/// One string counts as a list of one.
fn list<T>(
    value: &Spanned<DeValue<'_>>,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, Flaw> {
    let item = |item: &Spanned<DeValue<'_>>| {
        let text = item.get_ref().as_str();
        let text = text.ok_or_else(|| flaw(item, "write a string in quotes, or a list of them"))?;
        read(text).map_err(|cause| flaw(item, cause))
    };
    match value.get_ref().as_array() {
        Some(items) => items.iter().map(item).collect(),
        None => Ok(vec![item(value)?]),
    }
}

fn flaw<T>(place: &Spanned<T>, cause: impl Into<String>) -> Flaw {
    (place.span().start, cause.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Keys, String> {
        parse(&File { path: "keys.toml".into(), bytes: text.into() }).map_err(|error| error.0)
    }

    #[test]
    fn a_file_from_any_editor_is_read() {
        let text = "\u{feff}[Keys.Shop]\r\n\r\nSecret = ['7f3a9c01d25be846']\r\nSEND = 'a*'\r\n";
        assert_eq!(read(text).unwrap()["Shop"].rights.send, ["a*"]);
    }

    #[test]
    fn an_error_has_its_line_and_never_the_secret() {
        for (text, wanted) in [
            ("", "1: there is no key"),
            ("[shop]\nsecret = 'hunter2'", "1: write each key as"),
            ("[keys]\nshop = 'hunter2'", "2: write each key as"),
            ("[keys.'a/b']", "1: an access key is"),
            ("\n[keys.shop]", "2: this key has no secret"),
            ("[keys.shop]\nsecret = 'hunter2'", "2: a secret needs 16"),
            ("[keys.shop]\nsecret = hunter2", "2: not valid TOML"),
            ("[keys.shop]\nsecret = \"hunter2", "2: not valid TOML"),
            ("[keys.shop]\nsecret = “hunter2”", "2: not valid TOML: the line has curly quotes"),
            ("[keys.shop]\nhunter2", "2: not valid TOML"),
            ("[keys.shop]\nhunter2 = 1", "2: unknown setting; a key has"),
            ("[keys.shop]\nsecert = 'hunter2'", "2: unknown setting; did you mean `secret`?"),
            ("[keys.shop]\nadmin = 'hunter2'", "2: write true or false"),
            ("[keys.shop]\nsend = [\n'a',\n'hunter2, b']", "4: a pattern is one name"),
            ("[keys.shop]\ngroups = [2]", "2: write a string"),
        ] {
            let error = read(text).err().unwrap();
            assert!(error.starts_with(&format!("keys.toml:{wanted}")), "{text}: {error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
