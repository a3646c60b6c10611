//! Reads the file of the secrets by which nodes know one another.

use crate::live::{File, Reload, Reloaded};
use crate::{Secret, SecurityError};

pub(crate) const MAX_SECRETS: usize = 4;
const MIN_SECRET_BYTES: usize = 32;
/// The secret of a node that has none. Listed beside a real one, it lets a running cluster move over.
pub(crate) const NONE: &str = "none";

pub(crate) struct ClusterSecrets {
    /// A real secret goes before `none`, so that two nodes that have it prove it.
    pub list: Vec<Secret>,
    /// Only a start, which checks where the node listens, lets in `none`.
    may_list_none: bool,
}

impl ClusterSecrets {
    pub fn none() -> Self {
        Self { list: vec![Secret::new(NONE)], may_list_none: true }
    }

    pub fn random() -> Self {
        Self { list: vec![Secret::new(&Secret::generate())], may_list_none: false }
    }

    pub fn read(file: &File) -> Result<Self, SecurityError> {
        let (list, mistake) = parse(file, true);
        if let Some(error) = mistake {
            return Err(error);
        }
        let secrets = Self { may_list_none: list.contains(&Secret::new(NONE)), list };
        secrets.warn_of_none(file);
        Ok(secrets)
    }

    pub fn lists_none(&self) -> bool {
        self.list.contains(&Secret::new(NONE))
    }

    pub fn lists_only_none(&self) -> bool {
        self.list == [Secret::new(NONE)]
    }

    fn warn_of_none(&self, file: &File) {
        if self.lists_none() {
            tracing::warn!("{}", file.error("while it lists `none`, nodes need no secret"));
        }
    }
}

impl Reload for ClusterSecrets {
    const SETTING: &str = "cluster-secret-file";

    /// A bad line does not keep a withdrawn secret valid, unless the node would be left with none.
    fn reload(&self, files: &[File]) -> Reloaded<Self> {
        let (list, mistake) = parse(&files[0], self.may_list_none);
        let mut new = Self { list, may_list_none: self.may_list_none };
        let Some(error) = mistake else {
            new.warn_of_none(&files[0]);
            return Reloaded::Whole(new);
        };
        // Those in use go first, so that a list that is too long breaks no link.
        new.list.sort_by_key(|secret| (*secret == Secret::new(NONE), !self.list.contains(secret)));
        new.list.truncate(MAX_SECRETS);
        if new.list.is_empty() || new.lists_only_none() {
            return Reloaded::Nothing(error);
        }
        Reloaded::Part(new, error)
    }
}

/// The secrets of the lines that are right, and the first mistake.
fn parse(file: &File, may_list_none: bool) -> (Vec<Secret>, Option<SecurityError>) {
    let (mut secrets, mut none, mut mistake) = (Vec::new(), None, file.text().err());
    for (line, text) in (1..).zip(String::from_utf8_lossy(&file.bytes).lines()) {
        let text = text.trim_start_matches('\u{feff}').trim();
        let text = [" #", "\t#"].iter().fold(text, |text, mark| {
            text.split_once(mark).map_or(text, |(before, _comment)| before.trim_end())
        });
        if text.is_empty() || text.starts_with('#') || text.contains(['\0', '\u{fffd}']) {
            continue;
        }
        let read = match text.eq_ignore_ascii_case(NONE) {
            true if may_list_none => {
                none = Some(Secret::new(NONE));
                continue;
            }
            true => Err("`none` cannot be added while the node runs; remove it, or restart".into()),
            false => Secret::strong(text, MIN_SECRET_BYTES),
        };
        match read {
            Ok(secret) => secrets.push(secret),
            Err(cause) => _ = mistake.get_or_insert(file.error_in_line(line, cause)),
        }
    }
    secrets.extend(none);
    let count = match secrets.len() {
        0 => Some(file.error("it holds no secret; `gimbal secret` makes one")),
        1..=MAX_SECRETS => None,
        _ => Some(file.error(format!("it holds over {MAX_SECRETS} secrets; remove old ones"))),
    };
    (secrets, mistake.or(count))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "the old secret of this test's cluster";
    const NEW: &str = "the new secret of this test's cluster";

    #[test]
    fn a_comment_after_a_secret_is_no_part_of_it() {
        let bytes = format!("{NEW}  # the new one\n{OLD}\t#old\n").into();
        let secrets = ClusterSecrets::read(&File { path: "secret".into(), bytes }).unwrap();
        assert_eq!(secrets.list, [NEW, OLD].map(Secret::new));
    }

    #[test]
    fn a_bad_line_neither_keeps_a_withdrawn_secret_nor_opens_a_closed_node() {
        let file = |lines: &[&str]| File { path: "secret".into(), bytes: lines.join("\n").into() };
        let earlier = ClusterSecrets::read(&file(&[OLD])).unwrap();
        for mistake in ["short", "None"] {
            let Reloaded::Part(secrets, error) = earlier.reload(&[file(&[NEW, mistake])]) else {
                panic!("{mistake}");
            };
            assert_eq!(secrets.list, [Secret::new(NEW)]);
            assert!(error.0.starts_with("secret:2: "), "{error}");
            assert!(matches!(earlier.reload(&[file(&[mistake])]), Reloaded::Nothing(_)));
        }
    }
}
