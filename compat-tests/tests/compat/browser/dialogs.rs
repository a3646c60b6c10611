use gimbal_client::Filter;

use super::*;

#[test]
fn an_action_does_what_it_showed_or_says_why_not() {
    let Some(browser) = browser() else { return };
    let cluster = Cluster::standalone(&[]);
    let client = cluster.client();
    for group in ["desk", "shelf", "courier"] {
        create_impatient_group(&cluster, group);
    }
    for topic in ["fleeting", "reborn", "entries"] {
        cluster.run(&format!("topic create {topic} --queues 1"));
    }
    let tickets = ["s1", "s2", "s3", "s4"].map(|id| message(id).with_message_group("ticket-1"));
    send(&client, "tickets", tickets);
    fail(&client, "tickets", "desk", 1);
    send(&client, "returns", ["box", "crate"].map(|key| message(key).with_message_group(key)));
    fail(&client, "returns", "shelf", 2);
    send(&client, "letters", [message("letter")]);
    fail(&client, "letters", "courier", 1);

    // The first four stay in flight.
    send(&client, "entries", (0..8).map(|number| message(format!("entry-{number}"))));
    let books = client.simple_consumer("entries", "books").with_invisible_time(PATIENCE * 10);
    block_on(async {
        let entries = books.receive(8, PATIENCE).await.unwrap();
        books.ack(&entries[4..8]).await.unwrap();
    });
    let tag = |number: usize| if number < 3 { "wanted" } else { "other" };
    send(&client, "mixed", (0..12).map(|it| message(format!("mixed-{it}")).with_tag(tag(it))));
    let picky = client.simple_consumer("mixed", "picky").with_filter(Filter::tags("wanted"));
    block_on(async { picky.receive(1, PATIENCE).await }).unwrap();

    run_script(&browser, "dialogs.js", &cluster, json!({}), |cue| match cue {
        "skip s1 and park s2" => {
            block_on(client.skip_key("tickets", "desk", "ticket-1")).unwrap();
            fail(&client, "tickets", "desk", 1);
        }
        "park the next" => fail(&client, "tickets", "desk", 1),
        _ => {
            let expected = cue.strip_prefix("desk has given up ").expect("a known cue");
            let letters = block_on(client.dead_letters("desk", 0)).unwrap().letters;
            let ids = Vec::from_iter(letters.iter().flat_map(|it| it.message.id()));
            assert_eq!(ids.join(" "), expected);
        }
    });
    let topics = cluster.run("topic list");
    assert!(topics.contains("reborn") && !topics.contains("fleeting"), "{topics}");
}
