//! Bytes to and from one worker process, under a deadline whatever the worker does.

use super::process::set_nonblocking;
use super::{Launch, Process, Scratch, Streams};
use crate::base::ended::Ended;
use crate::base::error::{Error, Result};
use rustix::event::PollFlags;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

const MAX_LINE_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 64 << 10;
/// Room for a full queue, so that the worker goes on while we compute. Only a speed-up.
#[cfg(target_os = "linux")]
const PIPE_BYTES: usize = 512 << 10;
/// A process that has closed its channel is normally about to exit, but may be dumping a trace.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

/// Why a worker can no longer be used.
pub enum Lost {
    Ended(Ended),
    /// It broke the protocol, in the way described.
    Garbled(String),
}

/// The outer error is ours, and the inner one the worker's.
pub type Received<T> = Result<std::result::Result<T, Lost>>;

pub struct Channel {
    pub process: Process,
    requests: PipeWriter,
    replies: PipeReader,
    /// Bytes that the worker has not taken yet, from `sent` on.
    pub outgoing: Vec<u8>,
    sent: usize,
    incoming: Vec<u8>,
    buffer: Vec<u8>,
}

/// One party's ends of the two pipes.
pub struct Ends {
    pub reader: PipeReader,
    pub writer: PipeWriter,
}

impl Channel {
    /// Our ends, and the worker's.
    pub fn pipes() -> io::Result<(Ends, Ends)> {
        let (request_reader, request_writer) = io::pipe()?;
        let (reply_reader, reply_writer) = io::pipe()?;
        set_nonblocking(&request_writer)?;
        set_nonblocking(&reply_reader)?;
        #[cfg(target_os = "linux")]
        for pipe in [&request_reader, &reply_reader] {
            _ = rustix::pipe::fcntl_setpipe_size(pipe, PIPE_BYTES);
        }
        let ours = Ends {
            reader: reply_reader,
            writer: request_writer,
        };
        let theirs = Ends {
            reader: request_reader,
            writer: reply_writer,
        };
        Ok((ours, theirs))
    }

    pub fn new(process: Process, ours: Ends) -> Self {
        Self {
            process,
            requests: ours.writer,
            replies: ours.reader,
            outgoing: Vec::new(),
            sent: 0,
            incoming: Vec::new(),
            buffer: vec![0; READ_BYTES],
        }
    }

    pub fn open(launch: &Launch, log_limit: usize, scratch: &Scratch) -> Result<Self> {
        let (ours, theirs) = Self::pipes()
            .map_err(|cause| Error::Environment(format!("cannot make a pipe: {cause}")))?;
        let streams = Streams::Worker {
            requests: theirs.reader,
            replies: theirs.writer,
            log_limit,
        };
        Ok(Self::new(launch.start(streams, Some(scratch))?, ours))
    }

    /// Writes what the pipe will take now.
    pub fn flush(&mut self) {
        while self.sent < self.outgoing.len() {
            match self.requests.write(&self.outgoing[self.sent..]) {
                Ok(count) => self.sent += count,
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                    ) =>
                {
                    return;
                }
                // It has stopped listening, which the missing reply will show.
                Err(_) => break,
            }
        }
        self.outgoing.clear();
        self.sent = 0;
    }

    /// Waits until `incoming` has grown.
    fn receive(&mut self, deadline: Instant) -> Received<()> {
        loop {
            self.flush();
            let readable = (self.replies.as_fd(), PollFlags::IN);
            let writable = (self.requests.as_fd(), PollFlags::OUT);
            let is_ready = if self.outgoing.is_empty() {
                self.process.pause(&[readable])?
            } else {
                self.process.pause(&[readable, writable])?
            };
            // Asked before reading, so that a last reply is not missed.
            let ended = if is_ready {
                None
            } else {
                self.process.ended(Duration::ZERO)
            };
            match (self.replies.read(&mut self.buffer), ended) {
                (Ok(0), _) => {
                    return Ok(Err(match self.process.wait(Some(EXIT_PATIENCE))? {
                        Ended::TimedOut => Lost::Garbled("closed its reply channel".into()),
                        ended => Lost::Ended(ended),
                    }));
                }
                (Ok(count), _) => {
                    self.incoming.extend_from_slice(&self.buffer[..count]);
                    return Ok(Ok(()));
                }
                (Err(_), Some(ended)) => return Ok(Err(Lost::Ended(ended))),
                (Err(_), None) if Instant::now() >= deadline => {
                    return Ok(Err(Lost::Ended(Ended::TimedOut)));
                }
                (Err(_), None) => {}
            }
        }
    }

    pub fn read_message<T: serde::de::DeserializeOwned>(
        &mut self,
        deadline: Instant,
    ) -> Received<T> {
        loop {
            let garbled = |problem: &str, line: &[u8]| {
                Lost::Garbled(format!(
                    "sent {problem}: {}",
                    crate::base::text::excerpt(&String::from_utf8_lossy(line), 120)
                ))
            };
            if self.incoming.first().is_some_and(|&byte| byte != b'{') {
                return Ok(Err(garbled("something other than JSON", &self.incoming)));
            }
            if let Some(end) = memchr::memchr(b'\n', &self.incoming) {
                let line = &self.incoming[..end];
                let message = serde_json::from_slice(line).map_err(|cause| {
                    garbled(&format!("a message that cannot be read ({cause})"), line)
                });
                self.incoming.drain(..=end);
                return Ok(message);
            }
            if self.incoming.len() > MAX_LINE_BYTES {
                return Ok(Err(garbled("a line of over 1 MiB", &self.incoming)));
            }
            if let Err(lost) = self.receive(deadline)? {
                return Ok(Err(lost));
            }
        }
    }

    pub fn read_exact(&mut self, mut target: &mut [u8], deadline: Instant) -> Received<()> {
        loop {
            let count = target.len().min(self.incoming.len());
            target[..count].copy_from_slice(&self.incoming[..count]);
            self.incoming.drain(..count);
            target = &mut target[count..];
            if target.is_empty() {
                return Ok(Ok(()));
            }
            if let Err(lost) = self.receive(deadline)? {
                return Ok(Err(lost));
            }
        }
    }
}
