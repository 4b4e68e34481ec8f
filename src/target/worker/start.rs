//! Starts a worker and reads its greeting, or explains why it cannot be used.

use crate::base::ended::Ended;
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::case::Supports;
use crate::target::channel::{Channel, Lost};
use crate::target::log::{LOG_LIMIT_FOR_RULES, Log};
use crate::target::protocol::{self, Hello};
use crate::target::{Identity, Launch, Program, Scratch, TargetSpec, library};
use std::time::{Duration, Instant};

/// A short `--timeout` is meant for cases, and must not cut off an import.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);
/// Loading a large library from a cold network disk.
const LIBRARY_PATIENCE: Duration = Duration::from_secs(120);

pub struct Started {
    pub channel: Channel,
    pub identity: Identity,
    pub shares_memory: bool,
    pub pipelines: bool,
    pub forks: bool,
}

pub fn start(spec: &TargetSpec, launch: &Launch, scratch: &Scratch) -> Result<Started> {
    let log_limit = if spec.rules.is_empty() {
        Log::USUAL_LIMIT
    } else {
        LOG_LIMIT_FOR_RULES
    };
    let mut channel = Channel::open(launch, log_limit, scratch)?;
    let patience = spec.timeout().max(
        if matches!(
            spec.program,
            Program::Library { .. } | Program::Kernel { .. }
        ) {
            LIBRARY_PATIENCE
        } else {
            LEAST_PATIENCE
        },
    );
    let greeting = channel.read_message::<Hello>(Instant::now() + patience)?;
    channel.process.sweep_output();
    let output = text::last_lines(&channel.process.take_log().0, 8);
    let with_output = |cause: String| {
        if output.is_empty() {
            cause
        } else {
            format!("{cause}. Its last output was:\n{output}")
        }
    };
    let cause = match greeting {
        Ok(Hello {
            error: Some(error), ..
        }) => text::excerpt(&error, 2000),
        Ok(hello) if hello.protocol != protocol::VERSION => {
            format!(
                "it speaks protocol {}, and this convfuzz speaks protocol {}",
                hello.protocol,
                protocol::VERSION
            )
        }
        Ok(hello) => match serde_json::from_value::<Supports>(hello.supports)
            .map_err(|cause| cause.to_string())
            .and_then(|supports| supports.validate().map(|()| supports))
        {
            Ok(mut supports) => {
                for &promise in &spec.ignored_promises {
                    supports.ignore(promise);
                }
                let identity = Identity {
                    name: text::excerpt(&hello.name, 100),
                    version: text::excerpt(&hello.version, 200),
                    description: text::excerpt(&hello.description, 2000),
                    supports,
                };
                return Ok(Started {
                    channel,
                    identity,
                    shares_memory: hello.shared_memory,
                    pipelines: hello.pipeline,
                    forks: hello.forks,
                });
            }
            Err(cause) => format!(
                "its SUPPORTS is wrong: {}. An example: {{\"ranks\": [2], \"passes\": [\"fwd\"], \"dtypes\": [\"f32\"], \"features\": [\"stride\"]}}",
                text::excerpt(&cause.replace("unknown tag", "unknown feature or tag"), 500)
            ),
        },
        Err(Lost::Ended(Ended::TimedOut)) => with_output(format!(
            "it sent no greeting on descriptor 4 within {patience:?}; if it is only slow, raise --timeout"
        )),
        Err(Lost::Ended(ended)) => with_output(format!(
            "it {} before its greeting on descriptor 4",
            ended.describe()
        )),
        Err(Lost::Garbled(problem)) => with_output(format!("it {problem}")),
    };
    let (name, advice) = match &spec.program {
        Program::Library { name, .. } => {
            let install = library(name)
                .filter(|_| cause.contains("No module named"))
                .map(|library| format!("\nTo install it: {}", library.install));
            (name.clone(), install.unwrap_or_default())
        }
        Program::Adapter { path, .. } => (path.display().to_string(), String::new()),
        Program::Kernel { reference, .. } => (reference.clone(), String::new()),
        Program::Worker { command } => (format!("the worker `{command}`"), String::new()),
        Program::Builtin | Program::Binary { .. } => ("builtin".into(), String::new()),
    };
    Err(Error::Environment(format!(
        "cannot start {name}: {cause}{advice}"
    )))
}
