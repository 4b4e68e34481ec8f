//! A target's output, of which only the head and the tail are kept.

use crate::base::secrets;
use std::collections::VecDeque;

/// Rules must see the whole log.
pub const LOG_LIMIT_FOR_RULES: usize = 8 << 20;

pub struct Log {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
    /// The size of each of the two parts.
    limit: usize,
}

impl Log {
    pub const USUAL_LIMIT: usize = 16 << 10;

    pub fn new(limit: usize) -> Self {
        Self {
            head: Vec::new(),
            tail: VecDeque::new(),
            dropped: 0,
            limit,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(self.limit - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.limit);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    pub fn is_cut(&self) -> bool {
        self.dropped > 0
    }

    /// Returns what has been kept, without secrets, and starts afresh.
    pub fn take(&mut self) -> String {
        let Self {
            mut head,
            mut tail,
            dropped,
            ..
        } = std::mem::replace(self, Self::new(self.limit));
        let text = |bytes: &[u8]| secrets::mask(&String::from_utf8_lossy(bytes));
        if dropped == 0 {
            head.extend(tail);
            return text(&head);
        }
        let (head, tail) = (text(&head), text(tail.make_contiguous()));
        format!("{head}\n[{dropped} bytes left out]\n{tail}")
    }

    /// The text as a failure keeps it.
    pub fn shortened(text: &str) -> String {
        if text.len() <= 4 * Self::USUAL_LIMIT {
            return text.to_owned();
        }
        let mut log = Self::new(Self::USUAL_LIMIT);
        log.push(text.as_bytes());
        log.take()
    }
}
