//! The console's files, which are part of the binary.

use hyper::StatusCode;

use crate::http::reply::{self, Response};

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../assets/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "actions.js",
    "api.js",
    "chart.js",
    "dialog.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "index.html",
    "lag.js",
    "layout.js",
    "main.js",
    "message.js",
    "pages/browse.js",
    "pages/clients.js",
    "pages/dead-letters.js",
    "pages/elections.js",
    "pages/groups.js",
    "pages/login.js",
    "pages/overview.js",
    "pages/parked.js",
    "pages/search.js",
    "pages/topics.js",
    "pages/transactions.js",
    "paging.js",
    "queues.js",
    "refresh.js",
    "refusals.js",
    "reset.js",
    "style.css",
    "unknown.js",
    "verdict.js",
];

pub fn at(path: &str) -> Option<Response> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix("/assets/")? };
    let (name, content) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let content_type = match name.rsplit_once('.')?.1 {
        "css" => "text/css; charset=utf-8",
        "html" => "text/html; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        _ => "image/svg+xml",
    };
    Some(reply::of(StatusCode::OK, content_type, *content))
}
