//! Rules on what a target logs or writes: did it do what it was asked?

mod poplibs;
mod values;

pub use poplibs::{LOG_ENVIRONMENT, LOG_ENVIRONMENT_TO_CLEAR, ci_test_rules};

use crate::base::error::{Error, Result, check_version};
use crate::base::text;
use crate::case::Case;
use crate::case::condition::Condition;
use crate::sample::Only;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Component, Path};

const RULES_VERSION: u32 = 1;
/// The most characters of a target's value that a message quotes.
const MAX_QUOTED: usize = 400;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RulesFile {
    version: Option<u32>,
    rules: Vec<Rule>,
}

/// A rule as users write it. `docs/expectations.md` describes each key.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub name: String,
    when: Vec<String>,
    file: Option<String>,
    lines: Option<String>,
    blocks: Option<String>,
    #[serde(rename = "where")]
    filter: BTreeMap<String, String>,
    select: Vec<String>,
    equals: Option<Value>,
    pattern: Option<String>,
    present: Option<bool>,
    names: Vec<String>,
    overrides: BTreeMap<String, bool>,
    /// Passes when nothing is selected.
    optional: bool,
    /// A run in which the rule applies to no case is still good.
    pub may_go_unused: bool,
}

pub fn read_rules(path: &Path) -> Result<Vec<Rule>> {
    let file: RulesFile = text::read_json(path)?;
    let mut rules = file.rules;
    for (index, rule) in rules.iter_mut().enumerate() {
        if rule.name.is_empty() {
            rule.name = format!("rule {}", index + 1);
        }
    }
    check_version(file.version.unwrap_or(1), RULES_VERSION)
        .map_err(|cause| Error::reading(path, cause))?;
    if rules.is_empty() {
        return Err(Error::reading(path, "it has no rules"));
    }
    Expectations::compile(&rules).map_err(|cause| Error::reading(path, cause))?;
    Ok(rules)
}

/// What a target left behind after one case.
pub struct Evidence<'a> {
    pub log: &'a str,
    pub is_log_cut: bool,
    pub artifacts: &'a Path,
}

#[derive(Debug)]
pub struct Violation {
    pub rule: String,
    pub message: String,
}

struct Compiled {
    rule: Rule,
    when: Condition,
    lines: Option<Regex>,
    filter: Vec<(String, Regex)>,
    patterns: Vec<Pattern>,
}

/// A rule's pattern, with one of its names filled in.
struct Pattern {
    regex: Regex,
    must_be_present: bool,
}

#[derive(Default)]
pub struct Expectations(Vec<Compiled>);

type Checked<T> = std::result::Result<T, String>;

fn regex(pattern: &str) -> Checked<Regex> {
    Regex::new(pattern).map_err(|cause| cause.to_string())
}

fn is_plain_name(file: &str) -> bool {
    let components: Vec<Component> = Path::new(file).components().collect();
    matches!(components[..], [Component::Normal(_)])
}

impl Rule {
    /// Checks that its keys go together.
    fn validate(&self) -> Checked<()> {
        if self.equals.is_some() == self.pattern.is_some() {
            return Err("give either \"equals\" or \"pattern\"".into());
        }
        let sources = [&self.file, &self.lines, &self.blocks];
        if sources.into_iter().flatten().count() > 1 {
            return Err("give only one of \"file\", \"lines\" and \"blocks\"".into());
        }
        if let Some(file) = &self.file
            && !is_plain_name(file)
        {
            return Err(
                "\"file\" is a plain name, which the target writes in $CONVFUZZ_ARTIFACTS".into(),
            );
        }
        for name in self.overrides.keys() {
            if !self.names.contains(name) {
                return Err(format!(
                    "\"overrides\" has {name:?}, which is not in \"names\""
                ));
            }
        }
        if self.equals.is_some() && self.present.is_some() {
            return Err("\"present\" goes with \"pattern\"".into());
        }
        let needs_names = self.pattern.as_deref().unwrap_or("").contains("{name}");
        let has_names = !self.names.is_empty();
        if needs_names != has_names {
            return Err("\"names\" and a \"pattern\" with {name} in it go together".into());
        }
        if let Some(template) = &self.equals {
            values::check_placeholder(template)?;
        }
        Ok(())
    }

    fn patterns(&self) -> Checked<Vec<Pattern>> {
        let Some(pattern) = &self.pattern else {
            return Ok(Vec::new());
        };
        let present = self.present.unwrap_or(true);
        if self.names.is_empty() {
            return Ok(vec![Pattern {
                regex: regex(pattern)?,
                must_be_present: present,
            }]);
        }
        let mut patterns = Vec::new();
        for name in &self.names {
            patterns.push(Pattern {
                regex: regex(&pattern.replace("{name}", &regex::escape(name)))?,
                must_be_present: self.overrides.get(name).copied().unwrap_or(present),
            });
        }
        Ok(patterns)
    }
}

