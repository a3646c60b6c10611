//! Splits SQL into tokens. Anything foreign becomes a token too, for the parser to refuse.

use std::ops::Range;

use winnow::combinator::{alt, opt, repeat};
use winnow::error::EmptyError;
use winnow::token::{any, one_of, rest, take_till, take_until, take_while};
use winnow::{Parser, Result};

use super::is_blank;

const KEYWORDS: [&str; 12] = [
    "AND",
    "BETWEEN",
    "CONTAINS",
    "ENDSWITH",
    "FALSE",
    "IN",
    "IS",
    "NOT",
    "NULL",
    "OR",
    "STARTSWITH",
    "TRUE",
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Name,
    /// A keyword, an operator, or a character that has no place in a filter.
    Symbol,
    Integer,
    Float,
    String,
    UnclosedString,
    UnclosedComment,
    End,
}

impl Token<'_> {
    pub fn span(&self) -> Range<usize> {
        self.offset..self.offset + self.text.len()
    }

    pub fn is(&self, symbol: &str) -> bool {
        self.text.eq_ignore_ascii_case(symbol)
    }
}

/// The first token at or after `offset`.
pub(super) fn token_at(source: &str, offset: usize) -> Token<'_> {
    let mut input = &source[offset..];
    while let Ok((after, ())) = gap.parse_peek(input) {
        input = after;
    }
    let offset = source.len() - input.len();
    // Every character begins some token, so this fails only at the end.
    let (kind, text) = kind.with_taken().parse_next(&mut input).unwrap_or((Kind::End, ""));
    Token { kind, text, offset }
}

fn gap(input: &mut &str) -> Result<(), EmptyError> {
    alt((
        take_while(1.., is_blank).void(),
        ("--", take_till(0.., ['\n', '\r'])).void(),
        ("/*", take_until(0.., "*/"), "*/").void(),
    ))
    .parse_next(input)
}

fn kind(input: &mut &str) -> Result<Kind, EmptyError> {
    alt((
        word,
        number,
        string,
        ("/*", rest).value(Kind::UnclosedComment),
        alt(("<>", "<=", ">=", "!=", "==", "&&", "||")).value(Kind::Symbol),
        any.value(Kind::Symbol),
    ))
    .parse_next(input)
}

fn word(input: &mut &str) -> Result<Kind, EmptyError> {
    let first = ('a'..='z', 'A'..='Z', '_', '$');
    let others = take_while(0.., (first.clone(), '0'..='9'));
    let word = (one_of(first), others).take().parse_next(input)?;
    let is_keyword = KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(word));
    Ok(if is_keyword { Kind::Symbol } else { Kind::Name })
}

fn number(input: &mut &str) -> Result<Kind, EmptyError> {
    alt((
        (digits, '.', opt(digits), opt(exponent)).value(Kind::Float),
        ('.', digits, opt(exponent)).value(Kind::Float),
        (digits, exponent).value(Kind::Float),
        (digits, opt(one_of(['l', 'L']))).value(Kind::Integer),
    ))
    .parse_next(input)
}

fn exponent(input: &mut &str) -> Result<(), EmptyError> {
    (one_of(['e', 'E']), opt(one_of(['+', '-'])), digits).void().parse_next(input)
}

fn digits(input: &mut &str) -> Result<(), EmptyError> {
    take_while(1.., '0'..='9').void().parse_next(input)
}

fn string(input: &mut &str) -> Result<Kind, EmptyError> {
    let content = repeat(0.., alt(("''", take_till(1.., '\''))));
    let (_, (), closing) = ('\'', content, opt('\'')).parse_next(input)?;
    Ok(if closing.is_some() { Kind::String } else { Kind::UnclosedString })
}
