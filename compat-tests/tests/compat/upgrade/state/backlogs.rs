//! Topics and groups of every setting, deleted ones, and how far each group has read.

use std::collections::BTreeSet;

use gimbal_chaos_tests::{Cluster, PATIENCE, block_on};
use gimbal_client::{Client, Filter, Message, SimpleConsumer};

use crate::upgrade::sdk::{self, drain, message};

const MODES: [(&str, &str); 4] =
    [("sync", "sync"), ("sync", "async"), ("async", "sync"), ("async", "async")];
const KEYS: usize = 6;
const MESSAGES: usize = 30;
const READ_BEFORE: usize = 10;

pub struct Backlogs {
    backlogs: Vec<Backlog>,
    /// Two members of a group, with different filters. A message is set aside for the second.
    members: [SimpleConsumer; 2],
}

/// The numbers from 0, each under the key `number % KEYS`.
struct Backlog {
    topic: String,
    consumer: SimpleConsumer,
    /// Of each number.
    queues: Vec<u32>,
    read: Vec<usize>,
}

impl Backlogs {
    pub fn create(cluster: &Cluster, client: &Client) -> Self {
        for line in [
            "group create reader --batch-per-key 2 --from earliest",
            "group create tuned --max-attempts 3 --retry-delays 1s,5s --from latest",
            "group update tuned --on-exhausted retry-forever",
            "topic create updated --queues 3",
            "topic update updated --flush async",
            "topic create deleted",
            "topic create recreated --queues 1",
            "topic create rewound --queues 1",
            "topic create tagged --queues 1",
        ] {
            cluster.run(line);
        }
        let mut backlogs = Vec::new();
        for (acks, flush) in MODES {
            let topic = format!("{acks}-{flush}");
            cluster.run(&format!("topic create {topic} --acks {acks} --flush {flush} --spread"));
            backlogs.push(Backlog::create(client, topic));
        }

        for topic in ["deleted", "recreated"] {
            sdk::send(client, topic, message("of-a-deleted-topic"));
            cluster.run(&format!("topic delete {topic} --yes"));
        }
        cluster.run("topic create recreated --queues 2");
        sdk::send(client, "recreated", message("of-the-second-topic"));
        cluster.run("consume recreated --group deleted --count 1");
        cluster.run("group delete deleted --yes");

        cluster.cli_with_input(&["send", "rewound"], "first\nsecond\n").success();
        cluster.run("consume rewound --group rewinder --count 2");
        cluster.run("group reset rewinder --topic rewound --queue 0 --offset 1 --yes");

        let members = ["paid", "refunded"]
            .map(|tag| sdk::consumer(client, "tagged", "deploying").with_filter(Filter::tags(tag)));
        for member in &members {
            drain(member, &[]);
        }
        for tag in ["refunded", "unwanted", "paid"] {
            sdk::send(client, "tagged", message(tag).with_tag(tag).with_property("amount", "5"));
        }
        drain(&members[0], &["paid"]);
        Self { backlogs, members }
    }

    pub fn assert_usable(self, cluster: &Cluster, client: &Client) {
        for backlog in self.backlogs {
            backlog.assert_usable(client);
        }
        cluster.run("topic create deleted");
        drain(&sdk::consumer(client, "deleted", "reader"), &[]);
        drain(&sdk::consumer(client, "recreated", "deleted"), &["of-the-second-topic"]);
        drain(&sdk::consumer(client, "rewound", "rewinder"), &["second"]);
        drain(&self.members[1], &["refunded"]);
        drain(&self.members[0], &[]);
    }
}

impl Backlog {
    fn create(client: &Client, topic: String) -> Self {
        let producer = client.producer(&topic);
        let sends = Vec::from_iter((0..MESSAGES).map(|number| producer.send(numbered(number))));
        let queues = sends.into_iter().map(|send| block_on(send).unwrap().queue).collect();
        let consumer = sdk::consumer(client, &topic, "reader");
        let mut backlog = Self { topic, consumer, queues, read: Vec::new() };
        backlog.read_until(READ_BEFORE);
        backlog
    }

    fn assert_usable(mut self, client: &Client) {
        for number in MESSAGES..MESSAGES + KEYS {
            let queue = sdk::send(client, &self.topic, numbered(number)).queue;
            assert_eq!(queue, self.queues[number % KEYS], "a key of {} has moved", self.topic);
        }
        self.read_until(MESSAGES + KEYS);
        drain(&self.consumer, &[]);

        let distinct = BTreeSet::from_iter(&self.read);
        assert_eq!(distinct.len(), self.read.len(), "{}: {:?}", self.topic, self.read);
        for key in 0..KEYS {
            let of_key = self.read.iter().filter(|number| *number % KEYS == key);
            assert!(of_key.is_sorted(), "{}: {:?}", self.topic, self.read);
        }
    }

    fn read_until(&mut self, count: usize) {
        while self.read.len() < count {
            let wanted = (count - self.read.len()) as u32;
            let deliveries = block_on(self.consumer.receive(wanted, PATIENCE)).unwrap();
            assert!(!deliveries.is_empty(), "{} has only {:?}", self.topic, self.read);
            for delivery in &deliveries {
                self.read.push(sdk::body(delivery).parse().unwrap());
            }
            assert!(block_on(self.consumer.ack(&deliveries)).unwrap().is_empty());
        }
    }
}

fn numbered(number: usize) -> Message {
    Message::new(number.to_string()).with_message_group(format!("key-{}", number % KEYS))
}
