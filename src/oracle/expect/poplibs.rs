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

/// With any of these, the backward pass gets a plan of its own.
const OWN_BACKWARD_PLAN: [&str; 3] = ["preplan", "create_input", "in_channels != out_channels"];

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
            // A later pass may reuse the forward plan. Constraints prevent that only for the weight update.
            optional: pass == Pass::BwdData || (pass != Pass::Fwd && constraints.is_none()),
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
        if let (Pass::BwdData, Some(constraints)) = (pass, constraints) {
            for condition in OWN_BACKWARD_PLAN {
                let mut required = rule("planConstraints", constraints.clone());
                required.name += &format!(", with {condition}");
                required.when.push(condition.into());
                required.optional = false;
                rules.push(required);
            }
        }
    }
    rules.push(Rule {
        name: "the debug log".into(),
        pattern: Some("pass".into()),
        ..any_block
    });
    rules
}
