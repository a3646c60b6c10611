//! Filters, which the broker parses.

use gimbal_proto::rocketmq::{Code, FilterExpression, FilterType, Status};
use gimbal_proto::v1::Filter;
use gimbal_proto::v1::filter::Expression;

pub fn translate(filter: FilterExpression) -> Result<Filter, Status> {
    let expression = match FilterType::try_from(filter.r#type) {
        Ok(FilterType::Unspecified | FilterType::Tag) => Expression::Tags(filter.expression),
        Ok(FilterType::Sql) => Expression::Sql(filter.expression),
        Err(_) => {
            let cause = "the filter type is unknown: use TAG or SQL";
            return Err(Status::new(Code::IllegalFilterExpression, cause));
        }
    };
    Ok(Filter { expression: Some(expression) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_without_a_type_names_tags() {
        let of = |r#type| {
            let filter = translate(FilterExpression { r#type, expression: "a".into() });
            filter.map(|it| it.expression.unwrap()).map_err(|status| status.code)
        };
        assert_eq!(of(0), Ok(Expression::Tags("a".into())));
        assert_eq!(of(1), Ok(Expression::Tags("a".into())));
        assert_eq!(of(2), Ok(Expression::Sql("a".into())));
        assert_eq!(of(9), Err(40010));
    }
}
