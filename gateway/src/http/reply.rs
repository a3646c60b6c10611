//! Responses, with the headers that keep a browser from doing more with them than intended.

use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderName, HeaderValue, REFERRER_POLICY,
    X_CONTENT_TYPE_OPTIONS,
};

pub type Response = hyper::Response<Full<Bytes>>;

/// With trusted types required and none allowed, a script cannot turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// A request that is not served, and why.
#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self(status, reason.to_string())
    }

    pub fn into_response(self) -> Response {
        text(self.0, self.1)
    }
}

impl From<gimbal_security::Denied> for Refusal {
    fn from(denied: gimbal_security::Denied) -> Self {
        match denied {
            gimbal_security::Denied::Forbidden(_) => Self::new(StatusCode::FORBIDDEN, denied),
            _ => Self::new(StatusCode::UNAUTHORIZED, denied),
        }
    }
}

pub fn of(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    hyper::Response::builder()
        .status(status)
        .header(CACHE_CONTROL, "no-store")
        .header(CONTENT_SECURITY_POLICY, POLICY)
        .header(CONTENT_TYPE, content_type)
        .header(REFERRER_POLICY, "same-origin")
        .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header("cross-origin-resource-policy", "same-origin")
        .body(Full::new(body.into()))
        .expect("the headers are constants")
}

pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    of(status, "text/plain; charset=utf-8", body)
}

pub fn json(value: &serde_json::Value) -> Response {
    of(StatusCode::OK, "application/json", value.to_string())
}

/// `value` must be printable ASCII.
pub fn with_header(mut response: Response, name: HeaderName, value: &str) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_str(value).expect("it is printable"));
    response
}
