//! A worker that has loaded its library and does nothing but fork, so that a restart costs milliseconds.

use super::channel::Channel;
use super::guard::path_for_others;
use super::process::{Child, Process, set_nonblocking};
use super::{Launch, Scratch, TargetSpec, protocol};
use crate::base::error::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError, Weak};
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
    variables: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct ForkReply {
    pid: u32,
}

/// Those of a launch that differ between the forks of a shared template.
const OWN_VARIABLES: [&str; 3] = ["CONVFUZZ_OPTIONS", "CONVFUZZ_ARTIFACTS", "CONVFUZZ_GUARD"];

pub struct Template(Mutex<Channel>);

/// The templates that any job may fork, for a target that differs only in its options.
#[derive(Default)]
pub struct SharedTemplates(Mutex<Vec<(TargetSpec, Weak<Template>)>>);

fn without_options(spec: &TargetSpec) -> TargetSpec {
    TargetSpec {
        options: Vec::new(),
        ..spec.clone()
    }
}

impl SharedTemplates {
    pub fn offer(&self, spec: &TargetSpec, template: &Arc<Template>) {
        let mut templates = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        templates.push((without_options(spec), Arc::downgrade(template)));
    }

    pub fn find(&self, spec: &TargetSpec) -> Option<Arc<Template>> {
        let templates = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let wanted = without_options(spec);
        let mut fitting = templates.iter().rev().filter(|(it, _)| *it == wanted);
        fitting.find_map(|(_, template)| template.upgrade())
    }
}

impl Template {
    pub fn new(channel: Channel) -> Arc<Self> {
        Arc::new(Self(Mutex::new(channel)))
    }

    /// A new worker that has yet to greet. `None` if the template is lost, or cannot reach our pipes.
    pub fn fork(
        &self,
        launch: &Launch,
        log_limit: usize,
        scratch: &Scratch,
    ) -> Result<Option<Channel>> {
        let own = launch
            .environment
            .iter()
            .filter(|(name, _)| OWN_VARIABLES.contains(&name.as_str()));
        let variables =
            own.filter_map(|(name, it)| Some((name.clone(), it.as_ref()?.to_str()?.into())));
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
            variables: variables.collect(),
        };
        let mut channel = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        protocol::write_line(&request, &mut channel.outgoing);
        let Ok(ForkReply { pid }) = channel.read_message(Instant::now() + PATIENCE)? else {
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
