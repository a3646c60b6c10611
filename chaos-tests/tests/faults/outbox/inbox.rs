use gimbal_outbox::Inbox;

use super::*;

pub fn a_message_counts_once_it_is_committed<D: Db>(stage: &Stage<D>) {
    let (billing, stock) =
        (Inbox::new(stage.pool.clone(), "billing"), Inbox::new(stage.pool.clone(), "stock"));
    let handle = async |inbox: &Inbox, id: &str| {
        let mut transaction = stage.pool.begin().await?;
        let is_new = inbox.is_new(&mut transaction, &Message::new("x").with_id(id)).await?;
        transaction.commit().await?;
        Ok::<_, gimbal_outbox::Error>(is_new)
    };
    let is_new = |inbox, id| block_on(handle(inbox, id)).unwrap();
    assert!(is_new(&stock, "a") && !is_new(&stock, "a"));
    assert!(is_new(&stock, "A") && is_new(&stock, "a ") && is_new(&billing, "a"));
    assert!(
        block_on(handle(&stock, "")).is_err()
            && block_on(handle(&stock, &"a".repeat(257))).is_err()
    );

    // A second copy comes while the first is being handled.
    for (id, commits) in [("commits", true), ("fails", false)] {
        let mut first = stage.begin();
        assert!(block_on(stock.is_new(&mut first, &Message::new("x").with_id(id))).unwrap());
        let end = async {
            tokio::time::sleep(5 * BRIEF).await;
            if commits { first.commit().await } else { first.rollback().await }
        };
        let (second, ended) = block_on(async { tokio::join!(handle(&stock, id), end) });
        assert_eq!((second.unwrap(), ended.unwrap()), (!commits, ()));
    }

    let forgetful = Inbox::new(stage.pool.clone(), "stock").with_keep(BRIEF);
    wait_for("an id to be forgotten", || {
        is_new(&forgetful, "a").then_some(()).ok_or("it is known".into())
    });
    assert!(!is_new(&billing, "a"), "another consumer's ids were pruned");
}
