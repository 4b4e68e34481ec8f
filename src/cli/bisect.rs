//! `convfuzz bisect`

use super::subject::{self, Answer, Unopened};
use super::{console, status};
use crate::base::error::{Error, Result, reject};
use crate::base::{interrupt, text};
use crate::target::releases::Releases;
use crate::target::{self, Library, Program, Scratch, TargetSpec, library};
use crate::triage::bisect::{self, Stretch};
use pep440_rs::Version;
use std::io::IsTerminal;
use std::path::Path;

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// The oldest release to try [default: the oldest with a wheel for the interpreter]
    #[arg(long, value_name = "VERSION")]
    from: Option<Version>,
    /// The newest release to try; 1.15 takes in 1.15.1 [default: the newest]
    #[arg(long, value_name = "VERSION")]
    to: Option<Version>,
    /// Try these interpreters, oldest first, and install nothing
    #[arg(long, value_name = "EXE", num_args = 2.., conflicts_with_all = ["from", "to"])]
    pythons: Vec<String>,
    /// Install without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    subject: subject::Args,
}

pub fn run(args: &Args) -> Result<u8> {
    let subject = args.subject.read()?;
    if subject.spec.clone().python_mut().is_none() {
        reject!(
            "bisect needs a Python target; for a worker, use `git bisect run convfuzz replay --bisect`"
        );
    }
    if args.pythons.is_empty() {
        return over_releases(args, &subject);
    }
    search(&args.pythons, None, &mut |python| {
        subject.ask(&with_python(&subject.spec, python.as_ref()))
    })
}

fn with_python(spec: &TargetSpec, interpreter: &Path) -> TargetSpec {
    let mut spec = spec.clone();
    if let Some(python) = spec.python_mut() {
        *python = interpreter.to_string_lossy().into_owned();
    }
    spec
}

fn over_releases(args: &Args, subject: &Unopened) -> Result<u8> {
    let (library, python) = match &subject.spec.program {
        Program::Library { name, python } if let Some(library) = library(name) => (library, python),
        _ => reject!("only a library has releases to install; name interpreters with --pythons"),
    };
    let releases = Releases::new(library, python)?;
    let versions = within_range(args, &releases.list()?, python)?;
    let names: Vec<String> = versions.iter().map(Version::to_string).collect();
    ask_to_install(args, library, &releases, &names)?;

    let likely = subject.stored.as_ref().and_then(|stored| {
        // OpenVINO adds its build after a dash.
        let release = stored.setting.identity.version.split('-').next()?;
        let found_in = release.parse().ok()?;
        versions.iter().position(|it| belongs_to(it, &found_in))
    });
    let starts = |python: &Path| {
        let spec = with_python(&subject.spec, python);
        Scratch::new().is_ok_and(|scratch| target::open(&spec, &scratch).is_ok())
    };
    search(&names, likely, &mut |version| {
        if !releases.is_installed(version) {
            console::note(&format!("installing {}=={version}", library.package));
        }
        match releases.install(version, starts) {
            Ok(python) => subject.ask(&with_python(&subject.spec, &python)),
            Err(Error::Environment(cause)) => Ok(Answer::CannotTell(cause)),
            Err(error) => Err(error),
        }
    })
}

/// As 1.15.1 does to 1.15.
fn belongs_to(version: &Version, series: &Version) -> bool {
    version.release().starts_with(series.release())
}

fn within_range(args: &Args, all: &[Version], python: &str) -> Result<Vec<Version>> {
    let is_inside = |version: &&Version| {
        let is_old_enough = |to| *version <= to || belongs_to(version, to);
        args.from.iter().all(|from| *version >= from) && args.to.iter().all(is_old_enough)
    };
    let inside: Vec<Version> = all.iter().filter(is_inside).cloned().collect();
    if inside.is_empty() {
        let all: Vec<String> = all.iter().map(Version::to_string).collect();
        reject!(
            "no release in that range has a wheel for {python}, which has {}; an older or newer --python may",
            all.join(", ")
        );
    }
    Ok(inside)
}

fn ask_to_install(
    args: &Args,
    library: &Library,
    releases: &Releases,
    versions: &[String],
) -> Result<()> {
    let missing = versions.iter().filter(|it| !releases.is_installed(it));
    let missing: Vec<&str> = missing.map(String::as_str).collect();
    if missing.is_empty() {
        return Ok(());
    }
    console::note(&format!(
        "It will install some of these releases of {} with pip, each with {} in an environment under {}:\n  {}",
        library.package,
        text::list(&library.needs),
        releases.directory.display(),
        missing.join(", ")
    ));
    if args.yes || !std::io::stdin().is_terminal() {
        return Ok(());
    }
    console::note("Go on? [y/N]");
    let mut answer = String::new();
    // An answer that cannot be read is no.
    _ = std::io::stdin().read_line(&mut answer);
    match answer.trim() {
        "y" | "Y" | "yes" => Ok(()),
        _ => Err(Error::Interrupted),
    }
}

fn search(
    names: &[String],
    likely: Option<usize>,
    ask: &mut dyn FnMut(&str) -> Result<Answer>,
) -> Result<u8> {
    interrupt::catch_signals()?;
    let mut has_passed = false;
    let stretch = bisect::search(names.len(), likely, &mut |index| {
        let answer = ask(&names[index])?;
        console::say(&text::printable(&format!("{} {answer}", names[index])));
        has_passed |= matches!(answer, Answer::Passes);
        Ok(match answer {
            Answer::Passes => Some(false),
            Answer::Fails(_) => Some(true),
            Answer::CannotTell(_) => None,
        })
    })?;
    match stretch {
        Some(stretch) => console::say(&text::printable(&conclusion(names, &stretch))),
        None if has_passed => console::say("none that could be tested has the bug"),
        None => return Err(Error::Environment("none of them could be tested".into())),
    }
    Ok(status::GOOD)
}

fn conclusion(names: &[String], stretch: &Stretch) -> String {
    let doubt = |after: usize, before: usize| match &names[after + 1..before] {
        [] => String::new(),
        untested => format!(", or {}, which could not be tested", untested.join(" or ")),
    };
    let (first_bad, last_bad) = (&names[stretch.first_bad], &names[stretch.last_bad]);
    let came = match stretch.last_good {
        Some(good) => format!("{first_bad}{}", doubt(good, stretch.first_bad)),
        None => format!("{first_bad} or earlier; nothing older passed"),
    };
    let went = match stretch.first_fixed {
        Some(fixed) => format!("{}{}", names[fixed], doubt(stretch.last_bad, fixed)),
        None => format!("none; {last_bad} still fails"),
    };
    format!("first bad: {came}\nfirst fixed: {went}")
}
