//! Tag and SQL filters, on both kinds of consumer.

use crate::driver::{Filter, Message, sorted};
use crate::flow::Flow;
use crate::listener::Listener;

/// Tag, region and amount.
const MESSAGES: [(Option<&str>, Option<&str>, &str); 7] = [
    (Some("paid"), Some("eu"), "250"),
    (Some("paid"), Some("us"), "250"),
    (Some("Paid"), Some("eu"), "99"),
    (Some("refunded"), None, "500"),
    (Some("shipped"), Some("uk"), "1000"),
    (None, Some("eu"), "100"),
    (Some("shipped"), Some("eu"), "many"),
];
/// Each with the messages that it lets through.
const FILTERS: [(Filter, &[usize]); 2] = [
    (Filter::Tag("paid || refunded"), &[0, 1, 3]),
    (Filter::Sql("TAGS = 'refunded' OR region IN ('eu', 'uk') AND amount >= 100"), &[0, 3, 4, 5]),
];

pub fn run(flow: &Flow) {
    let producer = flow.producer();
    let mut listeners = Vec::new();
    for (number, (filter, wanted)) in FILTERS.into_iter().enumerate() {
        let simple = Listener::start_in(flow.driver, flow, &format!("s{number}"), filter, false);
        listeners.push((simple, wanted));
        if flow.language.has_push_consumer() {
            listeners.push((Listener::start(flow, &format!("p{number}"), filter), wanted));
        }
    }
    let send_all = |round: &str| {
        for (number, (tag, region, amount)) in MESSAGES.into_iter().enumerate() {
            let mut message = flow.message(format!("{round} {number}"));
            message.properties.insert("amount".into(), amount.into());
            message.properties.extend(region.map(|region| ("region".into(), region.into())));
            flow.send(&producer, &Message { tag: tag.map(Into::into), ..message });
        }
    };

    send_all("consumed before");
    listeners.iter_mut().for_each(|(listener, wanted)| listener.accept(wanted.len()));
    flow.ready();
    send_all("sent before");
    flow.fault();
    send_all("sent after");
    listeners.iter_mut().for_each(|(listener, wanted)| listener.accept(2 * wanted.len()));

    for (listener, wanted) in &mut listeners {
        listener.assert_finished();
        let rounds = ["consumed before", "sent before", "sent after"];
        let expected = wanted.iter().flat_map(|number| rounds.map(|it| format!("{it} {number}")));
        let seen = listener.seen.iter().map(|delivery| delivery.text());
        assert_eq!(sorted(seen), sorted(expected), "{}", listener.group);
    }
}
