//! The state as bytes: a run of sections, each a tag, a length, and rows of one type of [`schema`].
//!
//! Equal states give equal bytes, so replicas can compare their checksums.

mod history_rows;
mod rows;
mod schema;
mod v1;

use bytes::{Buf, Bytes};
use gimbal_store::FORMAT_VERSION;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::schema::Section;
use crate::window::Window;
use crate::{FrozenState, State};

#[derive(Debug, thiserror::Error)]
pub enum BadSnapshot {
    #[error("it has format version {0}")]
    OtherFormat(u8),
    #[error("it has a section {0}, which this release does not know")]
    UnknownSection(u8),
    #[error("a section is cut short")]
    Short,
    #[error(transparent)]
    Row(#[from] postcard::Error),
}

impl FrozenState {
    pub fn encode(mut self) -> Bytes {
        self.0.catch_up(u64::MAX);
        let state = &self.0;
        // A buffer that grew by doubling would take up to three times the room.
        let many = (state.duplicates.len() + state.decisions.len()) as usize
            + state.timers.count
            + state.producers.outcomes;
        let mut out = Vec::with_capacity(32 * many + 4096);
        write(&mut out, Section::Head, [rows::head(state)]);
        write(&mut out, Section::Topics, state.topics.items.iter().map(rows::topic));
        write(&mut out, Section::Groups, state.groups.items.iter().map(rows::group));
        write(
            &mut out,
            Section::Subscriptions,
            state.subscriptions.iter().map(|(id, it)| rows::subscription(*id, it)),
        );
        write(
            &mut out,
            Section::Crews,
            state.crews.iter().map(|(group, crew)| rows::crew(*group, crew)),
        );
        write(&mut out, Section::Timers, state.timers.iter().map(rows::timer));
        write(
            &mut out,
            Section::Transactions,
            state.transactions.pending.values().map(rows::transaction),
        );
        write(
            &mut out,
            Section::Sessions,
            state.producers.sessions.iter().map(|(id, it)| rows::session(*id, it)),
        );
        write_window(&mut out, [Section::DuplicateTimes, Section::Duplicates], &state.duplicates);
        write_window(&mut out, [Section::DecisionTimes, Section::Decisions], &state.decisions);
        write(&mut out, Section::Losses, rows::losses(state));
        let subscriptions = state.subscriptions.iter();
        write(&mut out, Section::Histories, subscriptions.filter_map(history_rows::history));
        write(
            &mut out,
            Section::Purged,
            state.topics.items.iter().filter_map(history_rows::purged),
        );
        out.into()
    }
}

impl State {
    pub fn decode(format: u8, bytes: &[u8]) -> Result<Self, BadSnapshot> {
        match format {
            1 => Ok(v1::decode(bytes)?),
            FORMAT_VERSION => Self::decode_sections(bytes),
            other => Err(BadSnapshot::OtherFormat(other)),
        }
    }

    fn decode_sections(mut bytes: &[u8]) -> Result<Self, BadSnapshot> {
        let mut state = Self::default();
        while let Ok(tag) = bytes.try_get_u8() {
            let length = bytes.try_get_u64_le().map_err(|_| BadSnapshot::Short)?;
            let rows = bytes.split_off(..length as usize).ok_or(BadSnapshot::Short)?;
            match Section::with_tag(tag).ok_or(BadSnapshot::UnknownSection(tag))? {
                Section::Head => read(rows, |row| state.restore_head(row)),
                Section::Topics => read(rows, |row| state.restore_topic(row)),
                Section::Groups => read(rows, |row| state.restore_group(row)),
                Section::Subscriptions => read(rows, |row| state.restore_subscription(row)),
                Section::Crews => read(rows, |row| state.restore_crew(row)),
                Section::Timers => read(rows, |row| state.restore_timer(row)),
                Section::Transactions => read(rows, |row| state.restore_transaction(row)),
                Section::Losses => read(rows, |row| state.restore_losses(row)),
                Section::Histories => read(rows, |row| state.restore_history(row)),
                Section::Purged => read(rows, |row| state.restore_purged(row)),
                Section::Sessions => read(rows, |row| state.restore_session(row)),
                Section::DuplicateTimes => {
                    read(rows, |row| state.duplicates = rows::empty_window(row))
                }
                Section::Duplicates => {
                    read(rows, |row: schema::Outcome| state.duplicates.push(row.0, row.1))
                }
                Section::DecisionTimes => {
                    read(rows, |row| state.decisions = rows::empty_window(row))
                }
                Section::Decisions => {
                    read(rows, |row: schema::Outcome| state.decisions.push(row.0, row.1))
                }
            }?;
        }
        Ok(state)
    }
}

fn write<T: Serialize>(out: &mut Vec<u8>, section: Section, rows: impl IntoIterator<Item = T>) {
    out.push(section as u8);
    out.extend_from_slice(&[0; 8]);
    let start = out.len();
    for row in rows {
        postcard::to_io(&row, &mut *out).expect("plain data encodes");
    }
    let length = (out.len() - start) as u64;
    out[start - 8..start].copy_from_slice(&length.to_le_bytes());
}

fn write_window<const WINDOW_MS: u64, const CAPACITY: u64>(
    out: &mut Vec<u8>,
    [times, outcomes]: [Section; 2],
    window: &Window<WINDOW_MS, CAPACITY>,
) {
    write(
        out,
        times,
        [schema::WindowTimes { outcomes: window.len(), marks: window.marks().collect() }],
    );
    write(out, outcomes, window.outcomes().map(|(key, value)| schema::Outcome(key, value)));
}

fn read<T: DeserializeOwned>(mut rows: &[u8], mut restore: impl FnMut(T)) -> postcard::Result<()> {
    while !rows.is_empty() {
        let (row, rest) = postcard::take_from_bytes(rows)?;
        restore(row);
        rows = rest;
    }
    Ok(())
}
