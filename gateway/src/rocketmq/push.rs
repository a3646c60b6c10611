//! What a push consumer is told, and how far it is trusted with order and retries.
//!
//! As a rule the server does both: a batch has one message per key, the client reports each
//! failure, and the group's ladder applies. Only a group that allows several messages per key needs
//! the client's FIFO mode, in which it retries by itself.

use gimbal_proto::limits::MAX_INVISIBLE_MS;
use gimbal_proto::rocketmq::retry_policy::Strategy;
use gimbal_proto::rocketmq::{CustomizedBackoff, ExponentialBackoff, RetryPolicy, Subscription};
use gimbal_proto::v1::{ConsumerGroup, OnExhausted};

use super::quirks::Language;
use super::time;

const BATCH_SIZE: i32 = 32;
/// Java and Go wait for a poll to end before they shut down.
const POLL_MS: u64 = 10_000;

pub fn configure(
    subscription: &mut Subscription,
    language: Language,
    group: &ConsumerGroup,
) -> RetryPolicy {
    let fifo = group.batch_per_key > 1 && keeps_order_in_a_batch(language, group);
    subscription.fifo = Some(fifo);
    subscription.receive_batch_size = Some(BATCH_SIZE);
    subscription.long_polling_timeout = Some(time::duration(POLL_MS));

    let max_attempts = match group.on_exhausted() {
        OnExhausted::RetryForever => i32::MAX,
        _ => group.max_attempts.try_into().unwrap_or(i32::MAX),
    };
    // Outside FIFO mode a delay only comes back as an invisible time, which has to be legal.
    let longest_ms = if fifo { u64::MAX } else { MAX_INVISIBLE_MS };
    let delays_ms: Vec<_> = group.retry_delays_ms.iter().map(|ms| longest_ms.min(*ms)).collect();
    RetryPolicy { max_attempts, strategy: Some(strategy(language, &delays_ms)) }
}

/// A client that would break a key's order within a batch gets batches of one. So does any that is not
/// known to have started in FIFO mode, since its group may have changed under it.
pub fn takes_one_at_a_time(language: Language, group: &ConsumerGroup, is_fifo: bool) -> bool {
    group.batch_per_key > 1 && !(is_fifo && keeps_order_in_a_batch(language, group))
}

/// Whether a client that ran out of `max_attempts` has done all that its group asks. It has not if
/// the group was given more since the client's settings.
pub fn may_give_up(max_attempts: i32, group: &ConsumerGroup) -> bool {
    max_attempts <= 0 || max_attempts.unsigned_abs() >= group.max_attempts
}

fn keeps_order_in_a_batch(language: Language, group: &ConsumerGroup) -> bool {
    match (language, group.on_exhausted()) {
        // Every client goes on to a key's next message after it gives up on one.
        (_, OnExhausted::Park) => false,
        // Go does not wait for its retries, and Rust does not take the mode from the server.
        (Language::Go | Language::Rust, _) => false,
        // Python retries by recursion, and gives up when its stack is full.
        (Language::Python, OnExhausted::RetryForever) => false,
        (Language::Python, _) => group.max_attempts <= 500,
        _ => true,
    }
}

fn strategy(language: Language, delays_ms: &[u64]) -> Strategy {
    let list = |unit_ms| {
        let next = delays_ms.iter().map(|ms| time::duration(ms.next_multiple_of(unit_ms)));
        Strategy::CustomizedBackoff(CustomizedBackoff { next: next.collect() })
    };
    match language {
        // Node knows only this form, and reads seconds as milliseconds. A whole multiplier keeps
        // its delays whole.
        Language::Node => {
            let first = delays_ms.first().copied().unwrap_or_default().max(1);
            let longest = delays_ms.iter().copied().max().unwrap_or_default();
            let steps = delays_ms.len().max(2) - 1;
            let multiplier = (longest as f32 / first as f32).powf(1.0 / steps as f32);
            Strategy::ExponentialBackoff(ExponentialBackoff {
                initial: Some(time::duration(first * 1000)),
                max: Some(time::duration(longest * 1000)),
                multiplier: multiplier.ceil().max(1.0),
            })
        }
        // Python drops what is below a second.
        Language::Python => list(1000),
        _ => list(1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(batch_per_key: u32, on_exhausted: OnExhausted) -> ConsumerGroup {
        let on_exhausted = on_exhausted.into();
        ConsumerGroup { batch_per_key, on_exhausted, ..ConsumerGroup::default() }.with_defaults()
    }

    fn told(language: &str, group: &ConsumerGroup) -> (bool, RetryPolicy) {
        let mut subscription = Subscription::default();
        let policy = configure(&mut subscription, Language::of(language), group);
        (subscription.fifo(), policy)
    }

    #[test]
    fn a_batch_has_several_messages_of_a_key_only_for_a_client_that_keeps_their_order() {
        use OnExhausted::{DeadLetter, Park, RetryForever};
        let mode = |language, batch_per_key, on_exhausted| {
            let group = group(batch_per_key, on_exhausted);
            let fifo = told(language, &group).0;
            (fifo, takes_one_at_a_time(Language::of(language), &group, fifo))
        };
        let (plain, fifo, single) = ((false, false), (true, false), (false, true));
        for language in ["JAVA", "GO", "PYTHON", "HTTP"] {
            assert_eq!(mode(language, 1, DeadLetter), plain);
            assert_eq!(mode(language, 4, Park), single);
        }
        assert_eq!([mode("JAVA", 4, DeadLetter), mode("HTTP", 4, RetryForever)], [fifo; 2]);
        assert_eq!(
            [mode("PYTHON", 4, DeadLetter), mode("PYTHON", 4, RetryForever)],
            [fifo, single]
        );
        assert_eq!(mode("GO", 4, DeadLetter), single);
    }

    #[test]
    fn a_group_that_changes_under_a_client_is_read_one_at_a_time() {
        assert!(takes_one_at_a_time(Language::Other, &group(4, OnExhausted::DeadLetter), false));
        assert!(takes_one_at_a_time(Language::Other, &group(4, OnExhausted::Park), true));
    }

    #[test]
    fn a_client_does_not_give_up_before_its_group() {
        assert_eq!(told("JAVA", &group(4, OnExhausted::RetryForever)).1.max_attempts, i32::MAX);
        let group = group(4, OnExhausted::DeadLetter);
        assert_eq!(told("JAVA", &group).1.max_attempts, 17);
        assert_eq!([16, 17, 0].map(|told| may_give_up(told, &group)), [false, true, true]);
    }

    #[test]
    fn each_client_gets_the_delays_in_a_form_that_it_reads() {
        let mut group = group(1, OnExhausted::Park);
        group.retry_delays_ms = vec![200, 1500, 2 * MAX_INVISIBLE_MS];
        let listed = |language| match told(language, &group).1.strategy.unwrap() {
            Strategy::CustomizedBackoff(list) => {
                Vec::from_iter(list.next.into_iter().flat_map(time::millis))
            }
            other => panic!("{other:?}"),
        };
        assert_eq!(listed("JAVA"), [200, 1500, MAX_INVISIBLE_MS]);
        assert_eq!(listed("PYTHON"), [1000, 2000, MAX_INVISIBLE_MS]);

        let Strategy::ExponentialBackoff(node) = strategy(Language::Node, &[200, 700, 1600]) else {
            panic!("Node reads no list");
        };
        let seconds = [node.initial, node.max].map(|it| it.unwrap().seconds);
        assert_eq!((seconds, node.multiplier), ([200, 1600], 3.0));
    }
}
