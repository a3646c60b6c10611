//! Postcard names neither fields nor variants, so a small change to a type silently changes a format.
//! `layout.txt` spells the formats out. It may change only with the format version, or while that is
//! unreleased: `UPDATE_EXPECT=1 scripts/test layout` writes it anew.

use gimbal_replication::{ToMaster, ToSlave};
use gimbal_store::Room;
use serde_reflection::{Tracer, TracerConfig};

use super::{Denial, Forward, Hello, Outcome, Purpose, Returned};

/// Each enum must be named, since the tracer follows only one variant of any other.
macro_rules! layout {
    ($($name:ty),+) => {{
        let mut tracer = Tracer::new(TracerConfig::default());
        $(tracer.trace_simple_type::<$name>().unwrap();)+
        let types = tracer.registry().unwrap().into_iter();
        String::from_iter(types.map(|(name, format)| format!("{name}: {format:?}\n")))
    }};
}

#[test]
fn records_and_frames_keep_their_layout() {
    use gimbal_delivery::*;
    use gimbal_store::record::*;
    let records = layout!(
        Doubt,
        Naming,
        Order,
        OnExhausted,
        Start,
        Reason,
        FilterText,
        Style,
        Beginning,
        Reading,
        SendOutcome,
        Cause,
        LostPlace,
        CrewChange,
        Consumption,
        Record
    );
    let forwarding = layout!(
        Naming,
        Order,
        OnExhausted,
        Start,
        Reason,
        FilterText,
        Style,
        Beginning,
        Retry,
        Hold,
        Sign,
        Decision,
        Target,
        Browse,
        CrewRequest,
        QueueRequest,
        GroupRequest,
        TopicRequest,
        Request,
        Forward,
        LagCause,
        CountedBy,
        LostPlace,
        Place,
        Fate,
        Receipt,
        ClassicReply,
        Reply,
        Refusal,
        Denial,
        Outcome,
        Returned
    );
    let replication = layout!(Purpose, Hello, Room, ToSlave, ToMaster);
    let all =
        format!("# Records\n{records}\n# Forwarding\n{forwarding}\n# Replication\n{replication}");
    expect_test::expect_file!["../../layout.txt"].assert_eq(&all);
}
