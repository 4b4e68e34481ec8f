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
    for (index, rule) in rules
        .iter_mut()
        .enumerate()
        .filter(|(_, rule)| rule.name.is_empty())
    {
        rule.name = format!("rule {}", index + 1);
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
    /// Each pattern with its name filled in, and whether it must be present.
    patterns: Vec<(Regex, bool)>,
}

#[derive(Default)]
pub struct Expectations(Vec<Compiled>);

type Checked<T> = std::result::Result<T, String>;

fn regex(pattern: &str) -> Checked<Regex> {
    Regex::new(pattern).map_err(|cause| cause.to_string())
}

impl Compiled {
    fn new(rule: &Rule) -> Checked<Self> {
        if rule.equals.is_some() == rule.pattern.is_some() {
            return Err("give either \"equals\" or \"pattern\"".into());
        }
        if [&rule.file, &rule.lines, &rule.blocks]
            .into_iter()
            .flatten()
            .count()
            > 1
        {
            return Err("give only one of \"file\", \"lines\" and \"blocks\"".into());
        }
        if rule.file.as_ref().is_some_and(|file| {
            !matches!(
                Path::new(file).components().collect::<Vec<_>>()[..],
                [Component::Normal(_)]
            )
        }) {
            return Err(
                "\"file\" is a plain name, which the target writes in $CONVFUZZ_ARTIFACTS".into(),
            );
        }
        if let Some(name) = rule
            .overrides
            .keys()
            .find(|name| !rule.names.contains(name))
        {
            return Err(format!(
                "\"overrides\" has {name:?}, which is not in \"names\""
            ));
        }
        if rule.equals.is_some() && rule.present.is_some() {
            return Err("\"present\" goes with \"pattern\"".into());
        }
        if rule
            .pattern
            .as_ref()
            .is_some_and(|pattern| pattern.contains("{name}"))
            == rule.names.is_empty()
        {
            return Err("\"names\" and a \"pattern\" with {name} in it go together".into());
        }
        rule.equals.iter().try_for_each(values::check_placeholder)?;
        let default = rule.present.unwrap_or(true);
        let for_name = |pattern: &str, name: &String| {
            Ok((
                regex(&pattern.replace("{name}", &regex::escape(name)))?,
                *rule.overrides.get(name).unwrap_or(&default),
            ))
        };
        Ok(Self {
            rule: rule.clone(),
            when: Only::parse(&rule.when)
                .map_err(|cause| cause.to_string().replacen("--only", "when", 1))?
                .condition,
            lines: rule.lines.as_deref().map(regex).transpose()?,
            filter: rule
                .filter
                .iter()
                .map(|(key, pattern)| Ok((key.clone(), regex(pattern)?)))
                .collect::<Checked<_>>()?,
            patterns: match &rule.pattern {
                None => Vec::new(),
                Some(pattern) if rule.names.is_empty() => vec![(regex(pattern)?, default)],
                Some(pattern) => rule
                    .names
                    .iter()
                    .map(|name| for_name(pattern, name))
                    .collect::<Checked<_>>()?,
            },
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

    fn check(&self, case: &Case, evidence: &Evidence) -> Checked<()> {
        let mut records = self.records(evidence)?;
        records.retain(|record| {
            self.filter.iter().all(|(key, pattern)| {
                record
                    .get(key)
                    .is_some_and(|value| pattern.is_match(&values::text(value)))
            })
        });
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
        if let Some(wanted) = self
            .rule
            .equals
            .as_ref()
            .and_then(|template| values::requested(template, case))
            && let Some(actual) = selected
                .iter()
                .find(|actual| !values::are_equal(actual, &wanted))
        {
            return Err(format!(
                "requested {}, but the target has {}",
                values::text(&wanted),
                text::excerpt(&values::text(actual), 400)
            ));
        }
        let texts: Vec<String> = selected.into_iter().map(values::text).collect();
        self.patterns
            .iter()
            .try_for_each(|(pattern, must_be_present)| {
                match texts.iter().find(|text| pattern.is_match(text)) {
                    None if *must_be_present => {
                        Err(format!("/{pattern}/ should be present, and is absent"))
                    }
                    Some(found) if !must_be_present => Err(format!(
                        "/{pattern}/ should be absent, and is in: {}",
                        text::excerpt(found, 400)
                    )),
                    _ => Ok(()),
                }
            })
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

    /// The first rule that the evidence breaks.
    pub fn violation(&self, case: &Case, evidence: &Evidence) -> Option<Violation> {
        self.applying(case).find_map(|compiled| {
            let (cause, rule) = (
                compiled.check(case, evidence).err()?,
                compiled.rule.name.clone(),
            );
            Some(Violation {
                message: format!("{rule}: {cause}"),
                rule,
            })
        })
    }
}
