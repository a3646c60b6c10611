//! What classic clients take for a position in the log. They only give it back, so it can be any 63
//! bits that every node can read.

use gimbal_proto::v1::ClusterView;
use gimbal_store::Spot;

/// Above the number of any replica group.
const WITHHELD: u64 = (1 << (63 - Spot::BITS)) - 1;
const PART_BITS: u32 = 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Locator {
    /// In the log of the replica group with this number.
    Record { number: u32, spot: Spot },
    /// A message that is in no queue yet. The end of its transaction names no topic.
    Withheld { topic_created: u64, part: u32 },
}

impl Locator {
    pub fn of_record(view: &ClusterView, replica_group: &str, spot: Spot) -> Self {
        Self::Record { number: view.replica_group(replica_group).map_or(0, |it| it.number), spot }
    }

    pub fn encode(self) -> u64 {
        match self {
            Self::Record { number, spot } => u64::from(number) << Spot::BITS | spot.0,
            Self::Withheld { topic_created, part } => {
                WITHHELD << Spot::BITS | topic_created << PART_BITS | u64::from(part)
            }
        }
    }

    pub fn decode(bits: u64) -> Self {
        let low = bits & ((1 << Spot::BITS) - 1);
        match bits >> Spot::BITS {
            WITHHELD => Self::Withheld {
                topic_created: low >> PART_BITS,
                part: (low & ((1 << PART_BITS) - 1)) as u32,
            },
            number => Self::Record { number: number as u32, spot: Spot(low) },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_of_each_kind_fits_in_63_bits() {
        let record = Locator::Record { number: 8999, spot: Spot((1 << Spot::BITS) - 1) };
        for locator in [record, Locator::Withheld { topic_created: (1 << 38) - 1, part: 1023 }] {
            assert_eq!((Locator::decode(locator.encode()), locator.encode() >> 63), (locator, 0));
        }
    }
}
