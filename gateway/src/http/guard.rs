//! Keeps other sites' pages, in an operator's browser, away from this port.

use std::net::IpAddr;

use gimbal_proto::v1::ClusterView;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HOST, HeaderMap, ORIGIN};

use super::reply::Refusal;

/// Against DNS rebinding, where a stranger's domain is made to resolve to this node. A stranger
/// controls no IP address in a URL, and no name without a dot.
pub fn check_host(
    headers: &HeaderMap,
    hosts: &[String],
    view: &ClusterView,
) -> Result<(), Refusal> {
    // Browsers always send one.
    let Some(authority) = header(headers, HOST.as_str()) else { return Ok(()) };
    let host = host_of(&authority);
    let brokers = view.replica_groups.iter().flat_map(|group| &group.brokers);
    let own = brokers
        .flat_map(|broker| [&broker.client_address, &broker.peer_address])
        .chain(view.controllers.iter().map(|controller| &controller.address));
    if host.parse::<IpAddr>().is_ok() || !host.contains('.') || is_among(host, own.chain(hosts)) {
        return Ok(());
    }
    let reason = format!(
        "this node does not answer to the name {host:?}; use its IP address, or add the name to \
         --http-hosts"
    );
    Err(Refusal::new(StatusCode::MISDIRECTED_REQUEST, reason))
}

/// Against cross-site requests. Another site's page cannot send JSON without the browser asking
/// first, which is never granted; nor can it choose the two other headers.
pub fn check_origin(headers: &HeaderMap, hosts: &[String]) -> Result<(), Refusal> {
    let is_own = |origin: String| {
        let Some((_, authority)) = origin.split_once("://") else { return false };
        // A proxy may have replaced the Host header.
        header(headers, HOST.as_str()).is_some_and(|host| host.eq_ignore_ascii_case(authority))
            || is_among(host_of(authority), hosts)
    };
    if header(headers, "sec-fetch-site").is_some_and(|site| site != "same-origin")
        || !header(headers, ORIGIN.as_str()).is_none_or(is_own)
    {
        let reason = "this request comes from another site's page; if that is a proxy for the \
                      console, add its name to --http-hosts";
        return Err(Refusal::new(StatusCode::FORBIDDEN, reason));
    }
    let content_type = header(headers, CONTENT_TYPE.as_str()).unwrap_or_default();
    let media_type = content_type.split(';').next().unwrap_or_default();
    if !media_type.trim().eq_ignore_ascii_case("application/json") {
        let reason = "send JSON, with Content-Type: application/json";
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, reason));
    }
    Ok(())
}

fn header(headers: &HeaderMap, name: &str) -> Option<String> {
    headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
}

fn host_of(authority: &str) -> &str {
    match authority.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, _)) => address,
        None => authority.rsplit_once(':').map_or(authority, |(host, _)| host),
    }
}

fn is_among<'a>(host: &str, names: impl IntoIterator<Item = &'a String>) -> bool {
    let plain = |name: &str| name.trim_end_matches('.').to_ascii_lowercase();
    names.into_iter().any(|name| plain(host_of(name)) == plain(host))
}

#[cfg(test)]
mod tests {
    use gimbal_proto::v1::ControllerInfo;

    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn only_names_that_no_stranger_controls_are_answered() {
        let controller = ControllerInfo { address: "c1.mq.test:9000".into(), ..Default::default() };
        let view = ClusterView { controllers: vec![controller], ..ClusterView::default() };
        let passes =
            |host| check_host(&headers(&[("host", host)]), &["Console.test".into()], &view).is_ok();
        for host in
            ["127.0.0.1:80", "[::1]:80", "localhost", "b1:80", "console.TEST.:1", "c1.mq.test"]
        {
            assert!(passes(host), "{host}");
        }
        for host in ["other.test", "127.0.0.1.other.test:80", "x.console.test", "other.", "mq.test"]
        {
            assert!(!passes(host), "{host}");
        }
    }

    #[test]
    fn only_the_consoles_own_page_may_call() {
        let status = |more: &[(&'static str, &str)]| {
            let mut all = headers(&[("host", "b1:8080"), ("content-type", "application/json")]);
            all.extend(headers(more));
            check_origin(&all, &["proxy.test".into()]).map_or_else(|it| it.0.as_u16(), |()| 200)
        };
        assert_eq!(status(&[]), 200);
        assert_eq!(status(&[("origin", "http://b1:8080"), ("sec-fetch-site", "same-origin")]), 200);
        assert_eq!(status(&[("origin", "https://proxy.test")]), 200);
        assert_eq!(status(&[("content-type", "Application/JSON; charset=utf-8")]), 200);
        for origin in ["http://b1:9000", "http://other.test", "null", "http://b1:8080.other.test"] {
            assert_eq!(status(&[("origin", origin)]), 403, "{origin}");
        }
        assert_eq!(status(&[("sec-fetch-site", "same-site")]), 403);
        assert_eq!(status(&[("content-type", "text/plain; application/json")]), 415);
    }
}
