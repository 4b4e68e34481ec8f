//! The sentences that every report has besides its findings.

use super::{KnownSummary, Summary};
use crate::base::text;
use crate::gate::EntryState;

/// Why the run is not good, where no finding says so.
pub fn problems(summary: &Summary) -> Vec<String> {
    let mut notes = summary.problems.clone();
    notes.extend(unaccounted(summary));
    notes.extend(gone(summary));
    notes.extend(summary.models.iter().filter_map(|model| model.failure()));
    for rule in &summary.unused_rules {
        notes.push(format!(
            "the rule {rule:?} applied to no case, so it checked nothing"
        ));
    }
    let excused = summary
        .findings
        .iter()
        .filter(|summary| summary.new && summary.finding.is_the_machine());
    if excused.count() > 0 {
        notes.push("more timeouts and kills were the machine's than --max-excused allows".into());
    }
    notes
}

pub fn unaccounted(summary: &Summary) -> Option<String> {
    let failures = text::count(summary.unaccounted, "failure");
    (summary.unaccounted > 0)
        .then(|| format!("the journal counts {failures} that it has no record of"))
}

pub fn gone(summary: &Summary) -> Vec<String> {
    let gone = summary.gone.iter();
    gone.map(|loss| {
        format!("no longer tested: {loss}; if that is meant, `convfuzz accept` this run")
    })
    .collect()
}

/// What a reader must know of the known findings.
pub fn known(summary: &Summary) -> Vec<String> {
    let mut notes = Vec::new();
    for known in &summary.known {
        let KnownSummary {
            id, reason, state, ..
        } = known;
        let is_quiet = match state {
            EntryState::StillFails => known.count > 0,
            EntryState::NotReplayed => {
                known.count > 0
                    || known.entry.at_most_one_in.is_some()
                    || !known.entry.witnesses.is_empty()
            }
            _ => false,
        };
        if !is_quiet {
            let drawn = if *state == EntryState::StillFails {
                ", though no seed of this run drew it"
            } else {
                ""
            };
            notes.push(format!(
                "the known finding {id} {}{drawn} ({reason})",
                state.words()
            ));
        }
        if let Some(broken) = known.broken.first() {
            let what = if broken.is_guard {
                "passed, and now fails"
            } else {
                "now fails in another way"
            };
            notes.push(format!("  {} {what}", broken.stored.case));
        }
    }
    notes
}

/// What the target's declarations left out, one line for each kind.
pub fn undeclared(summary: &Summary) -> Vec<String> {
    let not_tested = &summary.not_tested;
    let mut notes = Vec::new();
    if let Some(reason) = &not_tested.given_shape {
        notes.push(format!("the given shape: {reason}"));
    }
    // A model's rows say what became of each layer, and nothing else was asked for.
    let is_asked = summary.models.is_empty();
    if is_asked && !not_tested.undeclared.is_empty() {
        notes.push(format!(
            "not declared: {}",
            not_tested.undeclared.join(", ")
        ));
    }
    if is_asked && !not_tested.excluded.is_empty() {
        notes.push(format!("excluded: {}", not_tested.excluded.join("; ")));
    }
    for lack in &not_tested.absent {
        let message = text::excerpt(&lack.message.replace('\n', " "), 160);
        notes.push(format!("absent here: {} ({message})", lack.condition));
    }
    for (substitution, &count) in not_tested.substitutions {
        notes.push(format!("{substitution} in {}", text::count(count, "case")));
    }
    if not_tested.lacks_guard_pages {
        notes.push("memory errors: the target could not have guard pages".into());
    }
    notes.extend(
        not_tested
            .promises
            .iter()
            .map(|promise| format!("weakened by {promise}")),
    );
    notes
}

pub fn refused(summary: &Summary) -> Vec<String> {
    let reasons = summary.unsupported_reasons.iter();
    reasons
        .map(|(reason, count)| format!("{count} unsupported: {reason}"))
        .collect()
}

/// The precision that was measured for each type.
pub fn precision(summary: &Summary) -> Vec<String> {
    summary.precision.iter().map(ToString::to_string).collect()
}

/// The cases of each kernel, the commonest first.
pub fn kernels(summary: &Summary) -> Vec<String> {
    let mut kernels: Vec<(&String, &u64)> = summary.kernels.iter().collect();
    kernels.sort_by_key(|&(_, &count)| std::cmp::Reverse(count));
    let lines = kernels.iter();
    lines
        .map(|(name, count)| format!("{name}: {count}"))
        .collect()
}

pub fn not_tested(summary: &Summary) -> Vec<String> {
    [undeclared(summary), refused(summary)].concat()
}

pub fn all_but_untested(summary: &Summary) -> Vec<String> {
    let tested = format!("tested: {}", summary.tested.summary());
    let tested = Vec::from_iter(summary.models.is_empty().then_some(tested));
    [problems(summary), known(summary), tested].concat()
}
