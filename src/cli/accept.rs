//! `convfuzz accept`

use super::{console, status};
use crate::base::error::{Result, reject};
use crate::base::text;
use crate::campaign;
use crate::triage::known::{self, Accepted};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// A run's directory, or those of a campaign's shards
    #[arg(value_name = "DIR", required = true)]
    directories: Vec<PathBuf>,
    /// The file to add to, which is created if need be
    #[arg(long, value_name = "FILE")]
    known: PathBuf,
    /// Why these findings are accepted, such as a link to the bug report
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// Only this finding
    #[arg(long)]
    id: Vec<String>,
}

pub fn run(args: &Args) -> Result<u8> {
    if args.reason.trim().is_empty() {
        reject!("--reason is empty");
    }
    let record = campaign::load(&args.directories, false)?;
    let findings = record.ledger.catalog.findings();
    if let Some(id) = args
        .id
        .iter()
        .find(|&id| !findings.iter().any(|finding| finding.id == *id))
    {
        reject!("the run has no finding {id}");
    }
    let mut accepted = if args.known.exists() {
        known::read(&args.known)?
    } else {
        Vec::new()
    };
    let before = accepted.len();
    for finding in findings.iter().filter(|finding| {
        !finding.is_the_machine() && (args.id.is_empty() || args.id.contains(&finding.id))
    }) {
        if accepted.iter().any(|accepted| accepted.covers(finding)) {
            continue;
        }
        // Its id stands for a whole kind of failure, so accepting it would hide later bugs.
        if !finding.is_examined() {
            console::warn(&format!(
                "left out {}, which was not examined; resume the run to finish its triage",
                finding.id
            ));
            continue;
        }
        accepted.push(Accepted::new(finding, &args.reason));
    }
    campaign::write_atomically(&args.known, known::render(&accepted).as_bytes())?;
    console::say(&format!(
        "added {} to {}",
        text::count(accepted.len() - before, "finding"),
        args.known.display()
    ));
    Ok(status::GOOD)
}
