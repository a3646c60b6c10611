use gimbal_outbox::{Decisions, Error};

use super::*;

/// The application never tells the broker here, so every decision is the checker's.
pub fn the_first_of_a_commit_and_a_check_wins<D: Db>(stage: &Stage<D>) {
    let decisions = Decisions::new(stage.pool.clone());
    let send = |body| {
        block_on(
            stage.client.producer(stage.name).send_half(Message::new(body).with_id("the same")),
        )
        .unwrap()
    };
    let undecided = || block_on(stage.client.transactions(stage.name, None)).unwrap().len();
    let wait_for_decision =
        || wait_for("a decision", || (undecided() == 0).then_some(()).ok_or("none".into()));
    let start_checker =
        || block_on(async { stage.client.producer(stage.name).with_checker(decisions.checker()) });

    // The transaction is open for several checks, none of which sees a row.
    for (body, commits) in [("rolled back", false), ("committed", true)] {
        let (half, mut transaction) = (send(body), stage.begin());
        block_on(decisions.record(&mut transaction, &half)).unwrap();
        let _producer = start_checker();
        std::thread::sleep(40 * BRIEF);
        assert_eq!(undecided(), 1);
        block_on(async {
            if commits { transaction.commit().await } else { transaction.rollback().await }
        })
        .unwrap();
        wait_for_decision();
    }

    let (half, _producer) = (send("overtaken"), start_checker());
    wait_for_decision();
    let mut transaction = stage.begin();
    let recorded = block_on(decisions.record(&mut transaction, &half));
    assert!(matches!(recorded, Err(Error::Aborted)), "{recorded:?}");
    block_on(transaction.rollback()).unwrap();
    assert_eq!((stage.bodies(1), stage.published()), (vec!["committed".into()], 1));
}

/// The Java recipe records only the property, and a message that is sent on keeps its first one.
pub fn a_message_that_may_be_of_another_transaction_is_left_undecided<D: Db>(stage: &Stage<D>) {
    stage.sql(
        "INSERT INTO gimbal_decisions (message_id, transaction_id, is_commit) VALUES ('paid', '', 1)",
    );
    let producer = stage.client.producer(stage.name);
    for decision in ["paid", "never begun"] {
        let message = Message::new(decision).with_property("gimbal_decision", decision);
        drop(block_on(producer.send_half(message)).unwrap());
    }
    let checker = Decisions::new(stage.pool.clone()).checker();
    let _producer = block_on(async { producer.with_checker(checker) });
    wait_for("one rollback, and several checks of the other", || {
        match &block_on(stage.client.transactions(stage.name, None)).unwrap()[..] {
            [left] if left.checks >= 3 && left.message.body() == "paid" => Ok(()),
            others => Err(format!("{others:?}")),
        }
    });
    assert_eq!(stage.published(), 0);
}
