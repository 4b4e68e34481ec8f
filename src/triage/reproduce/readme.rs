//! A finding's `README.md`, ready to paste into an issue tracker.

use super::Setting;
use crate::base::markup::{code_block, markdown};
use crate::format::{equivalent_commands, native};
use crate::triage::Finding;

pub fn render(finding: &Finding, setting: &Setting, script: &str, rerun: Option<&str>) -> String {
    let (failure, identity, machine) = (&finding.failure, &setting.identity, &setting.machine);
    let target = markdown(format!("{} {}", identity.name, identity.version).trim());
    let mut text = format!(
        "# {} in {target} ({})\n\n## Symptom\n\n{}",
        failure.kind.name(),
        finding.id,
        code_block(&failure.message)
    );
    if let Some(mismatch) = &failure.mismatch {
        text += &format!(
            "\n{} The result has shape {:?}, and `#` marks where it is wrong:\n\n",
            mismatch.location(),
            mismatch.shape
        );
        text += &code_block(&mismatch.picture.join("\n"));
    }
    text += &format!(
        "\n## Trigger\n\nThe bug: {}.\n\n",
        markdown(&finding.explanation(&identity.supports))
    );
    text += &code_block(
        &failure
            .cases
            .iter()
            .map(|case| case.with_cost() + "\n")
            .collect::<String>(),
    );
    let runner = if script.ends_with(".py") {
        "python3"
    } else {
        "sh"
    };
    text += &format!(
        "\n## Reproduce\n\nIn this directory, each of these exits non-zero while the bug is there:\n\n{}",
        code_block(&format!("{runner} {script}\nconvfuzz replay ."))
    );
    if let Some(command) = rerun {
        text += &format!(
            "\nThe failure as first found, from seed {}:\n\n{}",
            finding.seed,
            code_block(command)
        );
    }
    let commands: String = equivalent_commands(failure.case())
        .into_iter()
        .map(|(_, command)| command + "\n")
        .collect();
    if !commands.is_empty() {
        text += &format!(
            "\nThe same convolution in other tools:\n\n{}",
            code_block(&commands)
        );
    }
    text += &format!(
        "\n## Versions\n\n- Target: {target}\n- CPU: {}\n",
        markdown(&machine.cpu)
    );
    text += &format!(
        "- System: {} {}\n- convfuzz: {}\n- Seed: {}\n",
        markdown(&machine.os),
        markdown(&machine.arch),
        env!("CARGO_PKG_VERSION"),
        finding.seed
    );
    text + &format!(
        "\n## Case\n\n{}",
        code_block(&native::case_file(&failure.cases))
    )
}
