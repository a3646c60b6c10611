//! What expressions evaluate to, and how values of different types compare.

use std::cmp::Ordering;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Value<'a> {
    /// A missing property, or the unknown truth value.
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(&'a str),
}

/// Text met a number and does not parse as its type. Unlike an unknown value, this rejects the
/// message whatever the rest of the filter says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NotANumber;

/// `None` is unknown.
pub(super) type Truth = Result<Option<bool>, NotANumber>;

impl Value<'_> {
    pub fn equals(self, other: Self) -> Truth {
        Ok(Some(match (self, other) {
            // As in RocketMQ, and unlike SQL, only a missing left side is unknown.
            (Self::Null, Self::Null) => true,
            (Self::Null, _) => return Ok(None),
            (_, Self::Null) => false,
            (Self::Text(left), Self::Text(right)) => left == right,
            (Self::Boolean(left), Self::Boolean(right)) => left == right,
            (Self::Boolean(flag), Self::Text(text)) | (Self::Text(text), Self::Boolean(flag)) => {
                flag == text.eq_ignore_ascii_case("true")
            }
            (Self::Boolean(_), _) | (_, Self::Boolean(_)) => false,
            _ => return Ok(self.order(other)?.map(Ordering::is_eq)),
        }))
    }

    /// Compares as numbers; `None` if either is missing.
    pub fn order(self, other: Self) -> Result<Option<Ordering>, NotANumber> {
        let integer = |text: &str| text.parse::<i64>().map_err(|_| NotANumber);
        Ok(match (self, other) {
            (Self::Null, _) | (_, Self::Null) => None,
            (Self::Integer(left), Self::Integer(right)) => Some(left.cmp(&right)),
            (Self::Integer(left), Self::Text(right)) => Some(left.cmp(&integer(right)?)),
            (Self::Text(left), Self::Integer(right)) => Some(integer(left)?.cmp(&right)),
            _ => self.float()?.partial_cmp(&other.float()?),
        })
    }

    fn float(self) -> Result<f64, NotANumber> {
        match self {
            Self::Integer(integer) => Ok(integer as f64),
            Self::Float(float) => Ok(float),
            Self::Text(text) => parse_float(text).ok_or(NotANumber),
            Self::Null | Self::Boolean(_) => Err(NotANumber),
        }
    }
}

/// Follows Java, which allows blanks around a float and a type suffix, and has no `inf`.
fn parse_float(text: &str) -> Option<f64> {
    let text = text.trim_ascii();
    if matches!(text, "Infinity" | "+Infinity" | "-Infinity") {
        return text.parse().ok();
    }
    let number = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
    let is_decimal = number.ends_with(|last: char| last.is_ascii_digit() || last == '.');
    if is_decimal { number.parse().ok() } else { None }
}
