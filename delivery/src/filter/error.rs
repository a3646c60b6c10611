//! The wording of refusals.

use std::ops::Range;

use super::MAX_TEXT_BYTES;

const MAX_QUOTED_CHARACTERS: usize = 32;

/// Why a filter was refused, in one short line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FilterError(String);

impl FilterError {
    pub(super) fn too_long(text: &str) -> Self {
        let bytes = text.len();
        Self(format!("the filter has {bytes} bytes and the limit is {MAX_TEXT_BYTES}; shorten it"))
    }

    /// An empty `span` stands for the end of the text.
    pub(super) fn unexpected(text: &str, span: Range<usize>, expected: &str) -> Self {
        let before = &text[..span.start];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&it| it != '\n').count() + 1;
        let found = if span.is_empty() { "the end".into() } else { quote(&text[span]) };
        Self(format!(
            "line {line}, column {column} of the filter: found {found}, expected {expected}"
        ))
    }

    pub(super) fn hint(self, hint: &str) -> Self {
        Self(format!("{}; {hint}", self.0))
    }
}

/// Errors reach logs and terminals, so a user's text is cut short and holds no control character.
fn quote(text: &str) -> String {
    let mut quoted = String::from('`');
    let mut characters = text.chars();
    for character in characters.by_ref().take(MAX_QUOTED_CHARACTERS) {
        match character {
            '\'' | '"' => quoted.push(character),
            '`' => quoted.push_str("\\`"),
            _ => quoted.extend(character.escape_debug()),
        }
    }
    quoted + if characters.next().is_some() { "...`" } else { "`" }
}
