use gimbal_store::record::FilterText;

use super::rig::*;
use crate::*;

fn holding(hold: Hold) -> (Rig, Got) {
    let mut rig = Rig::new(1);
    rig.send(&["m"]);
    let got = rig.receive_as(&member("holder", FilterText::All), hold).remove(0);
    (rig, got)
}

fn returns_after_ms(rig: &mut Rig) -> u64 {
    let began = rig.now;
    while rig.receive("g", 9).is_empty() {
        assert!(rig.now - began < 100_000, "it never returns");
        rig.pass(250);
    }
    rig.now - began
}

#[test]
fn a_held_message_stays_held_without_a_record_while_its_client_lives() {
    let (mut rig, got) = holding(Hold::WhileAlive);
    rig.fail_over();
    let live = |rig: &mut Rig, seconds| {
        for _ in 0..seconds / 10 {
            rig.pass(10_000);
            rig.sign("holder", Sign::Alive);
        }
    };
    // The end of the duplicate window is logged.
    live(&mut rig, 70);
    let log_bytes = rig.log_bytes();
    live(&mut rig, 1000);
    assert_eq!(rig.log_bytes(), log_bytes);
    assert!(rig.receive("g", 9).is_empty() && rig.ack("g", got.handle));
}

#[test]
fn it_returns_soon_after_its_client_ends() {
    let cases = [
        (0, Some(Sign::Closed), 0),
        (0, Some(Sign::Lost), 3000),
        (5000, Some(Sign::Lost), 12_000),
        (0, None, 30_000),
    ];
    for (busy_ms, sign, expected_ms) in cases {
        let (mut rig, _) = holding(Hold::WhileAlive);
        rig.pass(busy_ms);
        sign.into_iter().for_each(|sign| rig.sign("holder", sign));
        assert_eq!(returns_after_ms(&mut rig), expected_ms, "{sign:?}");
    }
}

#[test]
fn a_client_that_waits_through_another_node_outlives_the_news_of_its_loss() {
    let (mut rig, _) = holding(Hold::WhileAlive);
    let receive =
        Receive { member: member("holder", FilterText::All), wait_ms: 20_000, ..rig.poll(1) };
    rig.start(to_group("g", GroupRequest::Receive(receive)));
    rig.sign("holder", Sign::Lost);
    assert!(returns_after_ms(&mut rig) >= 20_000);
}

#[test]
fn a_lease_that_may_not_have_arrived_runs_out_unless_it_is_confirmed() {
    let (mut rig, _) = holding(Hold::OnceConfirmed(2000));
    assert_eq!(returns_after_ms(&mut rig), 2000);
    let (mut rig, got) = holding(Hold::OnceConfirmed(2000));
    rig.call(to_group("g", GroupRequest::Confirm(got.handle.ticket))).unwrap();
    assert_eq!(returns_after_ms(&mut rig), 30_000);
}

#[test]
fn giving_back_a_held_message_follows_the_group_s_ladder() {
    let (mut rig, got) = holding(Hold::WhileAlive);
    assert!(
        rig.change("g", got.handle, 60_000).is_ok() && rig.change("g", got.handle, 60_000).is_ok()
    );
    assert_eq!(returns_after_ms(&mut rig), 250);
}
