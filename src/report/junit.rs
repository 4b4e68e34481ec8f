//! JUnit XML: a test case for each finding, and one for all the cases that passed.

use super::{terminal, totals};
use crate::base::markup::escape;
use crate::campaign::Summary;

pub fn render(summary: &Summary) -> String {
    let test = |name: &str, body: String| {
        format!(
            "    <testcase classname=\"convfuzz\" name=\"{}\">{body}</testcase>\n",
            escape(name)
        )
    };
    let element = |tag: &str, kind: &str, message: &str, text: &str| {
        format!(
            "<{tag} type=\"{kind}\" message=\"{}\">{}</{tag}>",
            escape(message),
            escape(text)
        )
    };
    let mut tests = Vec::new();
    for entry in &summary.findings {
        let details = format!(
            "{}\n{}",
            terminal::finding(entry),
            entry.command.as_deref().unwrap_or_default()
        );
        let body = match entry.new {
            true => element("failure", entry.kind.name(), entry.message, &details),
            false => {
                format!(
                    "<skipped message=\"{}: {}\"/>",
                    entry.status(),
                    escape(entry.reason.unwrap_or(&entry.trigger))
                )
            }
        };
        tests.push(test(&format!("{} {}", entry.kind.name(), entry.id), body));
    }
    tests.extend(summary.unused_rules.iter().map(|rule| {
        test(
            &format!("rule {rule}"),
            element("failure", "expectation", "the rule applied to no case", ""),
        )
    }));
    tests.extend(summary.problems.iter().zip(1..).map(|(problem, number)| {
        test(
            &format!("campaign {number}"),
            element("error", "incomplete", problem, ""),
        )
    }));
    tests.extend((summary.passed > 0).then(|| {
        test(
            "passing cases",
            format!("<system-out>{}</system-out>", escape(&totals(summary))),
        )
    }));

    let (new, errors) = (summary.new_findings(), summary.problems.len());
    let counts = format!(
        "tests=\"{}\" failures=\"{}\" errors=\"{errors}\" time=\"{:.3}\"",
        tests.len(),
        new + summary.unused_rules.len(),
        summary.seconds
    );
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  <testsuite name=\"convfuzz: {}\" {counts} skipped=\"{}\">\n{}  </testsuite>\n</testsuites>\n",
        escape(&summary.target),
        summary.findings.len() - new,
        tests.concat()
    )
}
