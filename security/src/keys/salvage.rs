//! What holds while the file of access keys has a mistake.
//!
//! To keep the earlier keys would leave a withdrawn secret valid, and to drop them would lock
//! everyone out. So each section that is right takes effect. A key in any other gains nothing, and
//! keeps only those of its secrets and rights that are still written there.

use std::collections::HashSet;

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::{Key, Keys, SETTINGS};
use crate::Secret;
use crate::rights::Rights;

const QUOTES: [char; 6] = ['"', '\'', '“', '”', '‘', '’'];
/// They start comments in other languages, and whoever writes one before a secret withdraws it.
const COMMENT_MARKS: [&str; 3] = [";", "//", "/*"];

/// What can be made out in text that may not be TOML. Comments do not count.
#[derive(Default)]
struct Remains<'a> {
    /// Those that follow `keys`.
    names: HashSet<&'a str>,
    /// Each with its setting.
    values: Vec<(&'static str, &'a str)>,
}

/// `None` if this is no file of keys at all, as when it is blank.
pub fn keys(bytes: &[u8], earlier: &Keys) -> Option<Keys> {
    // So that ASCII can be read in any encoding, UTF-16 included.
    let text = String::from_utf8_lossy(bytes).replace(['\0', '\u{feff}', '\u{fffd}'], "");
    let lowered = text.to_ascii_lowercase();
    if !lowered.contains("keys") && !lowered.contains("secret") {
        return None;
    }
    let sections = sections(&without_other_comments(&text));
    let remains = Vec::from_iter(sections.iter().map(|section| Remains::of(section)));
    let places = |name: &str| Vec::from_iter(remains.iter().filter(|it| it.names.contains(name)));

    let sound = sections.iter().filter_map(|section| super::keys(section).ok()).flatten();
    // Of a key that is defined twice, nobody knows which is meant.
    let mut keys = Keys::from_iter(sound.filter(|(name, _)| places(name).len() <= 1));
    for (name, key) in earlier {
        if !keys.contains_key(name) {
            keys.insert(name.clone(), narrowed(key, &places(name)));
        }
    }
    keys.retain(|_, key| !key.secrets.is_empty());
    Some(keys)
}

fn without_other_comments(mut text: &str) -> String {
    let mut kept = String::new();
    while let Some(start) = first_comment_mark(text) {
        let (before, comment) = text.split_at(start);
        kept.push_str(before);
        text = match comment.strip_prefix("/*").and_then(|block| block.split_once("*/")) {
            Some((_, after)) => after,
            None => &comment[comment.find('\n').unwrap_or(comment.len())..],
        };
    }
    kept + text
}

/// Outside strings, and outside TOML's own comments.
fn first_comment_mark(text: &str) -> Option<usize> {
    for token in Source::new(text).lex().filter(|it| it.kind() == TokenKind::Atom) {
        let (start, end) = (token.span().start(), token.span().end());
        // Within a word, it may be part of a key's name.
        if text[start..end].starts_with("--") {
            return Some(start);
        }
        if let Some(at) = COMMENT_MARKS.iter().filter_map(|it| text[start..end].find(it)).min() {
            return Some(start + at);
        }
    }
    None
}

/// Cuts the text before each heading.
fn sections(text: &str) -> Vec<String> {
    let mut sections = vec![String::new()];
    for line in text.split_inclusive('\n') {
        if line.trim_start().starts_with('[') {
            sections.push(String::new());
        }
        sections.last_mut().expect("it starts with one").push_str(line);
    }
    sections
}

