//! The console in a real browser, with classic consumers and behind the compose proxy.
