//! JUnit XML: a test case for each finding, for each thing that was not tested, and for all passes.

use super::{Summary, notes, terminal, totals};
use crate::base::markup::escape;
use crate::store::Record;

#[derive(Default)]
struct Suite {
    class: String,
    /// The run's time over its cases, since no case's own time is kept.
    seconds_per_case: f64,
    cases: Vec<String>,
    failures: usize,
    errors: usize,
    skipped: usize,
}

impl Suite {
    /// `cases` are the run's cases that it stands for.
    fn add(&mut self, name: &str, cases: u64, body: &str) {
        self.cases.push(format!(
            "    <testcase classname=\"{}\" name=\"{}\" time=\"{:.3}\">{body}</testcase>\n",
            escape(&self.class),
            escape(name),
            cases as f64 * self.seconds_per_case
        ));
    }

    fn fail(&mut self, name: &str, cases: u64, kind: &str, message: &str, details: &str) {
        self.failures += 1;
        self.add(
            name,
            cases,
            &format!(
                "<failure type=\"{kind}\" message=\"{}\">{}</failure>",
                escape(message),
                escape(details)
            ),
        );
    }

    fn error(&mut self, name: &str, message: &str) {
        self.errors += 1;
        self.add(
            name,
            0,
            &format!(
                "<error type=\"incomplete\" message=\"{}\"></error>",
                escape(message)
            ),
        );
    }

    fn skip(&mut self, name: &str, cases: u64, message: &str) {
        self.skipped += 1;
        self.add(
            name,
            cases,
            &format!("<skipped message=\"{}\"/>", escape(message)),
        );
    }
}

pub fn render(summary: &Summary, record: &Record) -> String {
    let mut suite = Suite {
        // With no version, so that a CI server keeps a test's history across upgrades.
        class: format!("convfuzz.{}", record.info.setting.identity.short_name()),
        seconds_per_case: summary.seconds / summary.cases.max(1) as f64,
        ..Suite::default()
    };
    for finding in &summary.findings {
        let name = format!("{} {}", finding.kind.name(), finding.id);
        if finding.new {
            let command = finding.command.as_deref().unwrap_or_default();
            let details = format!("{}\n{command}", terminal::finding(finding));
            suite.fail(
                &name,
                finding.count,
                finding.kind.name(),
                finding.message,
                &details,
            );
        } else {
            suite.skip(
                &name,
                finding.count,
                &format!(
                    "{}: {}",
                    finding.status(),
                    finding.reason.unwrap_or(&finding.trigger)
                ),
            );
        }
    }
    for model in &summary.models {
        let output = |text: String| format!("<system-out>{}</system-out>", escape(&text));
        match model.failure() {
            Some(message) => suite.fail(model.name, 0, "model", &message, ""),
            None => suite.add(model.name, 0, &output(model.notes().join("\n"))),
        }
        for layer in &model.layers {
            let name = format!("{}: {}", model.name, layer.name);
            let row = layer.cells()[1..].join(" | ");
            // A layer's failure is counted once, under its finding.
            if layer.is_tested() && layer.findings.is_empty() {
                suite.add(&name, 0, &output(row));
            } else {
                suite.skip(&name, 0, &row);
            }
        }
    }
    for rule in &summary.unused_rules {
        suite.fail(
            &format!("rule {rule}"),
            0,
            "expectation",
            "the rule applied to no case",
            "",
        );
    }
    if let Some(message) = notes::unaccounted(summary) {
        suite.fail("journal", 0, "unaccounted", &message, "");
    }
    for (note, number) in notes::gone(summary).iter().zip(1..) {
        suite.fail(&format!("gone {number}"), 0, "gone", note, "");
    }
    for (problem, number) in summary.problems.iter().zip(1..) {
        suite.error(&format!("campaign {number}"), problem);
    }
    for (note, number) in notes::refused(summary).iter().zip(1..) {
        suite.skip(&format!("unsupported {number}"), 0, note);
    }
    for (note, number) in notes::undeclared(summary).iter().zip(1..) {
        suite.skip(&format!("not tested {number}"), 0, note);
    }
    if summary.passed > 0 {
        let output = [
            vec![
                totals(summary),
                format!("tested: {}", summary.tested.summary()),
            ],
            notes::precision(summary),
            notes::known(summary),
        ]
        .concat()
        .join("\n");
        suite.add(
            "passing cases",
            summary.passed,
            &format!("<system-out>{}</system-out>", escape(&output)),
        );
    }

    let Suite {
        cases,
        failures,
        errors,
        skipped,
        ..
    } = suite;
    let counts = format!(
        "tests=\"{}\" failures=\"{failures}\" errors=\"{errors}\" time=\"{:.3}\"",
        cases.len(),
        summary.seconds
    );
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  <testsuite name=\"convfuzz: {}\" {counts} skipped=\"{skipped}\">\n{}  </testsuite>\n</testsuites>\n",
        escape(&summary.target),
        cases.concat()
    )
}
