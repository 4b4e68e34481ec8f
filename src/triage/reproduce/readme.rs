//! A finding's `README.md`, ready to paste into an issue tracker.

use super::{Script, Setting, joined_case_name, title};
use crate::base::markup::{code_block, markdown};
use crate::format::{commands_showing, native};
use crate::oracle::Test;
use crate::target::Program;
use crate::triage::Finding;
use regex::Regex;
use std::path::{Path, PathBuf};

/// Larger cases are left to the script.
const MAX_LISTED_BYTES: u64 = 4 << 10;

/// The directories that we know to be local. Unlike others, they may have spaces in them.
fn local_directories(setting: &Setting) -> Vec<PathBuf> {
    let mut files = setting.target.flags();
    files.push(setting.program.clone());
    let mut directories: Vec<PathBuf> = files
        .iter()
        .filter_map(|file| Some(Path::new(file).parent()?.to_owned()))
        .collect();
    directories.extend(std::env::current_dir());
    directories.extend(std::env::home_dir());
    directories.push(std::env::temp_dir());
    directories.retain(|directory| directory.is_absolute() && directory.parent().is_some());
    directories.sort_by_key(|directory| std::cmp::Reverse(directory.as_os_str().len()));
    directories
}

/// The text with each absolute path cut down to its file's name.
fn without_paths(text: &str, setting: &Setting) -> String {
    let step = r#"[^\s/"'<>]+/"#;
    let mut starts = Vec::new();
    for directory in local_directories(setting) {
        starts.push(regex::escape(&directory.join("").to_string_lossy()));
    }
    starts.push(format!("/{step}"));
    let pattern = format!(r#"(^|[\s"'`(=\[])(?:{})(?:{step})*"#, starts.join("|"));
    let directories = Regex::new(&pattern).expect("the paths are escaped");
    directories.replace_all(text, "$1").into_owned()
}

fn python_block(text: &str) -> String {
    code_block(text).replacen('\n', "python\n", 1)
}

fn how_to_reproduce(script: &Script, setting: &Setting) -> String {
    let (main, beside) = script.files.split_first().expect("a script has a file");
    let mut text = String::from("\n## Reproduce\n\n");
    if main.name.ends_with(".py") {
        text += &python_block(&String::from_utf8_lossy(&main.bytes));
    } else {
        text += &code_block(&format!("sh {}", main.name));
    }
    if !beside.is_empty() {
        let names: Vec<String> = beside.iter().map(|file| markdown(&file.name)).collect();
        text += &format!("\nFiles that go with the script: {}.\n", names.join(", "));
    }
    let secrets = Vec::from_iter(setting.target.secret_names());
    if !secrets.is_empty() {
        let names = markdown(&crate::base::text::list(&secrets));
        text +=
            &format!("\nSecrets are left out. The script takes {names} from its environment.\n");
    }
    if script.trial.is_untried {
        text += "\nThe run ended before this script could be tried.\n";
    }
    if let Some(problem) = &script.trial.problem {
        let problem = markdown(&without_paths(problem, setting));
        text += &format!("\nThis needs convfuzz. No Python script was kept, because {problem}.\n");
    }
    text
}

fn listed(name: &str, shape: &[usize], values: &[f32]) -> String {
    let values: Vec<String> = values.iter().map(f32::to_string).collect();
    format!("{name} {shape:?}: {}\n", values.join(" "))
}

/// For a script that does not show them.
fn inputs(finding: &Finding, setting: &Setting) -> String {
    let case = finding.failure.case();
    let is_binary = matches!(setting.target.program, Program::Binary { .. });
    // A binary makes its own data.
    if is_binary || case.bytes() > MAX_LISTED_BYTES {
        return String::new();
    }
    let test = Test::new(case, &setting.identity.supports);
    let mut lines = String::new();
    for (name, tensor) in test.inputs().named() {
        lines += &listed(name, &tensor.shape, &tensor.data);
    }
    lines += &listed("wanted", &case.result_shape(), &test.expected().want);
    format!(
        "\n## Inputs\n\nIn row-major order:\n\n{}",
        code_block(&lines)
    )
}

fn symptom(finding: &Finding, script: &Script, setting: &Setting) -> String {
    let failure = &finding.failure;
    let message = without_paths(&failure.message, setting);
    let mut text = format!("\n## Symptom\n\n{}", code_block(&message));
    if !failure.kernels.is_empty() {
        text += &format!("\nThe kernel: {}.\n", markdown(&failure.kernels.join(", ")));
    }
    if !failure.stack.is_empty() {
        let stack = code_block(&failure.stack.join("\n"));
        text += &format!("\nThe native stack, innermost first:\n\n{stack}");
    }
    let Some(mismatch) = &failure.mismatch else {
        return text;
    };
    if let Some(output) = &script.trial.output {
        let output = without_paths(output, setting);
        text += &format!("\nThe script prints:\n\n{}", code_block(&output));
    }
    if mismatch.picture.concat().contains('.') {
        text += &format!(
            "\n{} The result has shape {:?}, and `#` marks where it is wrong:\n\n{}",
            mismatch.location(),
            mismatch.shape,
            code_block(&mismatch.picture.join("\n"))
        );
    }
    text
}

fn joined_cases(finding: &Finding, setting: &Setting) -> String {
    let mut text = String::new();
    for (index, joined) in finding.joined.iter().enumerate() {
        let failure = &joined.failure;
        let message = without_paths(&failure.message, setting);
        let block = code_block(&format!("{}\n{message}", failure.case()));
        text += &format!("\n`{}`:\n\n{block}", joined_case_name(index));
    }
    if !text.is_empty() {
        text.insert_str(0, "\n## Related failures\n");
    }
    text
}

fn versions(finding: &Finding, setting: &Setting) -> String {
    let machine = &setting.machine;
    format!(
        "\n## Versions\n\n- {}\n- CPU: {}\n- System: {} {}\n- convfuzz: {}\n- Finding: {}\n- Seed: {}\n",
        markdown(&without_paths(&setting.target_name(), setting)),
        markdown(&machine.cpu),
        markdown(&machine.os),
        markdown(&machine.arch),
        env!("CARGO_PKG_VERSION"),
        finding.id,
        finding.seed
    )
}

fn other_tools(finding: &Finding, setting: &Setting, rerun: Option<&str>) -> String {
    let failure = &finding.failure;
    let mut text = format!(
        "\n## In other tools\n\nAs a case for `convfuzz replay`:\n\n{}",
        code_block(&native::case_file(&failure.cases))
    );
    if let Some(command) = rerun {
        let command = code_block(&without_paths(command, setting));
        text += &format!("\nThe failure as first found:\n\n{command}");
    }
    let mut commands = String::new();
    for command in commands_showing(failure.case(), |case| finding.trigger.covers(case)) {
        commands += &format!("{command}\n");
    }
    if !commands.is_empty() {
        text += &format!("\nThe same convolution:\n\n{}", code_block(&commands));
    }
    text
}

pub fn render(
    finding: &Finding,
    setting: &Setting,
    script: &Script,
    rerun: Option<&str>,
) -> String {
    let mut text = format!(
        "# {}\n\nSeen in {}. The bug: {}.\n",
        markdown(&title::of(finding, setting)),
        markdown(&without_paths(&setting.target_name(), setting)),
        markdown(&finding.explanation())
    );
    let is_python = script.files[0].name.ends_with(".py");
    text += &how_to_reproduce(script, setting);
    if !is_python {
        let cases = finding.failure.cases.iter();
        let lines: Vec<String> = cases.map(|case| case.with_cost()).collect();
        text += &format!("\nIt runs:\n\n{}", code_block(&lines.join("\n")));
        text += &inputs(finding, setting);
    }
    text += &symptom(finding, script, setting);
    text += &joined_cases(finding, setting);
    text += &versions(finding, setting);
    // A library's maintainer has the script, and no use for our terms.
    if !is_python {
        text += &other_tools(finding, setting, rerun);
    }
    text
}
