//! What real libraries log.

use crate::common::Place;
use crate::{python, worker};
use serde_json::json;

#[test]
fn a_pytorch_models_log_imports_to_its_own_layers() {
    let place = Place::new();
    let imported = place
        .sh(&format!(
            "ONEDNN_VERBOSE=1 {} examples/python/model.py | convfuzz import",
            python()
        ))
        .exits(0)
        .cases();
    let keys = "op batch groups in_channels_per_group out_channels_per_group field kernel stride dilation pad_lower pad_upper \
                output_padding bias";
    let layers: Vec<_> = imported
        .iter()
        .map(|case| {
            keys.split(' ')
                .map(|key| case[key].clone())
                .collect::<serde_json::Value>()
        })
        .collect();
    assert_eq!(
        layers,
        [
            json!([
                "conv",
                2,
                1,
                3,
                16,
                [64, 48],
                [7, 7],
                [2, 2],
                [1, 1],
                [3, 3],
                [3, 3],
                [0, 0],
                false
            ]),
            json!([
                "conv",
                2,
                16,
                1,
                1,
                [32, 24],
                [3, 3],
                [1, 1],
                [2, 2],
                [2, 2],
                [2, 2],
                [0, 0],
                true
            ]),
            json!([
                "conv",
                2,
                4,
                4,
                6,
                [32, 24],
                [1, 5],
                [1, 2],
                [1, 1],
                [0, 2],
                [0, 2],
                [0, 0],
                true
            ]),
            json!([
                "transposed",
                2,
                1,
                24,
                8,
                [32, 12],
                [3, 3],
                [2, 2],
                [1, 1],
                [1, 1],
                [1, 1],
                [1, 1],
                true
            ]),
        ]
    );
}

#[test]
fn a_rule_sees_which_kernel_onednn_chose() {
    let place = Place::new();
    place.write("layer.txt", "mb2ic16oc16ih14kh3ph1");
    let replay = format!(
        "replay layer.txt {} --target-opt verbose=on --expect",
        worker("onednn-worker")
    );
    place
        .run(&format!(
            "{replay} examples/onednn/no-reference-kernel.json"
        ))
        .exits(0);
    // The same rule, asking for what an ordinary layer never gets.
    place.write(
        "opposite.json",
        place
            .read("examples/onednn/no-reference-kernel.json")
            .replace("false", "true"),
    );
    place
        .run(&format!("{replay} opposite.json"))
        .exits(1)
        .says("should be present");
}
