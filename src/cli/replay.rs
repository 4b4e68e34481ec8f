//! `convfuzz replay`

use super::subject::{self, Answer};
use super::{console, status};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::oracle::{Failure, Verdict};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// For git bisect run: exit 125 if the target cannot start, lacks the case, or fails it in another way
    #[arg(long)]
    bisect: bool,
    #[command(flatten)]
    subject: subject::Args,
}

pub fn run(args: &Args) -> Result<u8> {
    if !args.bisect {
        return replay(&args.subject);
    }
    let answer = match args.subject.read() {
        Ok(stored) => stored.ask(&stored.spec)?,
        // With any lower status, git would call the commit bad.
        Err(error) => {
            console::note(&format!("error: {}", text::printable(&error.to_string())));
            return Ok(u8::MAX);
        }
    };
    console::say(&text::printable(&answer.to_string()));
    Ok(match answer {
        Answer::Passes => status::GOOD,
        Answer::Fails(_) => status::FOUND,
        Answer::CannotTell(_) => status::CANNOT_TELL,
    })
}

fn describe(failure: &Failure) -> String {
    let kind = failure.kind().name();
    let mut lines = vec![
        format!("{kind}: {}", failure.case()),
        failure.message.clone(),
    ];
    lines.extend(failure.mismatch.iter().map(|mismatch| mismatch.location()));
    lines.extend(
        failure
            .variant
            .iter()
            .map(|label| format!("variant: {label}")),
    );
    lines.join("\n  ")
}

fn replay(args: &subject::Args) -> Result<u8> {
    let mut subject = args.open()?;
    let (mut passed, mut failed) = (0, 0);
    for trial in std::mem::take(&mut subject.trials) {
        let last = &trial.cases[trial.cases.len() - 1];
        let line = match subject.try_trial(&trial)? {
            Verdict::Pass { .. } => {
                passed += 1;
                format!("pass: {last}")
            }
            Verdict::Unsupported(reason) => format!("unsupported: {last}\n  {reason}"),
            Verdict::Failed(failures) => {
                failed += 1;
                let descriptions: Vec<String> = failures.iter().map(describe).collect();
                descriptions.join("\n")
            }
        };
        let layer = trial
            .name
            .map_or(String::new(), |name| format!("\n  layer: {name}"));
        console::say(&text::printable(&(line + &layer)));
    }
    match (passed, failed) {
        (0, 0) => Err(Error::Environment(
            "nothing was tested: the target supports none of the cases".into(),
        )),
        (_, 0) => Ok(status::GOOD),
        _ => Ok(status::FOUND),
    }
}
