//! What every job of a running campaign sees.

use super::activity::Activities;
use super::schedule::Schedule;
use super::setup::Campaign;
use super::triage_queue::TriageQueue;
use crate::base::error::Result;
use crate::oracle::expect::Expectations;
use crate::store::{InFlight, Ledger, Ranges, RunDirectory};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(super) struct Shared<'a> {
    pub campaign: &'a Campaign,
    pub directory: &'a RunDirectory,
    pub expectations: Expectations,
    pub in_flight: InFlight,
    pub schedule: &'a Schedule,
    pub activities: Activities,
    /// Whether the time limit ended a case before it had a verdict.
    pub was_cut: AtomicBool,
    is_stopped: AtomicBool,
    triage_queue: Mutex<TriageQueue>,
    done_before: Ranges,
    next_position: Mutex<u64>,
    /// The end of the positions that earlier sittings started.
    started_before: u64,
    seconds_before: f64,
}

impl<'a> Shared<'a> {
    /// `ledger` holds what earlier sittings did.
    pub fn new(
        campaign: &'a Campaign,
        directory: &'a RunDirectory,
        triage_queue: TriageQueue,
        ledger: &Ledger,
    ) -> Result<Self> {
        let before = &ledger.progress;
        Ok(Self {
            campaign,
            directory,
            expectations: campaign.info.setting.target.expectations()?,
            in_flight: directory.in_flight(campaign.syncs)?,
            is_stopped: AtomicBool::new(false),
            triage_queue: Mutex::new(triage_queue),
            done_before: before.done.clone(),
            next_position: Mutex::new(0),
            started_before: before.done.end().max(before.cut_at),
            seconds_before: before.seconds,
            schedule: campaign.start_schedule(before.seconds),
            activities: Activities::new(campaign.info.jobs),
            was_cut: AtomicBool::new(false),
        })
    }

    pub fn triage_queue(&self) -> MutexGuard<'_, TriageQueue> {
        self.triage_queue
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }

    pub fn stop_if_enough_findings(&self, queue: &TriageQueue) {
        let Some(most) = self.campaign.max_findings else {
            return;
        };
        let findings = queue.findings().iter();
        let new_findings =
            findings.filter(|finding| self.campaign.info.is_new_however_rare(finding));
        if new_findings.count() >= most {
            self.stop();
        }
    }

    pub fn clock(&self) -> f64 {
        self.seconds_before + self.campaign.began.elapsed().as_secs_f64()
    }

    /// The next position that nobody has taken, and its index in the campaign.
    pub fn take(&self) -> Option<(u64, u64)> {
        let mut next = self
            .next_position
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let position = self.done_before.next_gap(*next);
        // Out of time, a resumed run still fills the gaps that the kill left.
        let is_gap = position < self.started_before;
        if self.is_stopped() || (self.schedule.is_past_last_case() && !is_gap) {
            return None;
        }
        let index = self.campaign.share.index(position)?;
        *next = position + 1;
        Some((position, index))
    }
}
