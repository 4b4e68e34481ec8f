//! What an import left out or changed.

use crate::base::text;
use std::collections::BTreeMap;

/// Some quote the input, which could otherwise make any number of them.
const MAX_NOTES: usize = 100;

/// How often each thing happened.
#[derive(Debug, Clone, Default)]
pub struct Notes(BTreeMap<String, u64>);

impl Notes {
    pub fn add(&mut self, note: &str) {
        let mut note = text::excerpt(note, 200);
        if self.0.len() >= MAX_NOTES && !self.0.contains_key(&note) {
            note = "made other changes".into();
        }
        *self.0.entry(note).or_default() += 1;
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        let line = |(note, &count): (&String, &u64)| match count {
            1 => format!("{note} (once)"),
            _ => format!("{note} ({count} times)"),
        };
        self.0.iter().map(line)
    }
}
