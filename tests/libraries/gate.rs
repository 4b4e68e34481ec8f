//! What the gate needs from a long-lived worker, and workers from the first release.

use crate::common::Place;

#[test]
fn a_sticky_error_is_one_finding_and_costs_no_other_case() {
    let place = Place::new();
    let adapter = place.read("fixtures/stored/v1/adapter.py");
    for (name, memory) in [("plain", "[]"), ("sticky", "BROKEN")] {
        let body = format!(
            "BROKEN = []\nright = run\n\
             def run(case, tensors):\n    broken = {memory}\n    \
             if broken: raise RuntimeError('CUDA error: an earlier launch failed')\n    \
             if case['stride'][1] == 3: broken.append(1); raise RuntimeError('CUDA error: illegal access')\n    \
             return right(case, tensors)\n"
        );
        // One name for both, since an id depends on it.
        place.write("kernel.py", format!("{adapter}\n{body}"));
        place
            .run(&format!(
                "run --target kernel.py --seed 1 --cases 300 --out {name}"
            ))
            .exits(1)
            .says("1 new finding;");
    }
    assert_eq!(place.totals("sticky"), place.totals("plain"));
}

#[test]
fn an_adapter_and_a_worker_from_the_first_release_still_pass() {
    let place = Place::new();
    place
        .sh("cc -O1 fixtures/stored/v1/worker/conv1d.c -o old")
        .exits(0);
    for target in ["--target fixtures/stored/v1/adapter.py", "--worker ./old"] {
        place
            .run(&format!("run {target} --seed 1 --cases 500"))
            .exits(0)
            .says("500 passed");
    }
}
