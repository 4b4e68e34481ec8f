//! A child in a process group of its own, which does not outlive its handle.

use super::log::Log;
use super::stall::StallMeter;
use super::{Scratch, memory};
use crate::base::ended::Ended;
use crate::base::error::{Error, Result};
use crate::base::interrupt;
use crate::oracle::{Ending, Observation};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process_group, setrlimit};
use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::time::{Duration, Instant};

/// How soon we notice an interrupt, or an exit while a grandchild holds the pipes open.
const TICK: Duration = Duration::from_millis(25);
const TERM_GRACE: Duration = Duration::from_millis(300);
/// A process stuck in a driver can ignore even SIGKILL.
const KILL_GRACE: Duration = Duration::from_secs(5);
/// More than a pipe holds, so that one sweep takes all that was written before it began.
const MAX_SWEEP_BYTES: usize = 2 << 20;

/// Moves the protocol to descriptors 3 and 4, away from anything that a library prints.
const REMAP_DESCRIPTORS: &str = r#"exec "$@" 3<&0 4>&1 0</dev/null 1>&2"#;

#[derive(Clone, Default)]
pub struct Launch {
    /// The program, as a path, then its arguments.
    pub command: Vec<OsString>,
    /// `None` removes a variable.
    pub environment: Vec<(String, Option<OsString>)>,
    pub memory_limit: Option<u64>,
}

pub enum Streams {
    Inherited,
    /// Both streams go to a log with this limit.
    Logged(usize),
    Worker {
        requests: PipeReader,
        replies: PipeWriter,
        log_limit: usize,
    },
}

pub(super) enum Child {
    Spawned(Box<duct::Handle>),
    /// A template's child. The template writes how it ended to `status`.
    Forked {
        status: PipeReader,
        ended: Option<Ended>,
    },
}

impl Child {
    fn ended(&mut self, patience: Duration) -> Option<Ended> {
        match self {
            Self::Spawned(handle) => {
                let output = if patience.is_zero() {
                    handle.try_wait()
                } else {
                    handle.wait_timeout(patience)
                };
                let status = output.ok()??.status;
                Some(match status.code() {
                    Some(code) => Ended::Exited(code),
                    None => Ended::Signalled(status.signal().unwrap_or(0)),
                })
            }
            Self::Forked { status, ended } => {
                if ended.is_none() {
                    *ended = read_status(status, patience);
                }
                *ended
            }
        }
    }
}

fn read_status(pipe: &mut PipeReader, patience: Duration) -> Option<Ended> {
    let patience = Timespec::try_from(patience).ok()?;
    if poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&patience)).ok()? == 0 {
        return None;
    }
    let mut line = [0; 16];
    let length = pipe.read(&mut line).ok()?;
    let status = String::from_utf8_lossy(&line[..length]).trim().parse();
    // Without a line, the template itself was killed.
    Some(status.map_or(Ended::Signalled(Signal::KILL.as_raw()), Ended::from_status))
}

pub struct Process {
    child: Child,
    group: u32,
    /// Absent once it has ended, or if the streams are inherited.
    output: Option<PipeReader>,
    log: Log,
    pub stalls: StallMeter,
    /// It is killed if it holds more than this many bytes.
    pub memory_ceiling: Option<u64>,
    has_outgrown: bool,
    /// When its memory was last held against the ceiling.
    weighed: Instant,
    scratch: Option<Scratch>,
}

pub(super) fn set_nonblocking(pipe: impl AsFd) -> io::Result<()> {
    Ok(rustix::io::ioctl_fionbio(pipe, true)?)
}

