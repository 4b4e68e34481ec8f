//! `convfuzz accept`

use super::args::{TargetArgs, values};
use super::{console, publish, status};
use crate::base::error::{Result, reject};
use crate::base::{interrupt, text};
use crate::gate::{self, Accepted, Known, KnownFinding};
use crate::oracle::Failure;
use crate::report::{FindingSummary, Summary};
use crate::store::{self, Record, Wanted};
use crate::target::{self, Scratch, Tester};
use crate::triage::reproduce::Setting;
use crate::triage::{Effort, Finding, Limits, id_on};
use std::path::PathBuf;
use std::time::Duration;

/// Of a finding's failures, those that its condition is checked against.
const MAX_SEEN: usize = 3000;
const MAX_NAMED_LEFT_OUT: usize = 3;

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
    /// About the most time to spend on learning where one bug is
    #[arg(long, default_value = "60s", value_parser = values::duration)]
    time: Duration,
    /// How many seeds to search for rare forms of one bug
    #[arg(long, value_name = "N", default_value_t = Effort::THOROUGH.rehearsed_seeds, value_parser = values::count)]
    cases: u64,
    #[command(flatten)]
    target: TargetArgs,
}

/// The target, with the file's entries that are in force on it.
struct Session {
    tester: Tester<'static>,
    setting: Setting,
    in_force: Vec<Finding>,
}

/// What became of one finding.
enum Fate {
    Added,
    AlreadyCovered(String),
    LeftOut(&'static str),
    DoesNotFailHere,
}

pub fn run(args: &Args) -> Result<u8> {
    if args.reason.trim().is_empty() {
        reject!("--reason is empty");
    }
    let known = match args.known.exists() {
        true => Known::read(&args.known)?,
        false => Known::default(),
    };
    let record = store::load(&args.directories, Wanted::default())?;
    let summary = Summary::new(&record);
    for id in &args.id {
        if !summary.findings.iter().any(|finding| finding.id == id) {
            reject!("the run has no finding {id}");
        }
    }
    let is_chosen = |it: &&FindingSummary| {
        !it.finding.is_the_machine() && (args.id.is_empty() || args.id.iter().any(|id| id == it.id))
    };
    let mut session = None;
    let mut added = 0;
    let mut status = status::GOOD;
    for found in summary
        .findings
        .iter()
        .filter(|it| !it.known)
        .filter(is_chosen)
    {
        let fate = if !found.finding.is_examined() {
            Fate::LeftOut("was not examined; resume the run to finish its triage")
        } else if !found.finding.is_reproduced() {
            accept_unreproduced(args, found, &record)?
        } else {
            let session = match &mut session {
                Some(session) => session,
                None => session.insert(Session::open(args, &record, &known)?),
            };
            session.accept(args, found.finding, &record)?
        };
        match fate {
            Fate::Added => added += 1,
            Fate::AlreadyCovered(id) => console::say(&format!("{} is covered by {id}", found.id)),
            Fate::LeftOut(cause) => console::warn(&format!("left out {}, which {cause}", found.id)),
            Fate::DoesNotFailHere => {
                console::note(&format!(
                    "error: {} does not fail here, so there is no evidence for an entry; accept it where it fails",
                    found.id
                ));
                status = status::UNTESTED;
            }
        }
    }
    accept_what_was_tested(args, &record)?;
    let findings = text::count(added, "finding");
    console::say(&format!("added {findings} to {}", args.known.display()));
    Ok(status)
}

/// With `--id`, the user speaks of that finding alone, so an earlier record stays.
fn accept_what_was_tested(args: &Args, record: &Record) -> Result<()> {
    let identity = &record.info.setting.identity;
    let name = identity.short_name();
    let losses = Known::update(&args.known, |known| {
        if !args.id.is_empty() && known.tested.contains_key(name) {
            return Vec::new();
        }
        let earlier = known.tested_on(identity);
        let losses = record.losses_since(&earlier);
        let tested = record.tested().replacing(&earlier, &losses);
        known.tested.insert(name.into(), tested);
        losses
    })?;
    for loss in losses {
        console::say(&text::printable(&format!("accepted the loss of {loss}")));
    }
    Ok(())
}

fn accept_unreproduced(args: &Args, found: &FindingSummary, record: &Record) -> Result<Fate> {
    let (setting, cases) = (&record.info.setting, record.ledger.progress.cases());
    let Some(entry) = gate::accept_up_to_rate(found.finding, setting, found.count, cases) else {
        return Ok(Fate::LeftOut(
            "never failed again and names no check, function or error, so its entry would cover other bugs",
        ));
    };
    let is_replaced = |old: &KnownFinding| old.allows(found.finding, 0, 0);
    store_entry(args, entry, setting, is_replaced)?;
    Ok(Fate::Added)
}

/// Adds the entry in place of those that it supersedes, whose reasons it keeps. Returns its id.
fn store_entry(
    args: &Args,
    mut entry: KnownFinding,
    setting: &Setting,
    is_replaced: impl Fn(&KnownFinding) -> bool,
) -> Result<String> {
    let (entry, replaced) = Known::update(&args.known, |known| {
        let is_replaced =
            |old: &mut KnownFinding| old.applies_to(&setting.identity) && is_replaced(old);
        let replaced: Vec<KnownFinding> = known.findings.extract_if(.., is_replaced).collect();
        let mut reasons: Vec<&str> = replaced.iter().map(|old| old.reason.as_str()).collect();
        reasons.push(&args.reason);
        reasons.dedup();
        entry.reason = reasons.join("; ");
        (known.add(entry).clone(), replaced)
    })?;
    let extent = match entry.at_most_one_in {
        Some(one_in) => format!("in at most one case of {one_in}"),
        None => format!(
            "where {}\n  with {} and {}",
            entry.condition,
            text::count(entry.witnesses.len(), "witness"),
            text::count(entry.guards.len(), "guard")
        ),
    };
    let symptoms: Vec<String> = entry
        .forms
        .symptoms
        .iter()
        .map(ToString::to_string)
        .collect();
    let mut message = format!(
        "accepted {}: {}\n  {extent}",
        entry.id,
        symptoms.join(" or ")
    );
    for old in replaced {
        message += &format!("\n  in place of the earlier {}", old.id);
    }
    console::say(&text::printable(&message));
    Ok(entry.id)
}

impl Session {
    fn open(args: &Args, record: &Record, known: &Known) -> Result<Self> {
        let stored = record.info.setting.target.clone();
        let spec = if args.target.names_a_target() {
            args.target.with_settings_of(stored)?
        } else {
            args.target.adjust(stored)?
        };
        console::note(&text::printable(&format!("running {}", spec.describe())));
        interrupt::catch_signals()?;
        let mut tester = target::open(&spec, &Scratch::new()?)?;
        let mut checked = gate::check(&mut tester, &known.findings, record.info.selection.seed)?;
        let mut in_force = std::mem::take(checked.catalog.findings_mut());
        in_force.retain(|finding| finding.accepted.is_some());
        Ok(Self {
            setting: publish::setting(spec, tester.identity().clone()),
            tester,
            in_force,
        })
    }

