//! What a request costs follows the request, and not the state that others have left. Each test
//! counts the work at two sizes.

use gimbal_store::record::{FilterText, OnExhausted, Policy, Slot, Start};

use super::rig::*;
use crate::*;

fn send_keyed(rig: &mut Rig, keys: usize, each: usize) {
    for number in 0..each {
        rig.send(&Vec::from_iter((0..keys).map(|key| format!("{key}/{number}"))));
    }
}

fn receive_all(rig: &mut Rig, hold: Hold) -> Vec<Got> {
    let pages = std::iter::repeat_with(|| {
        let receive = Receive { hold, ..rig.poll(100) };
        rig.receive_with("g", receive)
    });
    pages.take_while(|page| !page.is_empty()).flatten().collect()
}

fn ack_all(rig: &mut Rig, got: &[Got]) {
    let handles = got.iter().map(|it| it.handle).collect();
    assert_eq!(rig.call(to_group("g", GroupRequest::Ack(handles))), Ok(Reply::Acked(vec![])));
}

fn wait(rig: &mut Rig, group: &str, member: Member) -> CallerId {
    let receive = Receive { member, hold: Hold::WhileAlive, wait_ms: 20_000, ..rig.poll(9) };
    rig.start(to_group(group, GroupRequest::Receive(receive)))
}

fn effort_of(rig: &mut Rig, work: impl FnOnce(&mut Rig)) -> u64 {
    let before = rig.state.effort();
    work(rig);
    rig.state.effort() - before
}

#[track_caller]
fn assert_alike([small, large]: [u64; 2]) {
    assert!(small > 0 && large <= 2 * small, "{small} at the small size, and {large} at the large");
}

#[test]
fn reports_on_parked_keys_look_at_no_more_than_they_show() {
    let efforts = [1000, 8000].map(|keys| {
        let mut rig = Rig::new(4);
        let one_attempt = Policy { max_attempts: 1, ..policy(OnExhausted::Park, 1) };
        rig.define("g", None, one_attempt);
        send_keyed(&mut rig, keys, 1);
        rig.send(&["7/1", "7/2", "9/1"]);
        receive_all(&mut rig, Hold::Timed(1000));
        rig.pass(1000);
        let page = effort_of(&mut rig, |rig| {
            let list = GroupRequest::ListKeys { only_parked: true, skip: 0 };
            let Ok(Reply::Keys { keys: page, total }) = rig.call(to_group("g", list)) else {
                panic!()
            };
            assert_eq!((page.len(), total as usize), (1000, keys));
            assert!(page.iter().map(|key| key.backlog).take(3).eq([2, 1, 0]));
        });
        let lag = effort_of(&mut rig, |rig| assert_eq!(rig.report("g").lag(), keys as u64 + 3));
        (page, lag)
    });
    assert_alike(efforts.map(|it| it.0));
    assert_alike(efforts.map(|it| it.1));
}

#[test]
fn a_follower_is_found_without_passing_over_every_other_key() {
    let reads_per_message = [500, 8000].map(|keys| {
        let mut rig = Rig::new(1);
        send_keyed(&mut rig, keys, 3);
        let firsts = receive_all(&mut rig, Hold::WhileAlive);
        ack_all(&mut rig, &firsts);
        rig.index_reads();
        let effort = effort_of(&mut rig, |rig| {
            for number in 1..3 {
                let got = receive_all(rig, Hold::WhileAlive);
                let expected = (0..keys).map(|key| format!("{key}/{number}"));
                assert!(expected.eq(bodies(&got)));
                ack_all(rig, &got);
            }
        });
        (rig.index_reads() / keys as u64, effort / keys as u64)
    });
    assert_alike(reads_per_message.map(|it| it.0));
    assert_alike(reads_per_message.map(|it| it.1));
}

#[test]
fn a_send_wakes_only_the_pulls_of_its_queue() {
    let looks = [8, 2000].map(|pulls| {
        let mut rig = Rig::new(8);
        let mut pull = |queue| {
            let (from, filter) = (Slot { queue, offset: 0 }, Some(FilterText::All));
            let pull = Pull {
                from,
                max_messages: 9,
                filter,
                client: None,
                wait_ms: 20_000,
                ..Pull::default()
            };
            rig.start(to_group("g", GroupRequest::Queue(QueueRequest::Pull(pull))))
        };
        let woken = pull(0);
        (1..pulls).for_each(|number| _ = pull(1 + number % 7));
        rig.blamed();
        rig.call(plain_send(vec![Outgoing { spread: 0, ..outgoing("m", 0) }])).unwrap();
        assert!(rig.answer(woken).is_some());
        rig.blamed().len() as u64
    });
    assert_alike(looks);
}

#[test]
fn a_message_that_waiting_groups_filter_out_costs_the_log_nothing_more() {
    let log_bytes = [5, 50].map(|groups| {
        let mut rig = Rig::new(2);
        let waiting = Vec::from_iter(
            (0..groups).map(|group| wait(&mut rig, &format!("g{group}"), member("c", tags("yes")))),
        );
        let before = rig.log_bytes();
        rig.send(&["1#no"]);
        let written = rig.log_bytes() - before;
        assert_eq!(rig.report("g0").lag(), 0);
        rig.send(&["2#yes"]);
        for caller in waiting {
            let reply = rig.answer(caller).unwrap().unwrap();
            assert_eq!(bodies(&rig.read(reply)), ["2#yes"]);
        }
        written
    });
    assert_eq!(log_bytes[0], log_bytes[1]);
}

