//! `convfuzz accept`

use super::args::{TargetArgs, values};
use super::{console, status};
use crate::base::error::{Error, Result, reject};
use crate::base::{interrupt, text};
use crate::campaign::{self, FindingSummary, Record, Summary, Wanted};
use crate::gate::{self, Acceptance, KnownFinding};
use crate::oracle::Failure;
use crate::target::{self, Scratch, Tester};
use crate::triage::{self, Claim, Finding, Limits};
use std::path::PathBuf;
use std::time::Duration;

/// Of a finding's failures, those that its condition is checked against.
const MAX_SEEN: usize = 3000;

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
    #[command(flatten)]
    target: TargetArgs,
}

struct Session<'a> {
    args: &'a Args,
    record: &'a Record,
    /// Absent if the target cannot start here.
    tester: Option<Tester<'static>>,
    timeout: Duration,
    known: Vec<KnownFinding>,
}

pub fn run(args: &Args) -> Result<u8> {
    if args.reason.trim().is_empty() {
        reject!("--reason is empty");
    }
    let known = if args.known.exists() {
        gate::file::read(&args.known)?
    } else {
        Vec::new()
    };
    let record = campaign::load(
        &args.directories,
        Wanted {
            every_shard: false,
            known: Some(&known),
        },
    )?;
    let summary = Summary::new(&record);
    if let Some(id) = args
        .id
        .iter()
        .find(|&id| !summary.findings.iter().any(|finding| finding.id == id))
    {
        reject!("the run has no finding {id}");
    }
    let is_chosen = |finding: &&FindingSummary| {
        let needs_entry = finding
            .accepted
            .is_none_or(KnownFinding::is_from_first_release);
        needs_entry
            && !finding.finding.is_the_machine()
            && (args.id.is_empty() || args.id.iter().any(|id| id == finding.id))
    };
    let chosen: Vec<&FindingSummary> = summary.findings.iter().filter(is_chosen).collect();
    let needs_target = chosen.iter().any(|finding| finding.finding.is_reproduced());
    let mut session = Session::open(args, &record, known, needs_target)?;
    let mut added = 0;
    for finding in chosen {
        added += u64::from(session.accept(finding)?);
        // Learning takes a while, so what is done is kept if the rest is interrupted.
        session.save()?;
    }
    for absence in gate::gone(&record.info.setting.identity, &record.info.known) {
        console::say(&format!(
            "accepted that the target lacks {}",
            absence.condition
        ));
    }
    session.save()?;
    console::say(&format!(
        "added {} to {}",
        text::count(added, "finding"),
        args.known.display()
    ));
    Ok(status::GOOD)
}