    fn accept(&mut self, args: &Args, found: &Finding, record: &Record) -> Result<Fate> {
        let mut seen = failures_under(found, record)?;
        seen.extend(found.joined.iter().map(|it| it.failure.clone()));
        // A finding with no trigger is a broken guard or witness, which its entry does cover.
        let covers_all = |known: &&Finding| {
            !found.trigger.alternatives.is_empty()
                && known.covers(&found.failure)
                && (known.needs_history() || seen.iter().all(|failure| known.covers(failure)))
        };
        if let Some(known) = self.in_force.iter().find(covers_all) {
            return Ok(Fate::AlreadyCovered(known.id.clone()));
        }
        let of_run = record.ledger.catalog.findings().iter();
        let of_run =
            of_run.filter(|it| it.accepted.is_none() && it.is_minimal && it.id != found.id);
        let others = self.in_force.iter().chain(of_run).cloned().collect();
        let limits = Limits {
            time: args.time,
            ..Limits::with_timeout(self.setting.target.timeout())
        };
        let mut effort = Effort::THOROUGH;
        effort.rehearsed_seeds = args.cases;
        let accepted = gate::accept(
            &mut self.tester,
            &self.setting,
            found,
            &seen,
            others,
            (effort, limits),
        )?;
        let Some(Accepted {
            entry,
            mut finding,
            left_out,
        }) = accepted
        else {
            return Ok(Fate::DoesNotFailHere);
        };
        // An entry that is in force for another symptom stays beside the new one.
        let is_replaced = |old: &KnownFinding| {
            let is_inside = |it: &gate::StoredCase| finding.trigger.covers(&it.case);
            match self.in_force.iter().find(|it| it.id == old.id) {
                Some(known) => {
                    finding.covers(&known.failure) && old.witnesses.iter().all(is_inside)
                }
                // Before version 3, an id left the target out.
                None if old.witnesses.is_empty() => {
                    old.id == found.id || id_on(&self.setting.identity, &old.id) == found.id
                }
                None => was_broken(old, record) && is_inside(&old.witnesses[0]),
            }
        };
        finding.id = store_entry(args, entry, &self.setting, is_replaced)?;
        for other in left_out.iter().take(MAX_NAMED_LEFT_OUT) {
            console::warn(&text::printable(&format!(
                "{} does not cover this failure, which may be another bug: {}: {}",
                finding.id,
                other.failure.symptom,
                other.failure.case()
            )));
        }
        self.in_force.push(finding);
        Ok(Fate::Added)
    }
}

fn was_broken(entry: &KnownFinding, record: &Record) -> bool {
    let mut checks = record.ledger.checks.iter();
    checks.any(|check| check.id == entry.id && !check.broken.is_empty())
}

fn failures_under(finding: &Finding, record: &Record) -> Result<Vec<Failure>> {
    let mut failures = Vec::new();
    for directory in &record.directories {
        store::each_failure(directory, |mut failed| {
            let owner = store::owner(&record.ledger.catalog, &failed);
            if failures.len() < MAX_SEEN && owner.is_some_and(|it| it.id == finding.id) {
                failed.failure.log.clear();
                if !finding.needs_history() {
                    failed.failure.cases = vec![failed.failure.case().clone()];
                }
                failures.push(failed.failure);
            }
        })?;
    }
    Ok(failures)
}
