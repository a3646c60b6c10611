//! Pages of a topic's messages, however many of them share a time.

use std::time::SystemTime;

use gimbal_client::{Found, Search};

use super::*;

fn ids(found: &Found) -> Vec<String> {
    found.messages.iter().map(|it| it.message.id().unwrap().to_owned()).collect()
}

#[test]
fn pages_pass_many_messages_of_one_millisecond_in_both_directions() {
    let (cluster, client) = shop();
    cluster.run("topic delete orders --yes");
    cluster.run("topic create orders --queues 4");
    let all = Vec::from_iter((0..250).map(|number| format!("m{number}")));
    send(&client, all.iter().map(|id| message(id)));
    let search = || Search::stored("orders", SystemTime::UNIX_EPOCH, None);
    let page = |cursor: &Option<String>| {
        block_on(client.find(search().with_cursor(cursor.clone().expect("another page")))).unwrap()
    };

    let first = block_on(client.find(search())).unwrap();
    let second = page(&first.newer);
    let third = page(&second.newer);
    assert_eq!([ids(&first), ids(&second), ids(&third)].concat(), all);
    assert_eq!((&first.older, &third.newer), (&None, &None));
    assert_eq!(ids(&page(&third.older)), ids(&second));
    let back_at_first = page(&second.older);
    assert_eq!((ids(&back_at_first), back_at_first.older), (ids(&first), None));

    let newest = block_on(client.find(search().with_newest(true))).unwrap();
    send(&client, [message("later")]);
    let before = page(&newest.older);
    assert_eq!([ids(&page(&before.older)), ids(&before), ids(&newest)].concat(), all);
    assert_eq!(ids(&page(&before.newer)), ids(&newest));

    let last = cluster.json_of("find --topic orders --newest --limit 1");
    assert_eq!(last["messages"][0]["message"]["id"], "later");
    assert!(refusal(&cluster, "find --topic orders --cursor 7").contains("no cursor"));
}
