//! Transactions that are undecided, and decisions that are remembered.

use gimbal_chaos_tests::{Cluster, block_on};
use gimbal_client::{Client, ErrorKind, Transaction};

use crate::upgrade::sdk::{self, drain, message};

const TOPIC: &str = "payments";

pub struct Transactions {
    committed: Transaction,
    rolled_back: Transaction,
    to_commit: Transaction,
    to_roll_back: Transaction,
    for_an_operator: Transaction,
}

impl Transactions {
    pub fn create(cluster: &Cluster, client: &Client) -> Self {
        cluster.run(&format!("topic create {TOPIC} --queues 1"));
        let begin = |body| block_on(client.producer(TOPIC).send_half(message(body))).unwrap();
        let transactions = Self {
            committed: begin("committed"),
            rolled_back: begin("rolled-back"),
            to_commit: begin("to-commit"),
            to_roll_back: begin("to-roll-back"),
            for_an_operator: begin("for-an-operator"),
        };
        block_on(transactions.committed.commit()).unwrap();
        block_on(transactions.rolled_back.rollback()).unwrap();
        transactions
    }

    pub fn assert_usable(self, client: &Client) {
        for contradiction in
            [block_on(self.committed.rollback()), block_on(self.rolled_back.commit())]
        {
            assert_eq!(contradiction.unwrap_err().kind(), ErrorKind::AlreadyDecided);
        }
        block_on(self.committed.commit()).unwrap();
        block_on(self.rolled_back.rollback()).unwrap();
        block_on(self.to_commit.commit()).unwrap();
        block_on(self.to_roll_back.rollback()).unwrap();
        block_on(client.commit_transaction(TOPIC, self.for_an_operator.id())).unwrap();
        let consumer = sdk::consumer(client, TOPIC, "audit");
        drain(&consumer, &["committed", "to-commit", "for-an-operator"]);
    }
}
