//! Which dead letters a command is about.

use std::ops::ControlFlow;
use std::time::SystemTime;

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use gimbal_client::{Client, DeadLetter};

use crate::progress::Progress;
use crate::values;

// A letter must meet every flag that is given.
#[derive(clap::Args, Default, PartialEq)]
pub struct Selection {
    /// Only these places among the dead letters, as `list` shows them
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    offset: Vec<u64>,

    /// Only this message id; may be repeated
    #[arg(long, value_parser = NonEmpty::new())]
    id: Vec<String>,

    /// Only those that came from this topic
    #[arg(long, value_parser = NonEmpty::new())]
    topic: Option<String>,

    /// Only this business key, or this message group
    #[arg(long, value_parser = NonEmpty::new())]
    key: Option<String>,

    /// Only this business key
    #[arg(long, value_name = "KEY", value_parser = NonEmpty::new())]
    business_key: Option<String>,

    /// Only this message group
    #[arg(long, value_name = "KEY", value_parser = NonEmpty::new())]
    message_group: Option<String>,

    /// Only this tag
    #[arg(long, value_parser = NonEmpty::new())]
    tag: Option<String>,

    /// Only those dead-lettered at or after this time in UTC, or this long ago
    #[arg(long, value_name = "TIME", value_parser = values::time_or_age)]
    since: Option<SystemTime>,

    /// Only those dead-lettered before this time in UTC, or this long ago
    #[arg(long, value_name = "TIME", value_parser = values::time_or_age)]
    until: Option<SystemTime>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        *self == Self::default()
    }

    /// Whether `--key` names one of the letter's business keys, and whether its message group.
    pub fn key_matches(&self, DeadLetter { message, .. }: &DeadLetter) -> Option<(bool, bool)> {
        let key = self.key.as_deref()?;
        Some((message.keys().any(|own| own == key), message.message_group() == Some(key)))
    }

    /// Goes through the selected letters that exist now, a page at a time. Gives the replica groups
    /// that did not answer.
    pub async fn visit(
        &self,
        client: &Client,
        group: &str,
        mut visit: impl FnMut(&DeadLetter) -> Result<ControlFlow<()>>,
    ) -> Result<Vec<String>> {
        if self.since.zip(self.until).is_some_and(|(since, until)| since >= until) {
            bail!("--since is not before --until, so nothing could match; swap them");
        }
        // A mistyped group would otherwise look like one without dead letters.
        let total = client.describe_group(group).await?.dead_letters;
        let first = self.offset.iter().copied().min().unwrap_or(0);
        let last = self.offset.iter().copied().max().unwrap_or(u64::MAX);
        let (mut read, mut progress) = (0, Progress::items("Dead letters read"));
        let mut next = Some(client.dead_letters(group, first).await?);
        let mut missing = Vec::new();
        while let Some(page) = next {
            missing.extend_from_slice(&page.missing);
            for letter in page.letters.iter().filter(|it| self.matches(it)) {
                if visit(letter)?.is_break() {
                    return Ok(missing);
                }
            }
            if page.next_offset.is_some_and(|offset| offset > last) {
                break;
            }
            read += page.letters.len() as u64;
            progress.update(read, Some(total));
            next = client.dead_letters_after(group, &page).await?;
        }
        Ok(missing)
    }

    fn matches(&self, letter: &DeadLetter) -> bool {
        let DeadLetter { offset, message, origin, .. } = letter;
        let is = |wanted: &Option<String>, found| wanted.is_none() || wanted.as_deref() == found;
        (self.offset.is_empty() || self.offset.contains(offset))
            && (self.id.is_empty() || self.id.iter().any(|id| message.id() == Some(id)))
            && is(&self.topic, Some(&origin.topic))
            && self.key_matches(letter) != Some((false, false))
            && self.business_key.as_ref().is_none_or(|key| message.keys().any(|own| own == key))
            && is(&self.message_group, message.message_group())
            && is(&self.tag, message.tag())
            && self.since.is_none_or(|since| origin.exhaustion.at >= since)
            && self.until.is_none_or(|until| origin.exhaustion.at < until)
    }
}
