//! Properties of the codec, over seeded random frames.

use bytes::{BufMut, Bytes, BytesMut};
use fastrand::Rng;

use super::wire::*;

fn text(random: &mut Rng) -> String {
    let letters = ['a', 'Z', '"', '\\', '\u{1}', '\u{2}', '\n', 'é', '订', '🚚'];
    (0..random.usize(..12)).map(|_| letters[random.usize(..letters.len())]).collect()
}

fn frame(random: &mut Rng) -> Frame {
    Frame {
        is_binary: random.bool(),
        code: random.i16(..).into(),
        language: ["JAVA", "GO", "OTHER"][random.usize(..3)],
        version: random.i16(..).into(),
        opaque: random.i32(..),
        flag: random.i32(..),
        remark: text(random),
        fields: (0..random.usize(..5))
            .map(|_| (text(random).into(), text(random).into()))
            .collect(),
        body: (0..random.usize(..40)).map(|_| random.u8(..)).collect(),
    }
}

#[test]
fn frames_come_back_whole_wherever_the_stream_is_cut() {
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let (frames, mut stream) = (Vec::from_iter((0..5).map(|_| frame(random))), BytesMut::new());
        frames.iter().for_each(|frame| frame.write(&mut stream));
        let (mut input, mut read) = (BytesMut::new(), Vec::new());
        while !stream.is_empty() {
            input.put(stream.split_to(random.usize(1..=stream.len().min(60))));
            read.extend(std::iter::from_fn(|| Frame::take(&mut input).unwrap()));
        }
        assert_eq!((read, input.len()), (frames, 0), "seed {seed}");
    }
}

#[test]
fn a_damaged_frame_is_refused_or_reads_as_one_that_survives_a_round_trip() {
    let mut refused = 0;
    for seed in 0..5000 {
        let (random, mut bytes) = (&mut Rng::with_seed(seed), BytesMut::new());
        frame(random).write(&mut bytes);
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
        }
        match Frame::take(&mut bytes) {
            Ok(Some(read)) => {
                bytes.clear();
                read.write(&mut bytes);
                assert_eq!(Frame::take(&mut bytes), Ok(Some(read)), "seed {seed}");
            }
            Ok(None) => {}
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 1000, "{refused}");
}

#[test]
fn lengths_are_refused_before_the_bytes_that_they_announce() {
    let take =
        |words: &[u32]| Frame::take(&mut words.iter().flat_map(|it| it.to_be_bytes()).collect());
    let (frame, header) = (MAX_FRAME_BYTES as u32, MAX_HEADER_BYTES as u32);
    assert_eq!(take(&[frame, header]), Ok(None));
    for words in [&[frame + 1][..], &[u32::MAX], &[3], &[frame, header + 1], &[8, 5], &[8, 2 << 24]]
    {
        assert!(take(words).is_err(), "{words:?}");
    }
}

#[test]
fn a_json_header_may_have_unquoted_numbers_unknown_keys_and_nulls() {
    let header = br#"{"code":10,"language":"CPP","new":[1],"remark":null,"extFields":{"a":7,"b":"x","c":null}}"#;
    let mut bytes = BytesMut::new();
    [4 + header.len(), header.len()].into_iter().for_each(|length| bytes.put_u32(length as u32));
    bytes.put_slice(header);
    let frame = Frame::take(&mut bytes).unwrap().unwrap();
    assert_eq!((frame.code, frame.language), (10, "CPP"));
    assert_eq!(frame.fields, [("a".into(), "7".into()), ("b".into(), "x".into())].into());
}

#[test]
fn a_batch_that_is_cut_anywhere_gives_its_whole_items_and_then_an_error() {
    let mut one = vec![0; 12];
    one.extend(b"\0\0\0\x07\0\0\0\x02hi\0\x03a\x01b");
    let two = Bytes::from(one.repeat(2));
    for length in 0..=two.len() {
        let item = || Some(Item { flag: 7, body: "hi".into(), properties: "a\u{1}b".into() });
        let mut wanted = Vec::from_iter((0..length / one.len()).map(|_| item()));
        wanted.extend((length % one.len() > 0).then_some(None));
        assert_eq!(Vec::from_iter(batch(two.slice(..length))), wanted);
    }
}

#[test]
fn the_last_separator_of_the_properties_is_optional() {
    for text in
        ["a\u{1}1\u{2}b\u{1}2", "a\u{1}1\u{2}junk\u{2}\u{1}x\u{2}empty\u{1}\u{2}b\u{1}2\u{2}"]
    {
        assert_eq!(Vec::from_iter(properties(text)), [("a", "1"), ("b", "2")]);
    }
}