fn narrowed(key: &Key, places: &[&Remains<'_>]) -> Key {
    let values = |wanted: &str| {
        let all = places.iter().flat_map(|place| &place.values);
        Vec::from_iter(all.filter(|(setting, _)| *setting == wanted).map(|(_, value)| *value))
    };
    let flag = |setting, was_on: bool| {
        was_on && values(setting).iter().any(|value| is_close(value, "true"))
    };
    let patterns = |setting, earlier: &[String]| {
        let written = values(setting);
        Vec::from_iter(earlier.iter().filter(|it| written.contains(&it.as_str())).cloned())
    };
    let written = Vec::from_iter(values("secret").into_iter().map(Secret::new));
    Key {
        secrets: key.secrets.iter().filter(|secret| written.contains(secret)).cloned().collect(),
        rights: Rights {
            admin: flag("admin", key.rights.admin),
            monitor: flag("monitor", key.rights.monitor),
            send: patterns("send", &key.rights.send),
            consume: patterns("consume", &key.rights.consume),
            groups: patterns("groups", &key.rights.groups),
        },
    }
}

impl<'a> Remains<'a> {
    fn of(text: &'a str) -> Self {
        let tokens = Source::new(text).lex().filter(|it| it.kind() != TokenKind::Whitespace);
        let tokens = Vec::from_iter(tokens);
        let (mut remains, mut setting, mut previous) = (Self::default(), None, "");
        for (index, token) in tokens.iter().enumerate() {
            if !is_word(token.kind()) {
                continue;
            }
            let word = text[token.span().start()..token.span().end()].trim().trim_matches(QUOTES);
            let before = index.checked_sub(1).map(|it| tokens[it].kind());
            let after = tokens.get(index + 1).map(|it| it.kind());
            let begins_line = token.kind() == TokenKind::Atom && before == Some(TokenKind::Newline);
            let is_set = after == Some(TokenKind::Equals);
            // After a lone `[keys]`, each key may be a table on one line.
            let is_table = is_set
                && tokens.get(index + 2).is_some_and(|it| it.kind() == TokenKind::LeftCurlyBracket);
            if is_table || before == Some(TokenKind::Dot) && is_close(previous, "keys") {
                remains.names.insert(word);
            } else if is_set || begins_line {
                let word = word.trim_end_matches(':');
                setting = SETTINGS.into_iter().find(|setting| is_close(word, setting));
            } else if let Some(setting) = setting {
                remains.values.push((setting, word));
            }
            previous = word;
        }
        remains
    }
}

fn is_word(kind: TokenKind) -> bool {
    use TokenKind::{Atom, BasicString, LiteralString, MlBasicString, MlLiteralString};
    matches!(kind, Atom | BasicString | LiteralString | MlBasicString | MlLiteralString)
}

/// One slip of a finger apart, at most.
fn is_close(word: &str, wanted: &str) -> bool {
    word.len() <= wanted.len() + 1 && strsim::osa_distance(&word.to_lowercase(), wanted) <= 1
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHOP: &str = "7f3a9c01d25be846";
    const OPS: &str = "b81e44c7a0935fd2";
    const NEW: &str = "5c2d07e9f6a1b384";

    fn file() -> String {
        format!(
            "[keys.shop]\nsecret = '{SHOP}'\nsend = ['orders', 'refunds']\n\n\
             [keys.ops]\nsecret = \"{OPS}\"\nadmin = true\n"
        )
    }

    /// The secrets and rights that hold once the file has been changed to this.
    fn after(changed: impl AsRef<[u8]>) -> String {
        let earlier = super::super::keys(&file()).unwrap();
        let mut held = Vec::new();
        for (name, key) in keys(changed.as_ref(), &earlier).unwrap() {
            let secrets = [("shop", SHOP), ("ops", OPS), ("new", NEW)].into_iter();
            let secrets = secrets.filter(|(_, text)| key.secrets.contains(&Secret::new(text)));
            let mut words = Vec::from_iter(secrets.map(|(label, _)| label));
            words.extend(key.rights.admin.then_some("admin"));
            words.extend(key.rights.send.iter().map(String::as_str));
            held.push(format!("{name}: {}", words.join(" ")));
        }
        held.sort();
        held.join("; ")
    }

    #[test]
    fn a_mistake_neither_locks_out_its_key_nor_holds_up_a_change_of_another() {
        for (right, wrong) in [
            ("admin = true", "admn = true"),
            ("admin = true", "admin = ture"),
            ("admin = true", "admin: True"),
            ("admin = true", "admin = true\nsend = 'all'\noops"),
            ("[keys.ops]", "[keys.ops"),
            ("[keys.ops]", "[kyes.ops]"),
            ("secret = \"", "secret = "),
            ("secret = \"", "secert = \""),
            ("\"\nadmin", "\nadmin"),
            ("\"", "”"),
        ] {
            let broken = file().replace(right, wrong);
            assert!(super::super::keys(&broken).is_err(), "{wrong}");
            assert_eq!(after(&broken), "ops: ops admin; shop: shop orders refunds", "{wrong}");
            let rotated = broken.replace(SHOP, NEW);
            assert_eq!(after(rotated), "ops: ops admin; shop: new orders refunds", "{wrong}");
            assert_eq!(after(broken.split_once("\n\n").unwrap().1), "ops: ops admin", "{wrong}");
        }
    }

    #[test]
    fn a_key_with_a_mistake_loses_what_was_withdrawn_and_gains_nothing() {
        let broken = file().replace("send =", "oops\nsend =");
        let secret = format!("secret = '{SHOP}'");
        for withdrawn in [
            format!("secret = '{NEW}'"),
            format!("# {secret}"),
            format!("secret = '{NEW}' # was '{SHOP}'"),
            format!("secret = '{NEW}'\nold = '{SHOP}'"),
            format!("secret = '{SHOP}-2'"),
        ] {
            assert_eq!(after(broken.replace(&secret, &withdrawn)), "ops: ops admin", "{withdrawn}");
        }
        let fewer = broken.replace("'refunds']", "'audit']\nadmin = true\nconsume = 'refunds'");
        assert_eq!(after(fewer), "ops: ops admin; shop: shop orders");
        let demoted = file().replace("true", "false\noops");
        assert_eq!(after(demoted), "ops: ops; shop: shop orders refunds");
        let twice = format!("{}[keys.shop]\nsecret = '{NEW}'\nadmin = true", file());
        assert_eq!(after(twice), "ops: ops admin; shop: shop orders refunds");
    }

    #[test]
    fn a_comment_in_the_style_of_another_language_withdraws_too() {
        let secret = format!("secret = '{SHOP}'");
        for mark in [";", "; ", "//", "// ", "/* ", "-- "] {
            let key = file().replacen('\n', &format!("\n{mark}"), 2);
            assert_eq!(after(format!("{mark}{key}")), "ops: ops admin", "{mark}");
            for withdrawn in [
                format!("secret = '{NEW}'\n{mark}{secret}"),
                format!("secret = '{NEW}' {mark}was '{SHOP}'"),
            ] {
                let held = after(file().replace(&secret, &withdrawn));
                assert_eq!(held, "ops: ops admin; shop: new orders refunds", "{mark}");
            }
        }
        let block = format!("/*\n{}", file().replace("\n\n", "\n*/\n"));
        assert_eq!(after(block), "ops: ops admin");
        let remark = file().replace(&secret, &format!("{secret}; // since March"));
        assert_eq!(after(remark), "ops: ops admin; shop: shop orders refunds");
    }

    #[test]
    fn other_encodings_and_layouts_withdraw_too_but_a_blank_file_does_not() {
        let rotated = format!("\u{feff}# é\n{}", file().replace(SHOP, NEW));
        let utf16 = Vec::from_iter(rotated.encode_utf16().flat_map(u16::to_le_bytes));
        assert_eq!(after(utf16), "ops: ops admin; shop: new orders refunds");
        let inline = format!("[keys]\nops = {{ secret = '{OPS}', admin = true }}\noops");
        assert_eq!(after(inline), "ops: ops admin");
        assert_eq!(after(format!("#{}", file().replace('\n', "\n#"))), "");
        assert!(keys(b" \n", &Keys::new()).is_none());
    }
}
