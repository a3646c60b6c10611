//! The differences that may be found. A file has titles as `# TITLE`, each followed by patterns:
//! differences as the test prints them, with `*` for any text, and `RUN ` in front if only that run
//! has them.

use std::fs;

use super::transcripts::{Transcripts, entries};
use crate::install::source;

pub struct Rule {
    /// The first cell of its row in `docs/differences.md`.
    pub title: String,
    pub pattern: String,
    run: Option<String>,
}

pub fn read() -> Vec<Rule> {
    let mut rules = Vec::new();
    for file in entries(&source("differential/allowed")) {
        let mut title = None;
        for line in fs::read_to_string(&file).unwrap().lines().filter(|line| !line.is_empty()) {
            if let Some(heading) = line.strip_prefix("# ") {
                title = Some(heading.to_owned());
                continue;
            }
            let (run, pattern) = match line.split_once(' ') {
                Some((run, pattern)) if !run.ends_with(':') => (Some(run.to_owned()), pattern),
                _ => (None, line),
            };
            let title = title.clone().unwrap_or_else(|| panic!("no title above: {line}"));
            rules.push(Rule { title, pattern: pattern.to_owned(), run });
        }
    }
    rules
}

impl Rule {
    pub fn covers(&self, run: &str, difference: &str) -> bool {
        self.holds_in(run) && fits(&self.pattern, difference)
    }

    /// Whether the run has a scenario that it names.
    pub fn concerns(&self, run: &str, transcripts: &Transcripts) -> bool {
        self.holds_in(run) && transcripts.names().any(|name| fits(self.scenario(), name))
    }

    pub fn spans_scenarios(&self) -> bool {
        self.scenario().contains('*')
    }

    fn holds_in(&self, run: &str) -> bool {
        self.run.as_ref().is_none_or(|own| own == run)
    }

    fn scenario(&self) -> &str {
        self.pattern.split(':').next().unwrap_or_default()
    }
}

fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let Some(text) = text.strip_prefix(start) else { return false };
    (0..=text.len()).any(|skipped| text.get(skipped..).is_some_and(|tail| fits(rest, tail)))
}
