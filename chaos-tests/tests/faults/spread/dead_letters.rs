use std::collections::BTreeSet;

use gimbal_chaos_tests::block_on;
use gimbal_client::{Client, DeadLetter, GroupOptions, Place, Search, Stage};

use super::*;

const SECOND_PART: u64 = 1_000_000_000_000;
/// More than a page in each part.
const LETTERS: usize = 2400;

#[test]
fn dead_letters_of_two_replica_groups_are_one_list_that_ends_while_they_keep_coming() {
    let (_cluster, client) = two_groups();
    block_on(client.create_group(GROUP, GroupOptions::default().with_max_attempts(1))).unwrap();
    assert!(block_on(client.dead_letters(GROUP, 0)).unwrap().letters.is_empty());
    let receipts = block_on(client.producer(TOPIC).send_batch(batch("bad", LETTERS))).unwrap();
    let billing = consumer(&client, TOPIC, GROUP);
    fail(&billing, &receive(&billing, LETTERS));

    let letters = list(&client, |_| ());
    let origins = BTreeSet::from_iter(letters.iter().map(|it| (it.origin.queue, it.origin.offset)));
    assert_eq!(origins, receipts.iter().map(|it| (it.queue, it.offset)).collect());
    assert!(letters.is_sorted_by(|one, next| one.offset < next.offset));
    assert!(
        letters.iter().all(|it| it.offset / SECOND_PART == u64::from(it.origin.queue / QUEUES))
    );

    let last = letters.last().unwrap();
    let search = Search::term(last.message.id().unwrap()).with_topic(TOPIC);
    let found = block_on(client.find(search)).unwrap().messages;
    let [Place::Queued(letter), Place::Queued(original)] = [&found[0].place, &found[1].place]
    else {
        panic!("{found:?}");
    };
    assert_eq!((letter.offset, original.queue), (last.offset, last.origin.queue));
    let standing = &original.standings[0];
    assert_eq!(
        (standing.stage, standing.dead_letter_offset),
        (Stage::DeadLettered, Some(last.offset))
    );

    let undertaker = consumer(&client, "%DLQ%billing", "undertaker");
    let read = receive(&undertaker, LETTERS);
    let offsets = BTreeSet::from_iter(read.iter().map(Delivery::offset));
    assert!(offsets.into_iter().eq(letters.iter().map(|it| it.offset)));
    ack(&undertaker, &read);

    let redriven = list(&client, |page| {
        let offsets = Vec::from_iter(page.iter().map(|it| it.offset));
        let count = block_on(client.redrive_dead_letters(GROUP, &offsets)).unwrap();
        assert_eq!(count as usize, page.len());
        fail(&billing, &receive(&billing, page.len()));
    });
    assert!(redriven.iter().map(|it| it.offset).eq(letters.iter().map(|it| it.offset)));
    assert_eq!(block_on(client.describe_group(GROUP)).unwrap().dead_letters, LETTERS as u64);
}

fn list(client: &Client, mut on_page: impl FnMut(&[DeadLetter])) -> Vec<DeadLetter> {
    let (mut page, mut letters) = (block_on(client.dead_letters(GROUP, 0)).unwrap(), Vec::new());
    loop {
        on_page(&page.letters);
        letters.extend_from_slice(&page.letters);
        assert!(letters.len() <= LETTERS, "the listing does not end");
        match block_on(client.dead_letters_after(GROUP, &page)).unwrap() {
            Some(next) => page = next,
            None => return letters,
        }
    }
}
