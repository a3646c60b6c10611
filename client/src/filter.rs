use gimbal_proto::v1::{self, filter::Expression};

/// Which messages a consumer wants. The broker applies it.
///
/// ```
/// use gimbal_client::Filter;
///
/// let by_tag = Filter::tags("paid || refunded");
/// let by_property = Filter::sql("region = 'eu' AND amount > 100");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filter {
    /// Tags joined by `||`, or `*` for every message.
    Tags(String),
    /// An SQL92 condition on properties, in which `TAGS` is the tag.
    Sql(String),
}

impl Filter {
    /// Makes a [`Filter::Tags`].
    pub fn tags(tags: impl Into<String>) -> Self {
        Self::Tags(tags.into())
    }

    /// Makes a [`Filter::Sql`].
    pub fn sql(condition: impl Into<String>) -> Self {
        Self::Sql(condition.into())
    }

    pub(crate) fn into_wire(self) -> v1::Filter {
        let expression = match self {
            Self::Tags(tags) => Expression::Tags(tags),
            Self::Sql(sql) => Expression::Sql(sql),
        };
        v1::Filter { expression: Some(expression) }
    }

    pub(crate) fn from_wire(filter: v1::Filter) -> Option<Self> {
        Some(match filter.expression? {
            Expression::Tags(tags) => Self::Tags(tags),
            Expression::Sql(sql) => Self::Sql(sql),
        })
    }
}
