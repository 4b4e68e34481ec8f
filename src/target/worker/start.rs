//! Starts a worker and reads its greeting, or explains why it cannot be used.

use crate::base::ended::Ended;
use crate::base::error::{Error, Result};
use crate::base::{secrets, text};
use crate::case::Supports;
use crate::target::channel::{Channel, Lost};
use crate::target::guard::Switch;
use crate::target::protocol::{self, Hello};
use crate::target::template::Template;
use crate::target::{Identity, Launch, Program, Scratch, TargetSpec, library, sources};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A short `--timeout` is meant for cases, and must not cut off an import.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);
/// Loading a large library from a cold network disk.
const LIBRARY_PATIENCE: Duration = Duration::from_secs(120);
/// One that has loaded the library, and one that has what the options need too.
const MAX_TEMPLATES: usize = 2;
const SUPPORTS_EXAMPLE: &str =
    r#"{"ranks": [2], "passes": ["fwd"], "dtypes": ["f32"], "features": ["stride"]}"#;

/// A worker that has greeted.
pub struct Started {
    pub channel: Channel,
    pub hello: Hello,
    pub identity: Identity,
}

/// Starts the processes of one worker, one after another.
pub struct Starter {
    pub spec: TargetSpec,
    launch: Launch,
    scratch: Scratch,
    /// Absent if there are no guard pages.
    pub switch: Option<Switch>,
    /// The first makes the workers. It may be a fork of a second, which it must not outlive.
    templates: VecDeque<Arc<Template>>,
    template_point: Option<&'static str>,
    has_started: bool,
}

impl Starter {
    pub fn new(spec: &TargetSpec, launch: Launch, scratch: &Scratch) -> Self {
        Self {
            spec: spec.clone(),
            launch,
            scratch: scratch.clone(),
            switch: Switch::new(spec.guard_pages()),
            templates: scratch.templates().find(spec).into_iter().collect(),
            template_point: spec.template_point(),
            has_started: false,
        }
    }

    pub fn start(&mut self) -> Result<Started> {
        if let Some(switch) = &mut self.switch {
            switch.turn_off();
        }
        let mut channel = self.new_process()?;
        let patience = self.patience();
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
            Ok(hello) if hello.template && self.wants_template() => {
                let template = Template::new(channel);
                if hello.shared {
                    self.scratch.templates().offer(&self.spec, &template);
                }
                self.templates.push_front(template);
                return self.start();
            }
            Ok(hello) => match identity_of(&hello, &self.spec) {
                Ok(identity) => {
                    if !self.has_started {
                        let loaded = sources::loaded_by(&self.spec.program, channel.process.id());
                        self.scratch.note_loaded(loaded);
                        self.scratch.note_loaded(hello.files.clone());
                    }
                    self.has_started = true;
                    return Ok(Started {
                        channel,
                        hello,
                        identity,
                    });
                }
                Err(cause) => cause,
            },
            Err(Lost::Ended(Ended::TimedOut)) => with_output(format!(
                "it sent no greeting on descriptor 4 within {patience:?}; if it is only slow, raise --timeout"
            )),
            // A sanitizer refuses to start behind another preloaded library, and so does musl.
            Err(Lost::Ended(_)) if !self.has_started && self.switch.is_some() => {
                self.switch = None;
                self.templates.clear();
                return self.start();
            }
            Err(Lost::Ended(ended)) => with_output(format!(
                "it {} before its greeting on descriptor 4",
                ended.describe()
            )),
            Err(Lost::Garbled(problem)) => with_output(format!("it {problem}")),
        };
        Err(cannot_start(&self.spec.program, &cause))
    }

    fn wants_template(&self) -> bool {
        self.templates.len() < MAX_TEMPLATES && self.template_point.is_some()
    }

    fn new_process(&mut self) -> Result<Channel> {
        let log_limit = self.spec.log_limit();
        let mut launch = self.launch.clone();
        if let Some(switch) = &self.switch {
            launch.set(switch.variables());
        }
        if let Some(template) = self.templates.front() {
            if let Some(channel) = template.fork(&launch, log_limit, &self.scratch)? {
                return Ok(channel);
            }
            // Restarts are then only slower.
            self.templates.clear();
            self.template_point = None;
        }
        if let Some(point) = self.template_point {
            launch.set([("CONVFUZZ_TEMPLATE", point.into())]);
        }
        Channel::open(&launch, log_limit, &self.scratch)
    }

    fn patience(&self) -> Duration {
        self.spec.timeout().max(match self.spec.program {
            Program::Library { .. } | Program::Kernel { .. } => LIBRARY_PATIENCE,
            _ => LEAST_PATIENCE,
        })
    }
}

fn identity_of(hello: &Hello, spec: &TargetSpec) -> std::result::Result<Identity, String> {
    if let Some(error) = &hello.error {
        return Err(text::excerpt(error, 2000));
    }
    if hello.protocol != protocol::VERSION {
        return Err(format!(
            "it speaks protocol {}, and this convfuzz speaks protocol {}",
            hello.protocol,
            protocol::VERSION
        ));
    }
    let mut supports = serde_json::from_value::<Supports>(hello.supports.clone())
        .map_err(|cause| cause.to_string())
        .and_then(|supports| supports.validate().map(|()| supports))
        .map_err(|cause| {
            let cause = cause.replace("unknown tag", "unknown feature or tag");
            format!(
                "its SUPPORTS is wrong: {}. An example: {SUPPORTS_EXAMPLE}",
                text::excerpt(&cause, 500)
            )
        })?;
    for &promise in &spec.ignored_promises {
        supports.ignore(promise);
    }
    let variants = hello.variants.iter().map(|it| it.clone().try_into());
    let name = text::excerpt(&hello.name, 100);
    Ok(Identity {
        description: text::excerpt(&hello.description, 2000),
        device: hello.device.as_ref().map(|name| text::excerpt(name, 100)),
        compiles: hello.compiles,
        variants: variants.collect::<std::result::Result<_, _>>()?,
        layers: hello.layers.clone(),
        ..Identity::new(&name, &text::excerpt(&hello.version, 200), supports)
    })
}

fn cannot_start(program: &Program, cause: &str) -> Error {
    let name = match program {
        Program::Library { name, .. } => name.clone(),
        Program::Adapter { path, .. } => path.display().to_string(),
        Program::Kernel { reference, .. } => reference.clone(),
        Program::Worker { command } => format!("the worker `{command}`"),
        Program::Builtin | Program::Binary { .. } => "builtin".into(),
    };
    let mut message = format!("cannot start {name}: {cause}");
    if let Program::Library { name, .. } = program
        && let Some(library) = library(name)
        && cause.contains("No module named")
    {
        message += &format!("\nTo install it: {}", library.install_command());
    }
    Error::Environment(secrets::mask(&message))
}
