use super::*;
use crate::classic::bare::{self, Bare};

const TOPIC: &str = "orders";

#[test]
fn an_operator_sees_what_holds_up_a_classic_group_and_skips_it() {
    let Some(browser) = browser() else { return };
    let cluster = Cluster::standalone(&[]);
    cluster.run("topic create orders --queues 1");
    let client = cluster.client();
    send(&client, TOPIC, ["created", "poison", "shipped"].map(message));

    let join = |heartbeat: String| {
        let mut member = Bare::connect(&cluster.remoting_address(STANDALONE)).unwrap();
        assert_eq!(member.ask(bare::HEARTBEAT, json!({}), heartbeat).code, 0);
        member
    };
    // It gets past the first message, and no further.
    let consume_in_order = |client: &str, group: &str| {
        let mut member = join(bare::heartbeat(client, TOPIC, group));
        assert_eq!(member.ask(bare::LOCK, json!({}), bare::lock(client, TOPIC, group)).code, 0);
        assert_eq!(member.ask(bare::PULL, bare::pull(TOPIC, group, 0), "").code, 0);
        assert_eq!(member.ask(bare::COMMIT, bare::offsets(TOPIC, group, 1), "").code, 0);
        assert_eq!(member.ask(bare::PULL, bare::pull(TOPIC, group, 1), "").code, 0);
        member
    };
    let _stuck = consume_in_order("10.0.0.1@stuck", "billing");
    let mut leaver = Some(consume_in_order("10.0.0.2@leaver", "shipping"));
    let _heir = join(bare::heartbeat("10.0.0.3@heir", TOPIC, "shipping"));
    let broadcast = bare::heartbeat("10.0.0.4@cache", TOPIC, "caches");
    let _listener = join(broadcast.replace("CLUSTERING", "BROADCASTING"));
    let broken_filter = r#""subString":"amount >","expressionType":"SQL92""#;
    let picky = bare::heartbeat("10.0.0.5@picky", TOPIC, "picky");
    let mut refused = Bare::connect(&cluster.remoting_address(STANDALONE)).unwrap();
    let heartbeat = picky.replace(r#""subString":"*""#, broken_filter);
    assert_ne!(refused.ask(bare::HEARTBEAT, json!({}), heartbeat).code, 0);

    run_script(&browser, "classic.js", &cluster, json!({}), |cue| {
        assert_eq!(cue, "the lock's holder dies");
        leaver = None;
    });

    let letters = block_on(client.dead_letters("billing", 0)).unwrap().letters;
    assert_eq!(Vec::from_iter(letters.iter().flat_map(|it| it.message.id())), ["poison"]);
}
