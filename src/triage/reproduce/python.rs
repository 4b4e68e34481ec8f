//! `repro.py`: the adapter's own code, the data, and the right answer.

use super::{File, Setting, header};
use crate::case::EveryKey;
use crate::oracle::{Test, Tolerance};
use crate::target::{Kind, Program, library};
use crate::triage::Finding;
use serde_json::{Value, json};
use std::path::Path;

const CHECK: &str = include_str!("../../../scripts/adapters/reproduce.py");
/// Larger tensors go in files beside the script.
const MAX_LITERAL_ELEMENTS: usize = 512;

/// JSON's strings and numbers are Python's too.
fn literal(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(flag) => if *flag { "True" } else { "False" }.into(),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(literal).collect::<Vec<_>>().join(", ")
        ),
        Value::Object(fields) => format!(
            "{{{}}}",
            fields
                .iter()
                .map(|(key, value)| format!("{}: {}", json!(key), literal(value)))
                .collect::<Vec<_>>()
                .join(", ")
        ),
        scalar => scalar.to_string(),
    }
}

fn array(name: &str, shape: &[usize], values: &[f32], files: &mut Vec<File>) -> String {
    if values.len() > MAX_LITERAL_ELEMENTS {
        files.push(File::new(
            &format!("{name}.f32"),
            bytemuck::cast_slice(values),
        ));
        return format!(
            "np.fromfile(os.path.join(os.path.dirname(os.path.abspath(__file__)), \"{name}.f32\"), \"<f4\").reshape({shape:?})"
        );
    }
    let number = |value: &f32| {
        if value.is_finite() {
            value.to_string()
        } else {
            value
                .to_string()
                .to_lowercase()
                .replace("nan", "np.nan")
                .replace("inf", "np.inf")
        }
    };
    format!(
        "np.array([{}], np.float32).reshape({shape:?})",
        values.iter().map(number).collect::<Vec<_>>().join(", ")
    )
}

fn call(index: usize, test: &Test, every_key: bool, files: &mut Vec<File>) -> String {
    let (expected, shape) = (test.expected(), test.case.result_shape());
    let mut array = |name: &str, shape: &[usize], values: &[f32]| {
        array(&format!("{name}{index}"), shape, values, files)
    };
    let mut case = if every_key {
        json!(EveryKey(&test.case))
    } else {
        json!(test.case)
    };
    case.as_object_mut()
        .filter(|_| !every_key)
        .map(|fields| fields.shift_remove("data"));
    let mut text = format!(
        "    {{\n        \"case\": {},\n        \"tensors\": {{\n",
        literal(&case)
    );
    for (name, tensor) in test.inputs().named() {
        text += &format!(
            "            \"{name}\": {},\n",
            array(name, &tensor.shape, &tensor.data)
        );
    }
    text += &format!(
        "        }},\n        \"want\": {},\n",
        array("want", &shape, &expected.want)
    );
    let tolerance = match &expected.tolerance {
        Tolerance::Uniform(tolerance) => tolerance.to_string(),
        Tolerance::Each(tolerances) => array("tolerance", &shape, tolerances),
    };
    text += &format!("        \"tolerance\": {tolerance},\n");
    if !expected.may_be_special.is_empty() {
        text += &format!(
            "        \"may_be_nan\": ({}, {}),\n",
            expected.may_be_special.start, expected.may_be_special.end
        );
    }
    text + "    },\n"
}

pub fn script(finding: &Finding, setting: &Setting, tests: &[Test], runs: u32) -> Vec<File> {
    let spec = &setting.target;
    let options =
        literal(&serde_json::from_str(&spec.options_json(Path::new("."))).unwrap_or_default());
    let adapter = match &spec.program {
        Program::Library { name, .. } => format!(
            "{}\n\n\nsetup({options})",
            library(name)
                .map(|library| library.source_for_reproducer())
                .unwrap_or_default()
        ),
        Program::Adapter { path, .. } => format!(
            "ADAPTER = {}\nsys.path.insert(0, os.path.dirname(ADAPTER))\nadapter = __import__(\"runpy\").run_path(ADAPTER)\n\
             adapter.get(\"setup\", dict)({options})\nrun = adapter[\"run\"]",
            json!(path.to_string_lossy())
        ),
        _ => String::new(),
    };
    let mut text = format!(
        "#!/usr/bin/env python3\n{}import os\nimport sys\n\n",
        header(finding, setting)
    );
    if !spec.heap_variables().is_empty() {
        let heap = literal(&spec.heap_variables().into_iter().collect());
        text += &format!(
            "HEAP = {heap}  # Makes memory bugs show.\nif HEAP.keys() - os.environ.keys():\n    \
             os.execve(sys.executable, [sys.executable, *sys.argv], {{**HEAP, **os.environ}})\n\n"
        );
    }
    let mut files = Vec::new();
    let every_key = matches!(spec.program, Program::Adapter { .. });
    let calls: String = tests
        .iter()
        .enumerate()
        .map(|(index, test)| call(index, test, every_key, &mut files))
        .collect();
    let check = CHECK
        .splitn(3, "\"\"\"")
        .last()
        .unwrap_or(CHECK)
        .trim()
        .replace("import sys\n", "");
    let timeout = spec.timeout_seconds;
    text += &format!(
        "{adapter}\n\n{check}\n\n\nCALLS = [\n{calls}]\nfor call in CALLS{}:\n",
        if runs > 1 {
            format!(" * {runs}")
        } else {
            String::new()
        }
    );
    text += &format!("    result = check(run, call, timeout={timeout})\n");
    if finding.failure.kind == Kind::Nondeterministic {
        text += &format!(
            "    if check(run, call, timeout={timeout}).tobytes() != result.tobytes():\n        sys.exit(\"FAILED: two runs differ\")\n"
        );
    }
    files.insert(0, File::new("repro.py", text + "print(\"passed\")\n"));
    files
}
