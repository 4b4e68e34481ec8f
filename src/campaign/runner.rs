//! Runs a campaign: the gate, then the jobs on their threads. The command line and `fuzz` both use this.

use super::directory::RunDirectory;
use super::job::Job;
use super::ledger::JournalEntry;
use super::progress::Progress;
use super::recorder::{Observer, Recorder};
use super::setup::Campaign;
use super::shared::Shared;
use crate::base::error::{Error, Result};
use crate::gate::{Gate, Opening};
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
        let gate = self.open_gate(&mut first_tester, &mut recorder)?;
        let shared = Shared::new(self, directory, gate, &recorder.ledger)?;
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

    fn open_gate(&self, tester: &mut Tester, recorder: &mut Recorder) -> Result<Gate> {
        if self.info.known.is_empty() && recorder.ledger.replays.is_empty() {
            return Ok(Gate::default());
        }
        let began = Instant::now();
        let Opening {
            gate,
            replays,
            mut findings,
        } = Gate::open(
            tester,
            &self.info.known,
            self.info.selection.seed,
            self.limits(),
        )?;
        // In a resumed run, failures may have been filed under this id by a mere guess.
        let was_open = |id: &str| {
            recorder
                .ledger
                .catalog
                .get(id)
                .is_some_and(|earlier| earlier.accepted.is_none())
        };
        findings.retain(|finding| !was_open(&finding.id));
        let log = replays
            .iter()
            .map(|replay| format!("known finding {}: {}", replay.id, replay.standing.words()))
            .collect();
        recorder.write(&JournalEntry {
            progress: Some(Progress {
                triage_seconds: began.elapsed().as_secs_f64(),
                ..Progress::default()
            }),
            replays: Some(replays),
            findings,
            log,
            ..JournalEntry::default()
        })?;
        Ok(gate)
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
