//! JUnit XML: a test case for each finding, for each thing that was not tested, and for all passes.

use super::{Summary, notes, terminal, totals};
use crate::base::markup::escape;

#[derive(Default)]
struct Suite {
    cases: Vec<String>,
    failures: usize,
    errors: usize,
    skipped: usize,
}

impl Suite {
    fn add(&mut self, name: &str, body: &str) {
        self.cases.push(format!(
            "    <testcase classname=\"convfuzz\" name=\"{}\">{body}</testcase>\n",
            escape(name)
        ));
    }

    fn fail(&mut self, name: &str, kind: &str, message: &str, details: &str) {
        self.failures += 1;
        self.add(
            name,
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
            &format!(
                "<error type=\"incomplete\" message=\"{}\"></error>",
                escape(message)
            ),
        );
    }

    fn skip(&mut self, name: &str, message: &str) {
        self.skipped += 1;
        self.add(name, &format!("<skipped message=\"{}\"/>", escape(message)));
    }
}

pub fn render(summary: &Summary) -> String {
    let mut suite = Suite::default();
    for finding in &summary.findings {
        let name = format!("{} {}", finding.kind.name(), finding.id);
        if finding.new {
            let command = finding.command.as_deref().unwrap_or_default();
            let details = format!("{}\n{command}", terminal::finding(finding));
            suite.fail(&name, finding.kind.name(), finding.message, &details);
        } else {
            suite.skip(
                &name,
                &format!(
                    "{}: {}",
                    finding.status(),
                    finding.reason.unwrap_or(&finding.trigger)
                ),
            );
        }
    }
    for rule in &summary.unused_rules {
        suite.fail(
            &format!("rule {rule}"),
            "expectation",
            "the rule applied to no case",
            "",
        );
    }
    if let Some(message) = notes::unaccounted(summary) {
        suite.fail("journal", "unaccounted", &message, "");
    }
    for (note, number) in notes::gone(summary).iter().zip(1..) {
        suite.fail(&format!("gone {number}"), "gone", note, "");
    }
    for (problem, number) in summary.problems.iter().zip(1..) {
        suite.error(&format!("campaign {number}"), problem);
    }
    for (note, number) in notes::refused(summary).iter().zip(1..) {
        suite.skip(&format!("unsupported {number}"), note);
    }
    for (note, number) in notes::undeclared(summary).iter().zip(1..) {
        suite.skip(&format!("not tested {number}"), note);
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
            &format!("<system-out>{}</system-out>", escape(&output)),
        );
    }

    let Suite {
        cases,
        failures,
        errors,
        skipped,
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
