//! Any bytes are frames, the start of one, or refused. A frame that was read is written and read
//! again unchanged.

#![no_main]

#[expect(dead_code, reason = "only reading is fuzzed")]
#[path = "../gateway/src/remoting/wire.rs"]
mod wire;

use bytes::BytesMut;
use wire::Frame;

libfuzzer_sys::fuzz_target!(|input: &[u8]| check(input.into()));

fn check(mut input: BytesMut) {
    while let Ok(Some(frame)) = Frame::take(&mut input) {
        let mut written = BytesMut::new();
        frame.write(&mut written);
        assert_eq!(Frame::take(&mut written), Ok(Some(frame.clone())));
        for item in wire::batch(frame.body).flatten() {
            assert!(wire::properties(&item.properties).all(|(name, _)| !name.is_empty()));
        }
    }
}
