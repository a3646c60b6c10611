//! The SQL grammar, one function for each level of binding, loosest first.

use std::cmp::Ordering;
use std::ops::Range;

use super::FilterError;
use super::expression::{EqualityTest, Expression, Place};
use super::lexer::{Kind, Token, token_at};
use super::value::Value;

/// Of parentheses and unary operators.
const MAX_DEPTH: usize = 32;

type Parsed<T = Expression> = Result<T, FilterError>;

pub(super) fn parse(source: &str) -> Parsed {
    let mut parser = Parser { source, next: token_at(source, 0), consumed: 0, depth: 0 };
    let filter = parser.spanned(Parser::or)?;
    if parser.next.kind != Kind::End {
        return Err(parser.unexpected("an operator or the end"));
    }
    parser.condition(filter)
}

struct Parser<'a> {
    source: &'a str,
    next: Token<'a>,
    /// Where the token before `next` ends.
    consumed: usize,
    depth: usize,
}

/// An expression and its place in the source, for errors about its type.
struct Spanned {
    expression: Expression,
    span: Range<usize>,
}

impl<'a> Parser<'a> {
    fn or(&mut self) -> Parsed {
        self.chain("OR", Self::and, Expression::Or)
    }

    fn and(&mut self) -> Parsed {
        self.chain("AND", Self::equality, Expression::And)
    }

