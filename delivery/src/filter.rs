//! Tag and SQL92 filters. `docs/filters.md` states the rules.

mod error;
mod expression;
mod lexer;
mod parser;
#[cfg(test)]
mod tests;
mod value;

use gimbal_store::record::FilterText;

pub use error::FilterError;
use expression::Expression;

use crate::{effort, mark};

const MAX_TEXT_BYTES: usize = 64 << 10;

/// A filter that has been parsed. Matching allocates nothing.
#[derive(Clone, Debug)]
pub struct Filter(Rule);

#[derive(Clone, Debug)]
enum Rule {
    All,
    /// Sorted marks, none of them 0.
    Tags(Vec<u64>),
    /// With the length of its text.
    Sql(Expression, usize),
}

/// What an SQL filter sees of a message.
#[derive(Clone, Debug, Default)]
pub struct Attributes {
    /// Empty for none.
    tag: String,
    /// Sorted by the mark of their names, which is quicker to compare than text.
    pub(crate) properties: Vec<(u64, String, String)>,
}

impl Attributes {
    pub fn new(tag: String, properties: Vec<(String, String)>) -> Self {
        let marked = properties.into_iter().map(|(name, value)| (mark(&name), name, value));
        let mut properties = Vec::from_iter(marked);
        properties.sort_by_key(|(mark, ..)| *mark);
        Self { tag, properties }
    }

    /// The first of that name.
    fn property(&self, name: &str) -> Option<&str> {
        let wanted = mark(name);
        let first = self.properties.partition_point(|(mark, ..)| *mark < wanted);
        let mut alike = self.properties[first..].iter().take_while(|(mark, ..)| *mark == wanted);
        alike.find(|(_, own, _)| own == name).map(|(.., value)| value.as_str())
    }
}

impl Filter {
    pub fn parse(text: &FilterText) -> Result<Self, FilterError> {
        Ok(Self(match text {
            FilterText::All => Rule::All,
            FilterText::Tags(text) | FilterText::Sql(text) if text.len() > MAX_TEXT_BYTES => {
                return Err(FilterError::too_long(text));
            }
            FilterText::Tags(text) => parse_tags(text)?,
            FilterText::Sql(text) => Rule::Sql(parser::parse(text)?, text.len()),
        }))
    }

    /// The verdict, if the tag's [`mark`] is enough to give it.
    pub fn matches_tag(&self, tag: u64) -> Option<bool> {
        match &self.0 {
            Rule::All => Some(true),
            Rule::Tags(marks) => Some(marks.binary_search(&tag).is_ok()),
            Rule::Sql(..) => None,
        }
    }

    pub fn matches(&self, attributes: &Attributes) -> bool {
        match &self.0 {
            Rule::Sql(condition, _) => condition.truth(attributes) == Ok(Some(true)),
            Rule::All | Rule::Tags(_) => self.matches_tag(mark(&attributes.tag)) == Some(true),
        }
    }

    /// Whether it is known to match every message that the other matches.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Rule::All, _) => true,
            (Rule::Tags(own), Rule::Tags(marks)) => {
                marks.iter().all(|mark| own.binary_search(mark).is_ok())
            }
            _ => false,
        }
    }

    /// About the most that [`Self::matches`] takes.
    pub(crate) fn effort(&self) -> u64 {
        let Rule::Sql(_, length) = self.0 else { return effort::VISIT };
        8 * length as u64
    }
}

fn parse_tags(text: &str) -> Result<Rule, FilterError> {
    if matches!(text.trim_matches(is_blank), "" | "*") {
        return Ok(Rule::All);
    }
    let mut marks = Vec::new();
    for piece in text.split("||") {
        // RocketMQ trims only ASCII, so there a tag may begin or end with a no-break space.
        let tags = [piece.trim_matches(is_blank), piece.trim_matches(|it| it <= ' ')];
        marks.extend(tags.into_iter().filter(|tag| !tag.is_empty()).map(mark));
    }
    if marks.is_empty() {
        let error = FilterError::unexpected(text, 0..text.len(), "at least one tag");
        return Err(error.hint("write `a || b` for two tags, or `*` for every message"));
    }
    marks.sort_unstable();
    marks.dedup();
    Ok(Rule::Tags(marks))
}

/// A filter that was read from a file may begin with a byte order mark.
fn is_blank(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}
