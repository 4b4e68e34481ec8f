//! Transforms, layouts and typed outputs, on kernels of our own in `fixtures/kernels`.

use crate::common::{Place, Ran};
use crate::python;

fn run(place: &Place, kernel: &str, options: &str, flags: &str) -> Ran {
    let options: Vec<String> = options
        .split_whitespace()
        .map(|option| format!("--target-opt {option}"))
        .collect();
    place.run(&format!(
        "run --target fixtures/kernels/{kernel}.py {} --seed 1 --cases 600 --max-macs 100k --jobs 1 --max-findings 1 {flags}",
        options.join(" ")
    ))
}

#[test]
fn winograd_passes_once_it_is_declared_and_a_wrong_term_still_shows() {
    let winograd = |options: &str| run(&Place::new(), "transforms", options, "--only kernel=3");
    winograd("declare=off").exits(1);
    for options in ["tile=2", "tile=4", "tile=6", "tile=4 dtype=f32"] {
        winograd(options).exits(0);
        winograd(&format!("{options} fault=on")).exits(1);
    }
}

#[test]
fn f32_winograd_passes_undeclared_while_narrow_operands_and_a_wrong_term_do_not() {
    let place = Place::new();
    let sizes = r#""kernel":3,"pad_lower":1,"pad_upper":1,"in_channels_per_group":64,"out_channels_per_group":8"#;
    place.write("2.json", format!(r#"{{"field":[20,20],{sizes}}}"#));
    place.write("3.json", format!(r#"{{"field":[8,8,8],{sizes}}}"#));
    // Tiles that are mostly padding have small errors, which say little of the largest.
    place.write(
        "padded.json",
        r#"{"field":[2,13],"kernel":3,"pad_lower":[5,1],"pad_upper":[5,1]}"#,
    );
    let whole = "tile=6 dtype=f32 bits=24 declare=off points=whole";
    run(
        &place,
        "transforms",
        whole,
        "--from padded.json --mutate --cases 100",
    )
    .exits(0);
    for (shape, layer) in [("rank=2 points=whole", "2.json"), ("rank=3", "3.json")] {
        for (mistake, status) in [("", 0), ("operand_bits=11", 1), ("fault=on", 1)] {
            let options = format!("tile=6 dtype=f32 bits=24 declare=off {shape} {mistake}");
            let listed = format!("--from {layer} --max-macs 10M");
            for flags in ["--only kernel=3 --cases 200", &listed] {
                run(&place, "transforms", &options, flags).exits(status);
            }
        }
    }
}

#[test]
fn established_requantisations_pass_and_biased_ones_fail() {
    let place = Place::new();
    for (method, status) in [
        ("twice", 0),
        ("once", 0),
        ("float", 0),
        ("plus_one", 1),
        ("floor", 1),
        ("short", 1),
    ] {
        run(
            &place,
            "rounding",
            &format!("requantize={method}"),
            "--with requantized",
        )
        .exits(status);
    }
}

#[test]
fn a_truncating_store_fails_unless_it_is_declared_and_its_script_shows_that() {
    let place = Place::new();
    let store = |options: &str, out: &str| {
        run(
            &place,
            "rounding",
            options,
            &format!("--only dtype=f16,bf16 --out {out}"),
        )
    };
    store("", "nearest").exits(0);
    store("truncate_from=1 declare=on", "declared").exits(0);
    // The second cannot shrink to one product, so it takes many elements to show.
    for channels in [1, 4] {
        let out = format!("from{channels}");
        store(&format!("truncate_from={channels}"), &out)
            .exits(1)
            .says("toward zero");
        let script = format!("{} {}/repro.py", python(), place.first_finding(&out));
        place.sh(&script).exits(1).says("FAILED");
        let fixed = place
            .read("fixtures/kernels/rounding.py")
            .replace("OPTIONS.update(options)", "pass");
        place.write("fixed.py", fixed);
        place.sh(&format!("{script} fixed.py")).exits(0);
    }
}

#[test]
fn fft_passes_even_when_every_window_lies_in_padding() {
    let place = Place::new();
    run(&place, "transforms", "method=fft dtype=f32", "").exits(0);
    place.write(
        "case.json",
        r#"{"field":[1,1],"kernel":1,"stride":[1,5],"pad_lower":[0,2],"pad_upper":[0,2],"data":{"pattern":"reals"}}"#,
    );
    place
        .run("replay case.json --target fixtures/kernels/transforms.py --target-opt method=fft --target-opt dtype=f32")
        .exits(0);
}

#[test]
fn an_adapter_builds_every_layout_and_its_reproducers_stand_alone() {
    run(&Place::new(), "views", "", "").exits(0);
    for (fault, words) in [
        ("offset", "at an offset"),
        ("type", "wanted type f64"),
        ("shape", "for dw, got"),
    ] {
        let place = Place::new();
        run(&place, "views", &format!("fault={fault}"), "--out run")
            .exits(1)
            .says(words);
        let script = format!("{}/repro.py", place.first_finding("run"));
        assert!(place.read(&script).lines().count() <= 30);
        place
            .sh(&format!("{} {script}", python()))
            .exits(1)
            .says("FAILED");
        place.write(
            "fixed.py",
            place
                .read("fixtures/kernels/views.py")
                .replace("OPTIONS.update(options)", "pass"),
        );
        place
            .sh(&format!("{} {script} fixed.py", python()))
            .exits(0);
    }
}

#[test]
fn a_c_worker_builds_every_layout_and_reports_its_type() {
    let place = Place::new();
    place
        .sh("cc -std=c99 -Wall -Wextra -Werror -O1 -I scripts fixtures/kernels/views.c -o views")
        .exits(0);
    let command = "run --worker ./views --seed 1 --cases 1000 --jobs 1 --max-findings 1";
    place.run(&format!("{command} --out right")).exits(0);
    place
        .run(&format!("{command} --target-opt dtype=half --out wrong"))
        .exits(1)
        .says("wanted type f32 for dx, got f16");
}

#[test]
fn a_training_step_in_pytorch_has_a_short_reproducer() {
    let place = Place::new();
    place.write(
        "sitecustomize.py",
        "import torch\nreal = torch.autograd.grad\n\
         torch.autograd.grad = lambda y, wanted, dy: [g + (len(wanted) == 3) for g in real(y, wanted, dy)]",
    );
    let case = "fixtures/stored/v2/case.json";
    place.run(&format!("replay {case} --target torch")).exits(0);
    place.write(
        "case.json",
        place.read(case).replace(r#","magnitude":"large""#, ""),
    );
    place
        .sh("PYTHONPATH=. convfuzz shrink case.json --target torch --steps 1 --out found")
        .exits(1);
    let script = format!("{} found/*/repro.py", python());
    place.sh(&format!("PYTHONPATH=. {script}")).exits(1);
    place.sh(&script).exits(0);
    assert!(place.sh("cat found/*/repro.py").out.lines().count() <= 30);
}
