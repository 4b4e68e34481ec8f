//! A long-lived worker, which is restarted when it is lost.

mod link;
mod start;

use super::channel::Lost;
use super::guard::Switch;
use super::protocol::Status;
use super::{Identity, Manner, Scratch, Session, Target, TargetSpec, survey};
use crate::base::ended::Ended;
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::case::Case;
use crate::oracle::{Call, Ending, Observation, Reply, Side};
use link::{Answer, Link};
use start::Starter;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

/// Enough requests to cover the slowest reference in `wide` with the library's work.
const PIPELINE_DEPTH: usize = 16;
/// For a worker that has started before.
const RESTART_ATTEMPTS: usize = 3;
const PROCESS: &str = "the worker";
/// Each request in a batch may hold a shared file open.
const MAX_TOGETHER: usize = 32;
const MAX_KERNELS: usize = 8;

pub struct Worker {
    starter: Starter,
    identity: Identity,
    directory: PathBuf,
    depth: usize,
    most_together: usize,
    link: Option<Link>,
    start_seconds: Option<f64>,
    guarded_side: Option<Side>,
}

impl Worker {
    pub fn open(spec: &TargetSpec, scratch: &Scratch, artifacts: &Path) -> Result<Self> {
        let began = Instant::now();
        let directory = scratch.directory()?;
        let launch = spec.worker_launch(&directory, artifacts)?;
        let mut starter = Starter::new(spec, launch, scratch);
        let started = starter.start()?;
        let hello = &started.hello;
        let tells_absence = hello.tells_absence;
        // Rules need to know which case a line of the log belongs to.
        let may_send_ahead = spec.rules.is_empty() && hello.pipeline;
        let depth = if may_send_ahead { PIPELINE_DEPTH } else { 1 };
        let most_together = if may_send_ahead {
            hello.together.clamp(1, MAX_TOGETHER)
        } else {
            1
        };
        let mut worker = Self {
            starter,
            identity: started.identity.clone(),
            depth,
            most_together,
            link: Some(Link::new(started, directory.clone())),
            directory,
            start_seconds: None,
            guarded_side: None,
        };
        if tells_absence {
            worker.leave_out_what_is_absent()?;
        }
        worker.start_seconds = Some(began.elapsed().as_secs_f64());
        Ok(worker)
    }

    fn leave_out_what_is_absent(&mut self) -> Result<()> {
        let supports = Arc::new(self.identity.supports.clone());
        let manner = Manner {
            timeout: self.starter.spec.timeout(),
            deadline: None,
            guard: None,
        };
        let mut ask = |case: &Case| {
            let call = Call::new(vec![case.clone()], Arc::clone(&supports));
            let seen = self.observe(&call, manner)?;
            Ok(match seen.ending {
                Ending::Raised(message) if seen.tells_of_absence => {
                    Some(text::excerpt(&message, 300))
                }
                _ => None,
            })
        };
        let absent = survey::survey(&supports, &mut ask)?;
        let conditions = absent.iter().map(|absence| absence.condition.clone());
        self.identity.supports.excludes.extend(conditions);
        self.identity.absent = absent;
        // A finding's history must hold only the campaign's cases.
        self.reset();
        Ok(())
    }

    /// The link to the running process, or to a new one, with guard pages as the manner asks.
    fn take_link(&mut self, manner: Manner) -> Result<Link> {
        let link = match self.link.take() {
            Some(link) => link,
            None => self.restart()?,
        };
        let allows_reads = self.identity.supports.reads_past_end;
        self.guarded_side = match (&mut self.starter.switch, manner.guard) {
            (Some(switch), Some(guard)) => Some(switch.set(guard, allows_reads)),
            _ => None,
        };
        Ok(link)
    }

    fn restart(&mut self) -> Result<Link> {
        let began = Instant::now();
        let mut attempt = 1;
        let started = loop {
            match self.starter.start() {
                Err(Error::Environment(_)) if attempt < RESTART_ATTEMPTS => attempt += 1,
                started => break started?,
            }
        };
        self.start_seconds = Some(began.elapsed().as_secs_f64());
        Ok(Link::new(started, self.directory.clone()))
    }
}

fn observation_of(answer: Answer) -> Observation {
    let response = answer.response;
    let ending = match response.status {
        Status::Ok if let Some(compared) = response.compared => {
            Ending::Compared(compared.into(), answer.result)
        }
        Status::Ok => Ending::Returned(Reply {
            result: answer.result,
            outputs: response.outputs,
            damaged: response.damaged,
            extras: answer.extras,
            unfitting_bytes: (!answer.is_in_step).then_some(response.bytes),
        }),
        Status::Unsupported => Ending::Declined(response.message),
        Status::Error => Ending::Raised(response.message),
        Status::Broken => Ending::AdapterFailed(response.message),
        Status::Crashed => Ending::Died {
            process: PROCESS,
            how: Ended::from_status(response.exit.unwrap_or(0).into()).unwrapped(),
        },
    };
    let short = |name: &String| text::printable(&text::excerpt(name, 80));
    let kernels = response.kernels.iter().take(MAX_KERNELS);
    let seconds = response.seconds;
    Observation {
        seconds: seconds.filter(|seconds| (0.0..1e9).contains(seconds)),
        kernels: kernels.map(short).collect(),
        computed_in: response.computed_in.as_ref().map(short),
        tells_of_absence: response.absent,
        ..Observation::new(ending)
    }
}

impl Target for Worker {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn observe(&mut self, call: &Call, manner: Manner) -> Result<Observation> {
        let mut link = self.take_link(manner)?;
        if link.unanswered() == 0 {
            link.send(call.test(), None);
        }
        link.channel.process.stalls.begin_call();
        link.channel.process.memory_ceiling = self.starter.spec.memory_ceiling(&call.cases);
        let answer = link.receive(call.test(), Instant::now() + manner.timeout)?;
        let is_usable = answer.as_ref().is_ok_and(|answer| answer.is_in_step);

        let process = &mut link.channel.process;
        let mut observation = match answer {
            Ok(answer) => observation_of(answer),
            Err(Lost::Ended(ended)) => {
                process.observe_loss(PROCESS, ended.unwrapped(), manner.timeout)
            }
            Err(Lost::Garbled(problem)) => Observation::new(Ending::Garbled(problem)),
        };
        process.sweep_output();
        (observation.log, observation.is_log_cut) = process.take_log();
        if self.starter.switch.as_ref().is_some_and(Switch::is_at_work) {
            observation.guarded_side = self.guarded_side;
        }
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
        let mut link = self.take_link(manner)?;
        link.send(call.test(), None);
        self.link = Some(link);
        Ok(())
    }

    fn most_together(&self) -> usize {
        self.most_together
    }

    fn send_together(&mut self, calls: &[&Call], manner: Manner) -> Result<()> {
        let mut link = self.take_link(manner)?;
        for (index, call) in calls.iter().enumerate() {
            link.send(call.test(), (index == 0).then_some(calls.len()));
        }
        self.link = Some(link);
        Ok(())
    }

    fn reset(&mut self) {
        // A process that has run nothing yet is as good as a new one.
        if self.link.as_ref().is_some_and(Link::is_used) {
            self.link = None;
        }
    }

    fn is_bloated(&mut self) -> bool {
        self.link.as_mut().is_some_and(Link::is_bloated)
            || self.starter.switch.as_ref().is_some_and(Switch::is_full)
    }

    fn take_start_seconds(&mut self) -> Option<f64> {
        self.start_seconds.take()
    }
}