#[test]
fn what_was_passed_without_a_record_is_neither_expired_unread_nor_given_to_a_later_member() {
    let mut rig = Rig::new(2);
    wait(&mut rig, "g", member("old", tags("yes")));
    rig.send(&["1#no"]);
    let cut = rig.end_segment();
    rig.expire(cut);
    assert_eq!(rig.state.summary(0).expired_unread, 0);
    rig.send(&["2#no"]);
    assert!(rig.receive_as(&member("new", tags("no")), Hold::WhileAlive).is_empty());
    rig.fail_over();
    assert_eq!(rig.report("g").lag(), 0);
}

#[test]
fn a_new_master_has_little_to_pass_again() {
    let mut rig = Rig::new(1);
    wait(&mut rig, "g", member("c", tags("yes")));
    rig.send(&Vec::from_iter((0..10_000).map(|number| format!("{number}#no"))));
    rig.fail_over();
    assert!(rig.report("g").lag() < 4200);
}

#[test]
fn a_client_leaves_without_a_look_at_the_others() {
    assert_alike([50, 1000].map(|clients| {
        let mut rig = Rig::new(1);
        for client in (0..clients).map(|number| member(&number.to_string(), FilterText::All)) {
            rig.send(&[&client.client_id]);
            assert_eq!(rig.receive_as(&client, Hold::WhileAlive).len(), 1);
        }
        let waiting =
            (0..clients).map(|it| wait(&mut rig, "g", member(&it.to_string(), FilterText::All)));
        let waiting = Vec::from_iter(waiting);
        let effort = effort_of(&mut rig, |rig| rig.sign("0", Sign::Closed));
        assert_eq!(rig.answer(waiting[0]), Some(Ok(Reply::Received(Vec::new()))));
        let reply = rig.answer(waiting[1]).unwrap().unwrap();
        assert_eq!(bodies(&rig.read(reply)), ["0"]);
        effort
    }));
}

#[test]
fn a_poll_of_dead_letters_gets_the_letter_that_expiry_makes() {
    let mut rig = Rig::new(1);
    rig.send(&["stuck"]);
    receive_all(&mut rig, Hold::WhileAlive);
    let request = GroupRequest::Receive(Receive { wait_ms: 20_000, ..rig.poll(9) });
    let caller =
        rig.start(Request::Group { topic: "%DLQ%g".into(), group: "watch".into(), request });
    let cut = rig.end_segment();
    rig.expire(cut);
    let reply = rig.answer(caller).expect("it still waits").unwrap();
    assert_eq!(bodies(&rig.read(reply)), ["stuck"]);
}

#[test]
fn no_round_grows_with_what_one_request_changes() {
    assert_alike([500, 3000].map(|keys| {
        let mut rig = Rig::new(4);
        rig.slice = effort::SLICE / 10;
        send_keyed(&mut rig, keys, 2);
        let mut longest = rig.longest_round;
        let mut measure = |rig: &mut Rig, request: Request| {
            let held = receive_all(rig, Hold::WhileAlive);
            assert!(held.len() >= keys);
            rig.longest_round = 0;
            rig.call(request).unwrap();
            longest = longest.max(rig.longest_round);
            rig.fail_over();
        };
        let leave = Request::Presence { client: mark("client"), sign: Sign::Closed };
        measure(&mut rig, leave);
        let reset =
            GroupRequest::Reset { to: Target::Every(Start::Earliest), request: Some(1 << 63) };
        measure(&mut rig, to_group("g", reset));
        measure(&mut rig, to_topic("t", TopicRequest::Delete { created: 1 }));
        longest
    }));
}

#[test]
fn a_snapshot_in_the_middle_of_a_record_has_all_of_it_and_other_groups_go_on() {
    let mut rig = Rig::new(4);
    send_keyed(&mut rig, 50, 2);
    receive_all(&mut rig, Hold::WhileAlive);
    let other = rig.receive("other", 1).remove(0).handle;
    rig.slice = 1;
    let (poll, lifetime) = (rig.poll(1000), Lifetime { since_ms: 0, until_ms: u64::MAX });
    let reset = GroupRequest::Reset { to: Target::Every(Start::Earliest), request: Some(1 << 63) };
    let halfway = rig.turn(|dispatcher, turn| {
        dispatcher.handle(1001, &to_group("g", reset), lifetime, turn);
        dispatcher.handle(1002, &to_group("g", GroupRequest::Receive(poll)), lifetime, turn);
        dispatcher.handle(1003, &to_group("other", GroupRequest::Ack(vec![other])), lifetime, turn);
        assert!(turn.state.is_busy());
        assert_eq!(turn.state.subscriptions.values().next_back().unwrap().counts.acknowledged, 1);
        turn.state.freeze()
    });
    let halfway = State::decode(gimbal_store::FORMAT_VERSION, &halfway.encode()).unwrap();
    assert!(halfway.subscriptions.values().next().unwrap().open.is_empty());
    let reply = rig.answer(1002).unwrap().unwrap();
    let got = rig.read(reply);
    assert!(got.len() == 50 && got.iter().all(|it| it.attempt == 1 && it.body.ends_with("/0")));
    rig.fail_over();
}

#[test]
fn a_send_that_is_given_up_halfway_stores_no_more_and_is_not_called_unstored() {
    let mut rig = Rig::new(1);
    rig.slice = 1;
    let send = plain_send(["1", "2", "3"].map(|body| outgoing(body, 0)).into());
    let lifetime = Lifetime { since_ms: 0, until_ms: rig.clocks().log_ms };
    rig.turn(|dispatcher, turn| {
        dispatcher.handle(1001, &send, lifetime, turn);
        assert!(!dispatcher.takes_requests());
        turn.now_ms += 1;
        dispatcher.serve(turn);
    });
    assert_eq!(rig.answer(1001), Some(Err(Refusal::Late)));
    rig.call(send).unwrap();
    assert_eq!(bodies(&rig.receive("g", 9)), ["1", "2", "3"]);
}