impl<'a> Session<'a> {
    fn open(
        args: &'a Args,
        record: &'a Record,
        known: Vec<KnownFinding>,
        needs_target: bool,
    ) -> Result<Self> {
        let spec = if args.target.names_a_target() {
            args.target.spec()?
        } else {
            args.target.adjust(record.info.setting.target.clone())?
        };
        let mut session = Self {
            args,
            record,
            tester: None,
            timeout: spec.timeout(),
            known,
        };
        if !needs_target {
            return Ok(session);
        }
        // A run may come from someone else, so say what it makes us run.
        console::note(&text::printable(&format!("running {}", spec.describe())));
        interrupt::catch_signals()?;
        match target::open(&spec, &Scratch::new()?) {
            Ok(tester) => session.tester = Some(tester),
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) => console::warn(&text::printable(&error.to_string())),
        }
        Ok(session)
    }

    fn save(&mut self) -> Result<()> {
        let identity = &self.record.info.setting.identity;
        for entry in &mut self.known {
            if entry.applies_to(identity) && !entry.is_from_first_release() {
                let absent = identity.absent.iter();
                entry.absent = absent.map(|absence| absence.condition.clone()).collect();
            }
        }
        campaign::write_atomically(&self.args.known, gate::file::render(&self.known).as_bytes())
    }

    /// Returns whether an entry was added, and not merely upgraded.
    fn accept(&mut self, summary: &FindingSummary) -> Result<bool> {
        let finding = summary.finding;
        let old = summary.accepted;
        let seen = self.failures_under(&finding.id)?;
        if old.is_none() && self.is_covered_by_new_entry(finding, &seen) {
            console::say(&format!(
                "{} is covered by an entry that was just added",
                finding.id
            ));
            return Ok(false);
        }
        let Some(mut entry) = self.make_entry(summary, &seen)? else {
            return Ok(false);
        };
        entry.reason = old.map_or(&self.args.reason, |old| &old.reason).clone();
        self.known.retain(|present| Some(present) != old);
        self.make_room_for(&entry, finding);
        entry.id = triage::free_id(&entry.id, |id| {
            self.known.iter().any(|present| present.id == id)
        });
        console::say(&text::printable(&describe(&entry, old.is_some())));
        self.known.push(entry);
        Ok(old.is_none())
    }

    fn make_entry(
        &mut self,
        summary: &FindingSummary,
        seen: &[Failure],
    ) -> Result<Option<KnownFinding>> {
        let finding = summary.finding;
        let info = &self.record.info;
        let leave_out =
            |cause: &str| console::warn(&format!("left out {}, which {cause}", finding.id));
        if !finding.is_examined() {
            leave_out("was not examined; resume the run to finish its triage");
            return Ok(None);
        }
        if !finding.is_reproduced() {
            let entry = gate::accept_up_to_rate(
                finding,
                &info.setting.identity,
                summary.count,
                self.record.ledger.progress.cases(),
            );
            if entry.is_none() {
                leave_out(
                    "never failed again and names no check, function or error, so its entry would cover other bugs",
                );
            }
            return Ok(entry);
        }
        match self.learn(summary, seen) {
            Ok(Some(Acceptance { entry, strangers })) => {
                for stranger in strangers {
                    let message = format!(
                        "{} does not cover this failure, which may be another bug: {}",
                        finding.id,
                        stranger.case()
                    );
                    console::warn(&text::printable(&message));
                }
                return Ok(Some(entry));
            }
            Err(Error::Environment(cause)) => console::warn(&text::printable(&cause)),
            Err(error) => return Err(error),
            Ok(None) => {}
        }
        if summary.accepted.is_some() {
            return Ok(None);
        }
        console::warn(&format!(
            "{} could not be made to fail here, so its entry has no guards; accept it where it fails to get them",
            finding.id
        ));
        Ok(Some(gate::accept_unseen(
            finding,
            &info.setting.identity,
            info.is_from_first_release(),
        )))
    }

    /// `None` if the target cannot start here, or no longer fails.
    fn learn(&mut self, summary: &FindingSummary, seen: &[Failure]) -> Result<Option<Acceptance>> {
        let others = self.other_claims(summary);
        let limits = Limits {
            time: self.args.time,
            ..Limits::with_timeout(self.timeout)
        };
        let Some(tester) = &mut self.tester else {
            return Ok(None);
        };
        let mut seen = seen.to_vec();
        seen.extend(gate::guards_broken_by(
            tester,
            summary.finding,
            &self.known,
        )?);
        gate::accept(tester, summary.finding, &seen, &others, limits)
    }

    fn failures_under(&self, id: &str) -> Result<Vec<Failure>> {
        let mut failures = Vec::new();
        for directory in &self.record.directories {
            campaign::each_failure(directory, |mut failed| {
                if failures.len() < MAX_SEEN && failed.finding.as_deref() == Some(id) {
                    failed.failure.log.clear();
                    failures.push(failed.failure);
                }
            })?;
        }
        // Only a sequence's own cases count, and which those are is known for the shrunk one alone.
        let finding = self.record.ledger.catalog.get(id);
        if !finding.is_some_and(Finding::needs_history) {
            for failure in &mut failures {
                failure.cases = vec![failure.case().clone()];
            }
        }
        Ok(failures)
    }

    /// One bug can give several findings, and learning the first may take in the others.
    fn is_covered_by_new_entry(&self, finding: &Finding, seen: &[Failure]) -> bool {
        let info = &self.record.info;
        let added = self.known.iter().filter(|entry| {
            entry.applies_to(&info.setting.identity)
                && !info
                    .known
                    .iter()
                    .any(|old| old.witnesses == entry.witnesses)
        });
        added.filter_map(KnownFinding::claim).any(|claim| {
            finding.is_reproduced()
                && claim.covers(&finding.failure)
                && seen
                    .iter()
                    .all(|failure| claim.trigger.covers(failure.case()))
        })
    }

    /// The bugs that this finding's entry must not reach into.
    fn other_claims(&self, summary: &FindingSummary) -> Vec<Claim> {
        let is_other = |entry: &&KnownFinding| {
            Some(*entry) != summary.accepted && entry.applies_to(&self.record.info.setting.identity)
        };
        let mut claims: Vec<Claim> = self
            .known
            .iter()
            .filter(is_other)
            .filter_map(KnownFinding::claim)
            .collect();
        let explained = self.record.ledger.catalog.explained();
        claims.extend(
            explained
                .iter()
                .filter(|other| other.id != summary.id)
                .map(Finding::claim),
        );
        claims
    }

    fn make_room_for(&mut self, new: &KnownFinding, finding: &Finding) {
        let Some(condition) = &new.condition else {
            return;
        };
        let replays = &self.record.ledger.replays;
        let identity = &self.record.info.setting.identity;
        for id in gate::make_room_for(finding, condition, &mut self.known, replays, identity) {
            console::say(&format!(
                "removed {id}, whose bug {} has changed",
                finding.id
            ));
        }
    }
}

fn describe(entry: &KnownFinding, is_upgrade: bool) -> String {
    let symptoms: Vec<String> = entry.symptoms.iter().map(ToString::to_string).collect();
    let extent = match (&entry.condition, entry.at_most_one_in) {
        (Some(condition), _) => format!(
            "where {condition}\n  with {} and {}",
            text::count(entry.witnesses.len(), "witness"),
            text::count(entry.guards.len(), "guard")
        ),
        (None, one_in) => format!("in at most one case of {}", one_in.unwrap_or(1)),
    };
    let verb = if is_upgrade { "upgraded" } else { "accepted" };
    format!("{verb} {}: {}\n  {extent}", entry.id, symptoms.join(" or "))
}
