use gimbal_proto::limits::{MAX_GROUP_NAME_BYTES, MAX_TOPIC_NAME_BYTES};

use super::*;

#[test]
fn pages_fit_the_screen_and_a_refresh_keeps_the_operators_place() {
    let Some(browser) = browser() else { return };
    let cluster = Cluster::standalone(&[]);
    let (client, mut names) = (cluster.client(), Vec::new());
    for (topic_bytes, group_bytes) in [(40, 40), (MAX_TOPIC_NAME_BYTES, MAX_GROUP_NAME_BYTES)] {
        let topic = format!("{:_<topic_bytes$}", "PAYMENT_SETTLEMENT_NOTIFICATION_EUROPE");
        let group = format!("{:_<group_bytes$}", "GID_PAYMENT_SETTLEMENT_RECONCILIATION");
        create_impatient_group(&cluster, &group);
        let long = |id: &str| message(format!("{id:0<32}")).with_key(&topic).with_tag(&topic);
        send(&client, &topic, [long("A"), long("B").with_message_group(&topic)]);
        fail(&client, &topic, &group, 2);
        leave_undecided(&client, &topic, [long("C")]);
        names.push(json!({"topic": topic, "group": group}));
    }
    send(&client, "notes", [Message::new("a line\n".repeat(100)).with_id("long-body")]);

    run_script(&browser, "layout.js", &cluster, json!({"names": names}), no_cue);
}