impl Launch {
    pub(super) fn set(&mut self, variables: impl IntoIterator<Item = (&'static str, String)>) {
        for (name, value) in variables {
            let mut value = OsString::from(value);
            // It is a list, which keeps the libraries that it had.
            if name == "LD_PRELOAD" {
                let given = self.environment.iter().rfind(|(it, _)| it == name);
                let earlier = given.map_or_else(|| std::env::var_os(name), |(_, it)| it.clone());
                value.extend(earlier.iter().flat_map(|it| [":".as_ref(), it.as_os_str()]));
            }
            self.environment.retain(|(earlier, _)| earlier != name);
            self.environment.push((name.into(), Some(value)));
        }
    }

    pub fn start(&self, streams: Streams, scratch: Option<&Scratch>) -> Result<Process> {
        self.try_start(streams, scratch).map_err(|cause| {
            Error::Environment(format!(
                "cannot start {}: {cause}",
                self.command[0].display()
            ))
        })
    }

    fn try_start(&self, streams: Streams, scratch: Option<&Scratch>) -> io::Result<Process> {
        let direct = duct::cmd(&self.command[0], &self.command[1..]).stdin_null();
        let (mut expression, output, log_limit) = match streams {
            Streams::Inherited => (direct, None, 0),
            Streams::Logged(limit) => {
                let (reader, writer) = io::pipe()?;
                (
                    direct.stderr_to_stdout().stdout_file(writer),
                    Some(reader),
                    limit,
                )
            }
            Streams::Worker {
                requests,
                replies,
                log_limit,
            } => {
                let (reader, writer) = io::pipe()?;
                let arguments = ["-c", REMAP_DESCRIPTORS, "convfuzz-worker"]
                    .map(OsString::from)
                    .into_iter()
                    .chain(self.command.iter().cloned());
                (
                    duct::cmd("/bin/sh", arguments)
                        .stdin_file(requests)
                        .stdout_file(replies)
                        .stderr_file(writer),
                    Some(reader),
                    log_limit,
                )
            }
        };
        if let Some(output) = &output {
            set_nonblocking(output)?;
        }
        for (name, value) in &self.environment {
            expression = match value {
                Some(value) => expression.env(name, value),
                None => expression.env_remove(name),
            };
        }
        let memory_limit = self.memory_limit;
        let expression = expression.unchecked().before_spawn(move |command| {
            command.process_group(0);
            if memory_limit.is_some() {
                // Not the address space, of which JIT compilers and GPU drivers reserve terabytes.
                let limit = move || {
                    Ok(setrlimit(
                        Resource::Data,
                        Rlimit {
                            current: memory_limit,
                            maximum: memory_limit,
                        },
                    )?)
                };
                // SAFETY: the closure makes one system call, and neither allocates nor locks.
                unsafe { command.pre_exec(limit) };
            }
            Ok(())
        });
        let handle = expression.start()?;
        let group = handle.pids()[0];
        let child = Child::Spawned(handle.into());
        Ok(Process::new(child, group, output, log_limit, scratch))
    }
}

impl Process {
    /// The child leads the process group `group`.
    pub(super) fn new(
        child: Child,
        group: u32,
        output: Option<PipeReader>,
        log_limit: usize,
        scratch: Option<&Scratch>,
    ) -> Self {
        if let Some(scratch) = scratch {
            scratch.watch(group);
        }
        Self {
            child,
            group,
            output,
            log: Log::new(log_limit),
            stalls: StallMeter::new(group),
            memory_ceiling: None,
            has_outgrown: false,
            weighed: Instant::now(),
            scratch: scratch.cloned(),
        }
    }

    pub fn id(&self) -> u32 {
        self.group
    }

    /// How it ended, waiting up to `patience` for that.
    pub fn ended(&mut self, patience: Duration) -> Option<Ended> {
        self.child.ended(patience)
    }

    /// Notes any stall, and kills the process if it is over its memory ceiling.
    fn look(&mut self) {
        self.stalls.look();
        if let Some(ceiling) = self.memory_ceiling
            && self.weighed.elapsed() >= TICK
        {
            self.weighed = Instant::now();
            if memory::resident(self.group).is_some_and(|bytes| bytes > ceiling) {
                self.has_outgrown = true;
                self.signal(Signal::KILL);
            }
        }
    }