impl Pattern {
    fn check(&self, texts: &[String]) -> Checked<()> {
        let regex = &self.regex;
        match texts.iter().find(|text| regex.is_match(text)) {
            None if self.must_be_present => {
                Err(format!("/{regex}/ should be present, and is absent"))
            }
            Some(found) if !self.must_be_present => Err(format!(
                "/{regex}/ should be absent, and is in: {}",
                text::excerpt(found, MAX_QUOTED)
            )),
            _ => Ok(()),
        }
    }
}

impl Compiled {
    fn new(rule: &Rule) -> Checked<Self> {
        rule.validate()?;
        let only = Only::parse(&rule.when)
            .map_err(|cause| cause.to_string().replacen("--only", "when", 1))?;
        let lines = rule.lines.as_deref().map(regex).transpose()?;
        let mut filter = Vec::new();
        for (key, pattern) in &rule.filter {
            filter.push((key.clone(), regex(pattern)?));
        }
        Ok(Self {
            rule: rule.clone(),
            when: only.condition,
            lines,
            filter,
            patterns: rule.patterns()?,
        })
    }

    /// The lines, blocks or document that the rule reads.
    fn records(&self, evidence: &Evidence) -> Checked<Vec<Value>> {
        if let Some(file) = &self.rule.file {
            let path = evidence.artifacts.join(file);
            if !path.is_file() {
                return Err(format!("the target did not write {file}"));
            }
            return text::read_json(&path)
                .map(|document| vec![document])
                .map_err(|cause| cause.to_string().replace(&*path.to_string_lossy(), file));
        }
        if evidence.is_log_cut {
            return Err("the log is too long to check".into());
        }
        Ok(match &self.rule.blocks {
            Some(header) => values::blocks(evidence.log, header),
            None => values::lines(evidence.log, self.lines.as_ref()),
        })
    }

    fn passes_filter(&self, record: &Value) -> bool {
        self.filter.iter().all(|(key, pattern)| {
            record
                .get(key)
                .is_some_and(|value| pattern.is_match(&values::text(value)))
        })
    }

    fn check(&self, case: &Case, evidence: &Evidence) -> Checked<()> {
        let mut records = self.records(evidence)?;
        records.retain(|record| self.passes_filter(record));
        if records.is_empty() {
            return if self.rule.optional {
                Ok(())
            } else {
                Err(self.nothing_found())
            };
        }
        let selected = values::select(&records, &self.rule.select);
        if selected.is_empty() {
            let source = self.rule.file.as_deref().unwrap_or("the log");
            return Err(if self.rule.select.is_empty() {
                format!("{source} is empty")
            } else {
                format!("{source} has no {}", self.rule.select.join(" or "))
            });
        }
        if let Some(template) = &self.rule.equals
            && let Some(wanted) = values::requested(template, case)
            && let Some(actual) = selected
                .iter()
                .find(|actual| !values::are_equal(actual, &wanted))
        {
            return Err(format!(
                "requested {}, but the target has {}",
                values::text(&wanted),
                text::excerpt(&values::text(actual), MAX_QUOTED)
            ));
        }
        let texts: Vec<String> = selected.into_iter().map(values::text).collect();
        for pattern in &self.patterns {
            pattern.check(&texts)?;
        }
        Ok(())
    }

    fn nothing_found(&self) -> String {
        let filter: String = self
            .filter
            .iter()
            .map(|(key, pattern)| format!(" whose {key} matches /{pattern}/"))
            .collect();
        match (&self.rule.file, &self.rule.blocks, &self.lines) {
            (Some(file), ..) => format!("{file} has no document{filter}"),
            (_, Some(header), _) => format!(
                "the log has no {} block{filter}",
                header.trim_end_matches(':')
            ),
            (_, _, Some(lines)) => format!("the log has no line that matches /{lines}/"),
            _ => "the log is empty".into(),
        }
    }
}

impl Expectations {
    pub fn compile(rules: &[Rule]) -> Checked<Self> {
        rules
            .iter()
            .map(|rule| Compiled::new(rule).map_err(|cause| format!("{}: {cause}", rule.name)))
            .collect::<Checked<_>>()
            .map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn applying<'a>(&'a self, case: &'a Case) -> impl Iterator<Item = &'a Compiled> {
        self.0.iter().filter(|compiled| compiled.when.covers(case))
    }

    pub fn names_applying<'a>(&'a self, case: &'a Case) -> impl Iterator<Item = &'a str> {
        self.applying(case)
            .map(|compiled| compiled.rule.name.as_str())
    }

    pub fn violations(&self, case: &Case, evidence: &Evidence) -> Vec<Violation> {
        let mut violations = Vec::new();
        for compiled in self.applying(case) {
            if let Err(cause) = compiled.check(case, evidence) {
                let rule = compiled.rule.name.clone();
                let message = format!("{rule}: {cause}");
                violations.push(Violation { rule, message });
            }
        }
        violations
    }
}
