use std::cell::Cell;
use std::future::pending;
use std::process::Command;

use gimbal_client::HandlerError;
use gimbal_outbox::{Error, RedisInbox, redis};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::servers::{Process, find};
use super::*;

#[test]
fn a_message_is_done_only_once_its_effect_has_succeeded() {
    let Some(program) = find("redis-server", "Redis") else { return };
    let (mut cluster, root) = (Cluster::standalone(&[]), tempfile::tempdir().unwrap());
    let address = cluster.spare_address();
    let mut command = Command::new(program);
    command.current_dir(root.path()).args(["--save", "", "--bind", "127.0.0.1", "--port"]);
    command.arg(address.rsplit(':').next().unwrap());
    let mut server = Process::start(command, &cluster, root.path().join("log"));
    let client = redis::Client::open(format!("redis://{address}")).unwrap();
    let patient = redis::AsyncConnectionConfig::new().set_response_timeout(Some(PATIENCE));
    let connection = wait_for("Redis", || {
        block_on(client.get_multiplexed_async_connection_with_config(&patient))
            .map_err(|it| it.to_string())
    });

    let inbox = RedisInbox::new(connection.clone(), "mail");
    let (message, effects) = (|id| Message::new("x").with_id(id), Cell::new(0));
    let effect = async || {
        effects.set(effects.get() + 1);
        Ok(())
    };
    let is_busy =
        |it: Result<(), HandlerError>| matches!(it.unwrap_err().downcast_ref(), Some(Error::Busy));
    topics_are_told_apart(&cluster.client(), connection.clone());
    block_on(async {
        // Set-if-absent before handling would now take the message for done, and lose it.
        let failed = inbox.once(&message("a"), async { Err("no mail server".into()) }).await;
        assert_eq!(failed.unwrap_err().to_string(), "no mail server");
        inbox.once(&message("a"), effect()).await.unwrap();
        inbox.once(&message("a"), effect()).await.unwrap();
        assert_eq!(effects.take(), 1);
        RedisInbox::new(connection, "sms").once(&message("a"), effect()).await.unwrap();
        assert_eq!(effects.take(), 1);

        // A copy must not be acknowledged while the first may yet fail.
        let during = async {
            assert!(is_busy(inbox.once(&message("b"), effect()).await));
            Ok(())
        };
        inbox.once(&message("b"), during).await.unwrap();
        assert_eq!(effects.take(), 0);

        // A claim runs out, and its holder's late failure does not end the next one's.
        let (brief, c) = (inbox.clone().with_claim(BRIEF), message("c"));
        let (claimed, next_has_claimed) = oneshot::channel();
        let mut next = Box::pin(inbox.once(&c, async {
            claimed.send(()).unwrap();
            pending().await
        }));
        let slow = async {
            sleep(2 * BRIEF).await;
            tokio::select! {
                ended = &mut next => panic!("{ended:?}"),
                _ = timeout(PATIENCE, next_has_claimed) => Err("too late".into()),
            }
        };
        brief.once(&c, slow).await.unwrap_err();
        assert!(is_busy(inbox.once(&c, effect()).await));

        server.kill();
        assert!(inbox.once(&message("d"), effect()).await.is_err());
        assert_eq!(effects.take(), 0);
    });
}

fn topics_are_told_apart(client: &Client, mut connection: redis::aio::MultiplexedConnection) {
    let inbox = RedisInbox::new(connection.clone(), "push");
    let takes_effect = |message: &Message| {
        let has_run = Cell::new(false);
        let effect = async {
            has_run.set(true);
            Ok(())
        };
        block_on(inbox.once(message, effect)).map(|()| has_run.get()).ok()
    };
    let messages = ["orders", "refunds"].map(|topic| delivered(client, topic, "order-1"));
    assert_eq!(messages.each_ref().map(takes_effect), [Some(true); 2]);
    assert_eq!(messages.each_ref().map(takes_effect), [Some(false); 2]);

    // Version 0.1 has one key for an id, and runs the effect only if that key is absent.
    let mut get = redis::cmd("GET");
    let found = get.arg("gimbal:4:push:order-1").query_async::<Option<String>>(&mut connection);
    assert!(block_on(found).unwrap().is_some());
    for (id, value, expected) in [("finished", "done", Some(false)), ("claimed", "0A1B", None)] {
        let mut set = redis::cmd("SET");
        block_on(set.arg(format!("gimbal:4:push:{id}")).arg(value).exec_async(&mut connection))
            .unwrap();
        assert_eq!(takes_effect(&delivered(client, "orders", id)), expected);
    }
}
