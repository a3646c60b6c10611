//! Tag and SQL92 filters.

use gimbal_store::record::FilterText;

/// A filter that has been parsed.
#[derive(Clone, Debug)]
pub struct Filter(Option<Vec<u64>>);

/// What an SQL filter sees of a message.
#[derive(Clone, Debug, Default)]
pub struct Attributes {
    /// Empty for none.
    pub tag: String,
    pub properties: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FilterError(String);

impl Filter {
    pub fn parse(text: &FilterText) -> Result<Self, FilterError> {
        match text {
            FilterText::All => Ok(Self(None)),
            FilterText::Tags(tags) => {
                Ok(Self(Some(tags.split("||").map(|tag| crate::mark(tag.trim())).collect())))
            }
            FilterText::Sql(_) => Err(FilterError("SQL filters are not built yet".into())),
        }
    }

    /// The verdict, if the tag's [`mark`](crate::mark) is enough to give it.
    pub fn matches_tag(&self, tag: u64) -> Option<bool> {
        Some(self.0.as_ref().is_none_or(|tags| tags.contains(&tag)))
    }

    pub fn matches(&self, attributes: &Attributes) -> bool {
        self.matches_tag(crate::mark(&attributes.tag)) == Some(true)
    }
}
