//! What the benchmarks and fuzz targets need from inside the crate.

use crate::base::error::Result;
use crate::case::{Case, Supports, Tensor};
use crate::format::{self, Importer, native};
use crate::gate::{self, Known};
use crate::oracle::expect::{Evidence, Expectations, Rule};
use crate::oracle::{Judgement, Test};
use crate::sample::{Only, Sampler, Selection, Space, Trial, models};
use crate::store::{self, Record, Wanted};
use crate::target::{self, GuardPages, Program, Scratch, TargetSpec};
use crate::triage::{Finding, Kinship, Ordinary};
use std::path::{Path, PathBuf};
use std::time::Instant;

pub use crate::base::parallel::map as in_parallel;

/// Every convolution of a model, repeats included.
pub fn model_layers(name: &str, batch: i64) -> Vec<Case> {
    models::all()
        .filter(|(model, _)| *model == name)
        .flat_map(|(_, layers)| layers)
        .map(|case| Case { batch, ..case })
        .collect()
}

/// The seconds taken by the full reference, and by checking a right result as a campaign does.
pub fn time_oracle(case: &Case) -> (f64, f64) {
    let test = Test::new(case, &Supports::everything());
    let started = Instant::now();
    let result = Tensor {
        data: test.expected().want,
        shape: case.result_shape(),
    };
    let (reference, started) = (started.elapsed(), Instant::now());
    assert!(matches!(test.judge(&result), Judgement::Right { .. }));
    (reference.as_secs_f64(), started.elapsed().as_secs_f64())
}

/// Whether the built-in target with these faults breaks the known findings' evidence, or fails this
/// seed in a way that they do not cover. That is what makes a night red, without the triage.
pub fn is_new(worker: &str, faults: &str, known: &Path, seed: u64) -> bool {
    let run = || -> Result<bool> {
        let spec = TargetSpec {
            options: vec![("fault".into(), faults.into())],
            timeout_seconds: 1.0,
            guard_pages: GuardPages::Off,
            ..TargetSpec::new(Program::Worker {
                command: worker.into(),
            })
        };
        let mut tester = target::open(&spec, &Scratch::new()?)?;
        let supports = tester.identity().supports.clone();
        let sampler = Sampler::new(Selection::new(Space::Wide, seed), supports, Vec::new())?;
        let verdict = tester.run(&sampler.trial(0)?.cases)?.verdict;
        let entries = Known::read(known)?.findings;
        // Most faults lie outside every condition, and then the evidence cannot matter.
        let is_inside = |case| entries.iter().any(|entry| entry.condition.covers(case));
        if verdict.failures().iter().any(|it| !is_inside(it.case())) {
            return Ok(true);
        }
        let checked = gate::check(&mut tester, &entries, seed)?;
        let is_uncovered = |failure| checked.catalog.covering(failure).is_none();
        let is_broken = checked.checks.iter().any(|check| !check.broken.is_empty());
        Ok(is_broken || verdict.failures().iter().any(is_uncovered))
    };
    run().expect("the built-in target runs")
}

/// The pairs of runs, on one target, of which a finding from each would be shown as one. With each
/// pair goes whether one finding's trigger covers the other's case already.
pub fn joined_runs(runs: &[PathBuf]) -> Vec<(usize, usize, bool)> {
    let load = |run| store::load(std::slice::from_ref(run), Wanted::default());
    let records: Vec<Record> = runs.iter().map(|run| load(run).expect("a run")).collect();
    let ordinary = Ordinary::on(&records[0].info.setting.identity.supports);
    let findings = |run: usize| records[run].ledger.catalog.findings();
    let mut pairs = Vec::new();
    for second in 0..runs.len() {
        for first in 0..second {
            let with_each = |one| findings(second).iter().map(move |other| (one, other));
            let joined = findings(first).iter().flat_map(with_each);
            let joined = joined.filter(|(one, other): &(&Finding, &Finding)| {
                one.joined_with(other, &ordinary, Kinship::Sure).is_some()
            });
            let is_inside =
                joined.map(|(one, other)| one.covers(&other.failure) || other.covers(&one.failure));
            pairs.extend(is_inside.min().map(|it| (first, second, it)));
        }
    }
    pairs
}

/// Imports any bytes. Whatever is read must be valid, and must survive every exporter.
pub fn fuzz_import(bytes: &[u8]) {
    fuzz_file("input", bytes);
}

/// The same, for a file with this name.
pub fn fuzz_file(name: &str, bytes: &[u8]) {
    let mut check = |trial: Trial| {
        for case in &trial.cases {
            assert_eq!(case.validate(), Ok(()));
            assert_eq!(
                native::read(&native::case_file(std::slice::from_ref(case)))
                    .map(|read| read[0].cases[0].macs()),
                Ok(case.macs())
            );
            _ = (
                format::equivalent_commands(case),
                case.to_string(),
                case.padded_positions(),
                crate::case::tags::Tags::of(case),
            );
        }
        Ok(())
    };
    _ = Importer::new(false, &mut check).read_bytes(Path::new(name), &mut { bytes }, false);
}

/// Reads the first line as a rule, and checks the rest as a log against it.
pub fn fuzz_rules(text: &str) {
    let (rule, log) = text.split_once('\n').unwrap_or((text, ""));
    let case = &model_layers("vit_b16", 1)[0];
    _ = Only::parse(&[rule.into()]).map(|only| only.condition.narrow(case));
    let own = serde_json::from_str::<Rule>(rule)
        .ok()
        .map(|rule| vec![rule]);
    if let Some(Ok(expectations)) = own.map(|rules| Expectations::compile(&rules)) {
        expectations.violations(
            case,
            &Evidence {
                log,
                is_log_cut: false,
                artifacts: Path::new("missing"),
            },
        );
    }
}
