//! Runs a campaign: the gate, then the jobs on their threads. The command line and `fuzz` both use this.

use super::job::Job;
use super::recorder::{Observer, Recorder};
use super::setup::Campaign;
use super::shared::Shared;
use super::triage_queue::TriageQueue;
use crate::base::error::{Error, Result};
use crate::gate;
use crate::oracle::Failure;
use crate::store::{FailedSeed, JournalEntry, Progress, RunDirectory, Source};
use crate::target::Tester;
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::time::Instant;

/// Opens the target for each job after the first.
pub type Opener<'a> = dyn Fn() -> Result<Tester<'static>> + Sync + 'a;

impl Campaign {
    /// Runs what is left of the campaign, with the first job on this thread. The journal is good
    /// whatever this returns.
    pub fn run<'a>(
        &self,
        directory: &RunDirectory,
        mut first_tester: Tester,
        open_another: &Opener,
        observe: &'a mut Observer<'a>,
    ) -> Result<()> {
        directory.write_info(&self.info)?;
        let mut recorder = Recorder::open(&directory.path, observe)?;
        let failures = self.check_known_findings(&mut first_tester, &mut recorder)?;
        let (catalog, supports) = (
            &recorder.ledger.catalog,
            &self.info.setting.identity.supports,
        );
        let mut queue = TriageQueue::new(catalog.clone(), supports, &directory.path)?;
        let mut entry = JournalEntry::default();
        for failure in failures {
            let failed =
                FailedSeed::new(0, self.info.selection.seed, Source::KnownFinding, failure);
            queue.receive(failed, &mut entry);
        }
        recorder.write(&entry)?;
        let shared = Shared::new(self, directory, queue, &recorder.ledger)?;
        shared.stop_if_enough_findings(&shared.triage_queue());
        let outcome = run_jobs(&shared, first_tester, open_another, &mut recorder);
        let was_cut = shared.was_cut.load(Ordering::Relaxed);
        if matches!(outcome, Ok(()) | Err(Error::Interrupted)) {
            recorder.write(&JournalEntry {
                progress: Some(Progress {
                    seconds: shared.clock(),
                    ..Progress::default()
                }),
                // Being interrupted as the last case ends must not count as finishing.
                finished: outcome.is_ok() && !shared.is_stopped() && !was_cut,
                ..JournalEntry::default()
            })?;
            if !was_cut {
                shared.in_flight.remove();
            }
        }
        outcome
    }

    /// Records which known findings are in force. Returns the failures of their broken cases.
    fn check_known_findings(
        &self,
        tester: &mut Tester,
        recorder: &mut Recorder,
    ) -> Result<Vec<Failure>> {
        if self.info.entries().is_empty() && recorder.ledger.checks.is_empty() {
            return Ok(Vec::new());
        }
        let began = Instant::now();
        let schedule = self.start_schedule(recorder.ledger.progress.seconds);
        tester.set_deadline(schedule.calls_end());
        let checked = match gate::check(tester, self.info.entries(), self.info.selection.seed) {
            Err(Error::OutOfTime) => Err(Error::Environment(
                "running the known findings' witnesses and guards took all of --time; give it more"
                    .into(),
            )),
            checked => checked,
        }?;
        let describe = |it: &gate::Check| format!("known finding {}: {}", it.id, it.state.words());
        recorder.write(&JournalEntry {
            progress: Some(Progress {
                triage_seconds: began.elapsed().as_secs_f64(),
                ..Progress::default()
            }),
            log: checked.checks.iter().map(describe).collect(),
            checks: Some(checked.checks),
            findings: checked.catalog.findings().to_vec(),
            ..JournalEntry::default()
        })?;
        Ok(checked.failures)
    }
}

fn run_jobs(
    shared: &Shared,
    first_tester: Tester,
    open_another: &Opener,
    recorder: &mut Recorder,
) -> Result<()> {
    let jobs = shared.campaign.info.jobs;
    let (sender, receiver) = mpsc::sync_channel(4 * jobs);
    let stop = |_: &Error| shared.stop();
    let cannot_start =
        |cause| Error::Environment(format!("cannot start a thread: {cause}; lower --jobs"));
    std::thread::scope(|scope| {
        let listen = || {
            recorder
                .listen(receiver, &shared.in_flight, &shared.activities)
                .inspect_err(stop)
        };
        let mut threads = vec![std::thread::Builder::new().spawn_scoped(scope, listen)];
        for number in 1..jobs {
            let sender = sender.clone();
            let work = move || {
                open_another()
                    .and_then(|tester| Job::new(number, shared, tester, sender).work())
                    .inspect_err(stop)
            };
            threads.push(std::thread::Builder::new().spawn_scoped(scope, work));
        }
        if threads.iter().any(|thread| thread.is_err()) {
            shared.stop();
        }
        let first = Job::new(0, shared, first_tester, sender)
            .work()
            .inspect_err(stop);
        for thread in threads {
            let ended = thread.map_err(cannot_start)?.join();
            ended.map_err(|_| Error::Environment("a job panicked".into()))??;
        }
        first
    })
}
