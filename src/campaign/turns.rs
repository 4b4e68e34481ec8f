//! Gives each variant that the target declares a turn, in which cases that pass also run under it.
//!
//! A variant costs a process, so a run takes only as many as its length pays for, the first ones first.
//! A timed run keeps to the very first all along, beside the turns of the others.

use super::setup::Campaign;
use crate::base::hash;
use crate::target::Variant;

const LEAST_SEEDS_IN_A_TURN: u64 = 500;
/// Of the seeds in a turn, one in this many runs under the variant.
const ONE_SEED_IN: u64 = 2;
const ONE_SEED_IN_IF_COMPILED: u64 = 64;

const LEAST_SECONDS_OF_A_RUN: f64 = 30.0;
const LEAST_SECONDS_IN_A_TURN: f64 = 10.0;
/// A longer run goes round several times.
const MOST_SECONDS_IN_A_TURN: f64 = 120.0;
/// Of a turn's time, besides the start of the process.
const SHARE: f64 = 0.15;
const SHARE_IF_COMPILED: f64 = 0.5;

enum Length {
    /// The run has this many seeds, and which of them meet a variant depends on nothing else.
    Seeds(u64),
    Seconds(f64),
}

pub(super) struct Turns<'a> {
    variants: Vec<&'a Variant>,
    length: Length,
    turn: usize,
    began: f64,
    /// In cases under this turn's variant.
    seconds_spent: f64,
    /// The positions that have passed in the variant's process.
    pub history: Vec<u64>,
}

impl<'a> Turns<'a> {
    /// One job's turns, as sets that go on side by side.
    pub fn of_job(campaign: &'a Campaign, job: usize) -> Vec<Self> {
        let info = &campaign.info;
        let seconds = info.selection.seconds.unwrap_or(f64::INFINITY);
        if seconds < LEAST_SECONDS_OF_A_RUN || info.selection.is_fixed_list() {
            return Vec::new();
        }
        let mut declared = info.setting.identity.variants.iter();
        if let Some(seeds) = campaign.sampler.count() {
            let most = (seeds / LEAST_SEEDS_IN_A_TURN) as usize;
            return vec![Self::new(
                declared.take(most).collect(),
                Length::Seeds(seeds),
            )];
        }
        let first = Vec::from_iter(declared.next());
        let most = (seconds / LEAST_SECONDS_IN_A_TURN) as usize;
        let others: Vec<_> = declared.skip(job).step_by(info.jobs).take(most).collect();
        let timed = |variants: Vec<_>| {
            let each = (seconds / variants.len() as f64).min(MOST_SECONDS_IN_A_TURN);
            Self::new(variants, Length::Seconds(each))
        };
        vec![timed(first), timed(others)]
    }

    fn new(variants: Vec<&'a Variant>, length: Length) -> Self {
        Self {
            variants,
            length,
            turn: 0,
            began: 0.0,
            seconds_spent: 0.0,
            history: Vec::new(),
        }
    }

    /// Whose turn it is, at this index of the campaign and this many seconds into it.
    pub fn current(&mut self, index: u64, clock: f64) -> Option<&'a Variant> {
        let count = self.variants.len();
        let turn = match self.length {
            _ if count == 0 => return None,
            Length::Seeds(seeds) => (index / seeds.div_ceil(count as u64)) as usize,
            // After a long start or triage the next turn is only shorter, and none is left out.
            Length::Seconds(each) => {
                let is_over = (clock / each) as usize > self.turn;
                let has_had_some = clock - self.began >= each / 2.0;
                self.turn + usize::from(is_over && has_had_some)
            }
        };
        if turn != self.turn {
            (self.turn, self.began, self.seconds_spent) = (turn, clock, 0.0);
            self.history.clear();
        }
        Some(self.variants[turn % count])
    }

    /// Whether the seed is to run under the current variant. `compiles` is for one that does so
    /// where the target otherwise does not.
    pub fn takes(&self, seed: u64, compiles: bool, clock: f64) -> bool {
        let (one_in, share) = match compiles {
            true => (ONE_SEED_IN_IF_COMPILED, SHARE_IF_COMPILED),
            false => (ONE_SEED_IN, SHARE),
        };
        match self.length {
            Length::Seeds(_) => hash::mix(seed.rotate_left(32)).is_multiple_of(one_in),
            Length::Seconds(_) => self.seconds_spent <= share * (clock - self.began),
        }
    }

    pub fn spend(&mut self, seconds: f64) {
        self.seconds_spent += seconds;
    }
}
