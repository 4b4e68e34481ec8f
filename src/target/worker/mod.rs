//! A long-lived worker, which is restarted when it is lost.

mod link;
mod start;

use super::channel::Lost;
use super::protocol::Status;
use super::{Identity, Launch, Manner, Scratch, Session, Target, TargetSpec};
use crate::base::ended::Ended;
use crate::base::error::{Error, Result};
use crate::oracle::{Call, Ending, Observation, Reply};
use link::{Answer, Link};
use std::path::{Path, PathBuf};
use std::time::Instant;

/// Enough requests to cover the slowest reference in `wide` with the library's work.
const PIPELINE_DEPTH: usize = 16;
/// For a worker that has started before.
const RESTART_ATTEMPTS: usize = 3;
const PROCESS: &str = "the worker";

pub struct Worker {
    spec: TargetSpec,
    launch: Launch,
    identity: Identity,
    scratch: Scratch,
    directory: PathBuf,
    depth: usize,
    link: Option<Link>,
    start_seconds: Option<f64>,
}

impl Worker {
    pub fn open(spec: &TargetSpec, scratch: &Scratch, artifacts: &Path) -> Result<Self> {
        let began = Instant::now();
        let directory = scratch.directory()?;
        let launch = spec.worker_launch(&directory, artifacts)?;
        let started = start::start(spec, &launch, scratch)?;
        // Rules need to know which case a line of the log belongs to.
        let pipelines = started.pipelines && spec.rules.is_empty();
        Ok(Self {
            spec: spec.clone(),
            launch,
            identity: started.identity.clone(),
            scratch: scratch.clone(),
            depth: if pipelines { PIPELINE_DEPTH } else { 1 },
            link: Some(Link::new(started, directory.clone())),
            directory,
            start_seconds: Some(began.elapsed().as_secs_f64()),
        })
    }

    /// The link to the running process, or to a new one.
    fn take_link(&mut self) -> Result<Link> {
        if let Some(link) = self.link.take() {
            return Ok(link);
        }
        let began = Instant::now();
        let mut attempt = 1;
        let started = loop {
            match start::start(&self.spec, &self.launch, &self.scratch) {
                Err(Error::Environment(_)) if attempt < RESTART_ATTEMPTS => attempt += 1,
                started => break started?,
            }
        };
        self.start_seconds = Some(began.elapsed().as_secs_f64());
        Ok(Link::new(started, self.directory.clone()))
    }
}

fn ending_of(
    Answer {
        response,
        result,
        is_in_step,
    }: Answer,
) -> Ending {
    match response.status {
        Status::Ok => Ending::Returned(Reply {
            result,
            outputs: response.outputs,
            damaged: response.damaged,
            unfitting_bytes: (!is_in_step).then_some(response.bytes),
        }),
        Status::Unsupported => Ending::Declined(response.message),
        Status::Error => Ending::Raised(response.message),
        Status::Crashed => {
            let how = match i32::from(response.exit.unwrap_or(0)) {
                status @ 0.. => Ended::Exited(status).unwrapped(),
                status => Ended::Signalled(-status),
            };
            Ending::Died {
                process: PROCESS,
                how,
            }
        }
    }
}

impl Target for Worker {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn observe(&mut self, call: &Call, manner: Manner) -> Result<Observation> {
        let mut link = self.take_link()?;
        if link.unanswered() == 0 {
            link.send(call.test(), manner.in_fork);
        }
        link.channel.process.stalls.begin_call();
        let answer = link.receive(call.test(), Instant::now() + manner.timeout)?;
        let is_usable = answer.as_ref().is_ok_and(|answer| answer.is_in_step);

        let process = &mut link.channel.process;
        let mut observation = match answer {
            Ok(answer) => {
                let seconds = answer
                    .response
                    .seconds
                    .filter(|seconds| (0.0..1e9).contains(seconds));
                Observation {
                    seconds,
                    ..Observation::new(ending_of(answer))
                }
            }
            Err(Lost::Ended(ended)) => {
                process.observe_loss(PROCESS, ended.unwrapped(), manner.timeout)
            }
            Err(Lost::Garbled(problem)) => Observation::new(Ending::Garbled(problem)),
        };
        process.sweep_output();
        (observation.log, observation.is_log_cut) = process.take_log();
        if is_usable {
            self.link = Some(link);
        }
        Ok(observation)
    }

    fn session(&mut self) -> Option<&mut dyn Session> {
        Some(self)
    }

    fn has_memory(&self) -> bool {
        true
    }
}

impl Session for Worker {
    fn depth(&self) -> usize {
        self.depth
    }

    fn unanswered(&self) -> usize {
        self.link.as_ref().map_or(0, Link::unanswered)
    }

    fn has_room(&self) -> bool {
        self.link
            .as_ref()
            .is_none_or(|link| link.has_room(self.depth))
    }

    fn send_ahead(&mut self, call: &Call, manner: Manner) -> Result<()> {
        let mut link = self.take_link()?;
        link.send(call.test(), manner.in_fork);
        self.link = Some(link);
        Ok(())
    }

    fn reset(&mut self) {
        // A process that has run nothing yet is as good as a new one.
        self.link.take_if(|link| link.is_used());
    }

    fn is_bloated(&mut self) -> bool {
        self.link.as_mut().is_some_and(Link::is_bloated)
    }

    fn take_start_seconds(&mut self) -> Option<f64> {
        self.start_seconds.take()
    }
}