    fn chain(
        &mut self,
        keyword: &str,
        term: fn(&mut Self) -> Parsed,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed {
        let first = self.spanned(term)?;
        if !self.next.is(keyword) {
            return Ok(first.expression);
        }
        let mut terms = vec![self.condition(first)?];
        while self.accept(keyword) {
            let next = self.spanned(term)?;
            terms.push(self.condition(next)?);
        }
        Ok(join(terms))
    }

    fn equality(&mut self) -> Parsed {
        let first = self.spanned(Self::comparison)?;
        let mut tests = Vec::new();
        loop {
            if self.accept("IS") {
                let is_negated = self.accept("NOT");
                self.require("NULL", "NULL")?;
                tests.push(if is_negated { EqualityTest::IsNotNull } else { EqualityTest::IsNull });
            } else if self.next.is("=") || self.next.is("<>") {
                let is_negated = self.advance().is("<>");
                let right = self.spanned(Self::comparison)?;
                self.check_equatable(tests.is_empty().then_some(&first), &right)?;
                let test = if is_negated { EqualityTest::NotEqual } else { EqualityTest::Equal };
                tests.push(test(right.expression));
            } else if tests.is_empty() {
                return Ok(first.expression);
            } else {
                return Ok(Expression::Equality(first.expression.into(), tests));
            }
        }
    }

    fn comparison(&mut self) -> Parsed {
        let left = self.spanned(Self::unary)?;
        if let Some(accepts) = order_test(self.next.text) {
            self.advance();
            let right = self.spanned(Self::unary)?;
            let operands = [self.numeric(left)?, self.numeric(right)?];
            return Ok(Expression::Order(operands.into(), accepts));
        }
        let is_negated = self.accept("NOT");
        if let Some(place) = self.substring_place() {
            let (subject, pattern) = (left.expression.into(), self.string()?);
            return Ok(Expression::Substring { subject, place, pattern, is_negated });
        }
        let test = if self.accept("BETWEEN") {
            self.between(left)?
        } else if self.accept("IN") {
            self.list(left)?
        } else if is_negated {
            return Err(self.unexpected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH"));
        } else {
            left.expression
        };
        Ok(if is_negated { Expression::Not(test.into()) } else { test })
    }

    fn substring_place(&mut self) -> Option<Place> {
        [("CONTAINS", Place::Anywhere), ("STARTSWITH", Place::Start), ("ENDSWITH", Place::End)]
            .into_iter()
            .find_map(|(keyword, place)| self.accept(keyword).then_some(place))
    }

    fn between(&mut self, subject: Spanned) -> Parsed {
        let subject = self.numeric(subject)?;
        let low = self.spanned(Self::unary)?;
        self.require("AND", "AND")?;
        let high = self.spanned(Self::unary)?;
        let bounds = low.span.start..high.span.end;
        let (low, high) = (self.numeric(low)?, self.numeric(high)?);
        if let (Expression::Constant(low), Expression::Constant(high)) = (&low, &high)
            && low.order(*high) == Ok(Some(Ordering::Greater))
        {
            return Err(self.error(bounds, "the lower bound first"));
        }
        Ok(Expression::Between([subject, low, high].into()))
    }

    fn list(&mut self, subject: Spanned) -> Parsed {
        if !matches!(subject.expression, Expression::Tag | Expression::Property(_)) {
            return Err(self.mistyped(&subject, "a property before IN"));
        }
        self.require("(", "`(`")?;
        let mut list = vec![self.string()?];
        while self.accept(",") {
            list.push(self.string()?);
        }
        self.require(")", "`,` or `)`")?;
        list.sort_unstable();
        Ok(Expression::In(subject.expression.into(), list))
    }

    fn unary(&mut self) -> Parsed {
        let nested: fn(&mut Self) -> Parsed = match self.next.text {
            "(" => Self::parenthesized,
            "+" => Self::unary,
            "-" => Self::minus,
            _ if self.next.is("NOT") => Self::not,
            _ => return self.atom(),
        };
        if self.depth == MAX_DEPTH {
            let expected = format!("at most {MAX_DEPTH} levels of parentheses, signs and NOT");
            return Err(self.unexpected(&expected).hint("chains of AND or OR need no nesting"));
        }
        self.advance();
        self.depth += 1;
        let expression = nested(self);
        self.depth -= 1;
        expression
    }

    fn parenthesized(&mut self) -> Parsed {
        let inner = self.or()?;
        self.require(")", "an operator or `)`")?;
        Ok(inner)
    }

    fn minus(&mut self) -> Parsed {
        // The lowest integer has no positive twin to negate.
        if self.next.kind == Kind::Integer {
            return self.integer("-");
        }
        let operand = self.spanned(Self::unary)?;
        Ok(Expression::Constant(match operand.expression {
            Expression::Constant(Value::Integer(integer)) => Value::Integer(
                integer
                    .checked_neg()
                    .ok_or_else(|| self.error(operand.span, "a smaller number"))?,
            ),
            Expression::Constant(Value::Float(float)) => Value::Float(-float),
            other => return Ok(Expression::Minus(other.into())),
        }))
    }

    fn not(&mut self) -> Parsed {
        let operand = self.spanned(Self::unary)?;
        Ok(Expression::Not(self.condition(operand)?.into()))
    }

    fn atom(&mut self) -> Parsed {
        let token = self.next;
        let atom = match token.kind {
            Kind::String => return self.string().map(Expression::Text),
            Kind::Integer => return self.integer(""),
            Kind::Float => {
                let float = token.text.parse().expect("the lexer read a float");
                Expression::Constant(Value::Float(float))
            }
            Kind::Name if token.text == "TAGS" => Expression::Tag,
            Kind::Name => Expression::Property(token.text.into()),
            _ if token.is("TRUE") => Expression::Constant(Value::Boolean(true)),
            _ if token.is("FALSE") => Expression::Constant(Value::Boolean(false)),
            _ if token.is("NULL") => Expression::Constant(Value::Null),
            _ => return Err(self.unexpected("a property, a value or `(`")),
        };
        self.advance();
        Ok(atom)
    }

    fn integer(&mut self, sign: &str) -> Parsed {
        let token = self.advance();
        match [sign, token.text.trim_end_matches(['l', 'L'])].concat().parse() {
            Ok(integer) => Ok(Expression::Constant(Value::Integer(integer))),
            Err(_) => Err(self
                .error(token.span(), "an integer that fits in 64 bits")
                .hint("add `.0` to make it a float")),
        }
    }

    fn string(&mut self) -> Parsed<String> {
        if self.next.kind != Kind::String {
            return Err(self.unexpected("a string in single quotes"));
        }
        let quoted = self.advance().text;
        Ok(quoted[1..quoted.len() - 1].replace("''", "'"))
    }

    fn condition(&self, operand: Spanned) -> Parsed {
        match operand.expression {
            Expression::Constant(Value::Integer(_) | Value::Float(_))
            | Expression::Text(_)
            | Expression::Minus(_) => Err(self.mistyped(&operand, "a condition such as `a = 'b'`")),
            condition => Ok(condition),
        }
    }

    fn numeric(&self, operand: Spanned) -> Parsed {
        match operand.expression {
            Expression::Constant(Value::Integer(_) | Value::Float(_))
            | Expression::Tag
            | Expression::Property(_)
            | Expression::Minus(_) => Ok(operand.expression),
            _ => Err(self.mistyped(&operand, "a number or a property, as only numbers have order")),
        }
    }

    /// `left` is `None` where it is the result of an earlier test.
    fn check_equatable(&self, left: Option<&Spanned>, right: &Spanned) -> Parsed<()> {
        use Expression::{Constant, Text};
        for side in left.into_iter().chain([right]) {
            if matches!(side.expression, Constant(Value::Null)) {
                let error = self.error(side.span.clone(), "a property or a value");
                return Err(error.hint("write IS NULL or IS NOT NULL"));
            }
        }
        match (left.map(|left| &left.expression), &right.expression) {
            (
                Some(Constant(Value::Boolean(_))),
                Text(_) | Constant(Value::Integer(_) | Value::Float(_)),
            ) => Err(self.mistyped(right, "a property or a condition")),
            _ => Ok(()),
        }
    }

    fn spanned(&mut self, rule: fn(&mut Self) -> Parsed) -> Parsed<Spanned> {
        let start = self.next.offset;
        let expression = rule(self)?;
        Ok(Spanned { expression, span: start..self.consumed })
    }

    fn advance(&mut self) -> Token<'a> {
        self.consumed = self.next.span().end;
        std::mem::replace(&mut self.next, token_at(self.source, self.consumed))
    }

    fn accept(&mut self, symbol: &str) -> bool {
        let is_next = self.next.is(symbol);
        if is_next {
            self.advance();
        }
        is_next
    }

    fn require(&mut self, symbol: &str, expected: &str) -> Parsed<()> {
        if self.accept(symbol) { Ok(()) } else { Err(self.unexpected(expected)) }
    }

    fn unexpected(&self, expected: &str) -> FilterError {
        let error = self.error(self.next.span(), expected);
        match hint_for(self.next) {
            Some(hint) => error.hint(hint),
            None => error,
        }
    }

    fn mistyped(&self, operand: &Spanned, expected: &str) -> FilterError {
        let error = self.error(operand.span.clone(), expected);
        match operand.expression {
            Expression::Not(_) => error.hint("NOT binds tightly, so write `NOT (...)`"),
            _ => error,
        }
    }

    fn error(&self, span: Range<usize>, expected: &str) -> FilterError {
        FilterError::unexpected(self.source, span, expected)
    }
}

fn order_test(operator: &str) -> Option<fn(Ordering) -> bool> {
    Some(match operator {
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        ">=" => Ordering::is_ge,
        _ => return None,
    })
}

fn hint_for(token: Token<'_>) -> Option<&'static str> {
    Some(match (token.kind, token.text) {
        (Kind::UnclosedString, _) => "close the string with `'`, and double a quote inside it",
        (Kind::UnclosedComment, _) => "close the comment with `*/`",
        (_, "!=") => "write `<>`",
        (_, "==") => "write `=`",
        (_, "&&") => "write AND",
        (_, "||") => "write OR, or use a tag filter",
        (_, "\"" | "‘" | "’" | "“" | "”") => {
            "strings take straight single quotes, and names none"
        }
        (_, "+" | "-" | "*" | "/" | "%" | ".") => {
            "there is no arithmetic, and a name holds only letters, digits, `_` and `$`"
        }
        _ if token.is("LIKE") => "there is no LIKE: write CONTAINS, STARTSWITH or ENDSWITH",
        _ => return None,
    })
}