    /// Waits a tick at most for output or for one of `others`. Returns whether one of those is ready.
    pub(super) fn pause(&mut self, others: &[(BorrowedFd, PollFlags)]) -> Result<bool> {
        interrupt::check()?;
        let mut descriptors = Vec::new();
        for &(descriptor, flags) in others {
            descriptors.push(PollFd::from_borrowed_fd(descriptor, flags));
        }
        if let Some(output) = &self.output {
            descriptors.push(PollFd::new(output, PollFlags::IN));
        }
        // A signal only cuts the wait short.
        _ = poll(
            &mut descriptors,
            Some(&Timespec {
                tv_sec: 0,
                tv_nsec: TICK.as_nanos() as _,
            }),
        );
        let has_events = |descriptors: &[PollFd]| {
            descriptors
                .iter()
                .any(|descriptor| !descriptor.revents().is_empty())
        };
        let is_ready = has_events(&descriptors[..others.len()]);
        let has_output = has_events(&descriptors[others.len()..]);
        self.look();
        if has_output {
            self.sweep_output();
        }
        Ok(is_ready)
    }

    pub fn sweep_output(&mut self) {
        let mut buffer = [0; 16 << 10];
        let mut swept = 0;
        while swept < MAX_SWEEP_BYTES
            && let Some(output) = &mut self.output
        {
            match output.read(&mut buffer) {
                Ok(0) => self.output = None,
                Ok(count) => {
                    self.log.push(&buffer[..count]);
                    swept += count;
                }
                Err(_) => break,
            }
        }
    }

    /// What has been swept since the last call, and whether its middle was left out.
    pub fn take_log(&mut self) -> (String, bool) {
        let is_cut = self.log.is_cut();
        (self.log.take(), is_cut)
    }

    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<Ended> {
        let started = Instant::now();
        loop {
            interrupt::check()?;
            if self.output.is_some() {
                self.pause(&[])?;
            } else {
                self.look();
            }
            // While there is output to wait for, `pause` does the waiting.
            let patience = if self.output.is_some() {
                Duration::ZERO
            } else {
                TICK
            };
            if let Some(ended) = self.ended(patience) {
                self.sweep_output();
                return Ok(ended);
            }
            if timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
                return Ok(Ended::TimedOut);
            }
        }
    }

    /// For a process that died, or that did not answer within `timeout`.
    pub(super) fn observe_loss(
        &mut self,
        process: &'static str,
        how: Ended,
        timeout: Duration,
    ) -> Observation {
        if self.has_outgrown
            && let Some(ceiling) = self.memory_ceiling
        {
            return Observation::new(Ending::Outgrew(ceiling));
        }
        let ending = match how {
            Ended::TimedOut => Ending::TimedOut {
                process,
                limit: timeout,
            },
            Ended::Exited(_) | Ended::Signalled(_) => Ending::Died { process, how },
        };
        Observation {
            machine_trouble: self.stalls.trouble(how, timeout),
            ..Observation::new(ending)
        }
    }

    fn signal(&self, signal: Signal) {
        if let Some(group) = Pid::from_raw(self.group as i32) {
            // It fails only if the group is already empty.
            _ = kill_process_group(group, signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.ended(Duration::ZERO).is_none() {
            self.signal(Signal::TERM);
            self.ended(TERM_GRACE);
        }
        self.signal(Signal::KILL);
        self.ended(KILL_GRACE);
        if let Some(scratch) = &self.scratch {
            scratch.forget(self.group);
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_outgrows_its_ceiling_is_stopped() {
        let launch = Launch {
            command: ["tail", "/dev/zero"].map(OsString::from).into(),
            // In case the ceiling does not work.
            memory_limit: Some(2 << 30),
            ..Launch::default()
        };
        let mut process = launch.start(Streams::Logged(100), None).unwrap();
        process.memory_ceiling = Some(16 << 20);
        let ended = process.wait(None).unwrap();
        let seen = process.observe_loss("it", ended, Duration::MAX);
        assert_eq!(seen.ending, Ending::Outgrew(16 << 20));
    }
}
