//! `--ci-test`: the rules that PopLibs' debug log must meet.

use super::Rule;
use crate::case::Pass;
use serde_json::Value;

pub const LOG_ENVIRONMENT: [(&str, &str); 3] = [
    ("POPLIBS_LOG_LEVEL", "DEBUG"),
    ("CLICOLOR", "0"),
    ("CLICOLOR_FORCE", "0"),
];
/// These would divert or silence the log.
pub const LOG_ENVIRONMENT_TO_CLEAR: [&str; 2] = ["POPLIBS_LOG_DEST", "POPLIBS_POPLIN_LOG_LEVEL"];

/// `constraints` holds what was requested for the forward, backward and weight-update passes.
pub fn ci_test_rules(constraints: [Option<&Value>; 3]) -> Vec<Rule> {
    let any_block = Rule {
        blocks: Some("Options:".into()),
        may_go_unused: true,
        ..Rule::default()
    };
    let mut rules = Vec::new();
    for ((&pass, logged), constraints) in Pass::OF_LAYER
        .iter()
        .zip(["FWD", "BWD", "WU"])
        .zip(constraints)
    {
        let rule = |field: &str, equals: Value| Rule {
            name: format!("{field} in the {logged} pass"),
            when: vec![format!("pass={pass}")],
            filter: [("pass".into(), format!("_{logged}$"))].into(),
            select: vec![field.into()],
            equals: Some(equals),
            // Only the forward pass is sure to be planned, unless constraints were given.
            optional: pass != Pass::Fwd && constraints.is_none(),
            ..any_block.clone()
        };
        rules.push(rule("partialsType", "{case.effective_partials}".into()));
        rules.push(rule(
            "use128BitConvUnitLoad",
            "{case.plan.load_128_bit}".into(),
        ));
        rules.push(rule("remapOutputTensor", "{case.plan.remap_output}".into()));
        rules.extend(constraints.map(|constraints| Rule {
            may_go_unused: false,
            ..rule("planConstraints", constraints.clone())
        }));
    }
    rules.push(Rule {
        name: "the debug log".into(),
        pattern: Some("pass".into()),
        ..any_block
    });
    rules
}
