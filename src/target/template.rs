//! A worker that has loaded its library and does nothing but fork, so that a restart costs milliseconds.

use super::channel::Channel;
use super::guard::path_for_others;
use super::process::{Child, Process, set_nonblocking};
use super::{Scratch, protocol};
use crate::base::error::{Error, Result};
use serde::{Deserialize, Serialize};
use std::io;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(10);

/// The paths of our pipes.
#[derive(Serialize)]
struct ForkRequest {
    requests: String,
    replies: String,
    log: String,
    /// Gets the fork's exit status, or minus its signal, as a line.
    status: String,
}

#[derive(Deserialize)]
struct ForkReply {
    pid: u32,
}

pub struct Template(pub Channel);

impl Template {
    /// A new worker that has yet to greet. `None` if the template is lost, or cannot reach our pipes.
    pub fn fork(&mut self, log_limit: usize, scratch: &Scratch) -> Result<Option<Channel>> {
        let cannot_pipe = |cause| Error::Environment(format!("cannot make a pipe: {cause}"));
        let (ours, theirs) = Channel::pipes().map_err(cannot_pipe)?;
        let (log, log_writer) = io::pipe().map_err(cannot_pipe)?;
        let (status, status_writer) = io::pipe().map_err(cannot_pipe)?;
        set_nonblocking(&log).map_err(cannot_pipe)?;
        let request = ForkRequest {
            requests: path_for_others(&theirs.reader),
            replies: path_for_others(&theirs.writer),
            log: path_for_others(&log_writer),
            status: path_for_others(&status_writer),
        };
        protocol::write_line(&request, &mut self.0.outgoing);
        let Ok(ForkReply { pid }) = self.0.read_message(Instant::now() + PATIENCE)? else {
            return Ok(None);
        };
        let child = Child::Forked {
            status,
            ended: None,
        };
        let process = Process::new(child, pid, Some(log), log_limit, Some(scratch));
        Ok(Some(Channel::new(process, ours)))
    }
}
