//! The command line of `convfuzz layer`.

use crate::base::text;
use crate::builtin::faults::Faults;
use crate::builtin::placement::{DEFAULT_TILE_BYTES, Location, Placement};
use crate::builtin::plan::Constraints;
use crate::case::{Case, Dtype, Pass};
use crate::format::poplibs::Flags;
use serde_json::{Value, json};

pub const HELP: &str = "\
The built-in conv binary: a CPU implementation with the command lines of PopLibs' single_conv_layer
and multi_conv_layer. It is no IPU simulator. It computes each pass, checks it against the reference,
and exits 0, 1 (wrong, or bad flags) or 77 (the tensors do not fit on the tiles).

Usage: convfuzz layer --field SHAPE --input-channels N --output-channels N [FLAGS]
       convfuzz layer --conv JSON [--conv JSON]... [--bwd]

A SHAPE is {1,2}, or one number for every axis. Channels are per group.

Geometry:  --batch-size --conv-groups --kernel-size --stride --in-dilation --kernel-dilation
           --flip-input --flip-kernel --bias, and with or without -lower and -upper:
           --padding --truncation --kernel-padding --kernel-truncation --output-padding --output-truncation
Types:     --data-type --input-type --output-type (quarter, half or float)
Passes:    --single-phase all|fwd|bwd|wu  --inference-only  --plan-only  --compile-only
Plan:      --tiles-per-ipu --ipus --convolution-options JSON --report-plan --profile
           --fwd-plan-constraints JSON or --fwd-plan-constraints-file FILE, and the same for bwd and wu
Memory:    --tile-memory BYTES  --write-plan FILE  --tensor-location NAME=off-chip
           --activations-location, --weights-location, --accumulators-location on-chip|off-chip
Checks:    --device-type Hw --num-determinism-checks N
Faults:    --fault NAME[,NAME]  (--fault list names them)
Accepted and without effect: --tolerance --absolute-tolerance --enable-convolution-reuse
           --use-create-input --use-create-output --preplan
           --ignore-data --input-load-width --workers-per-tile --profile-dir --report-var-storage --test-planner* --fp8-*

POPLIBS_LOG_LEVEL=DEBUG logs the options of each pass to standard error.

Example: convfuzz layer --field {8,8} --kernel-size 3 --input-channels 4 --output-channels 8 --profile";

/// Flags about the device, its profile or its number formats.
const WITHOUT_EFFECT: [&str; 19] = [
    "enable-convolution-reuse",
    "ignore-data",
    "input-load-width",
    "workers-per-tile",
    "profile-dir",
    "report-var-storage",
    "test-planner",
    "test-planner-existing-profile",
    "test-planner-simulated-execution-file",
    "test-planner-report-all-tiles",
    "test-planner-report-all-serial-splits",
    "test-planner-report-verbose",
    "test-planner-print-vars",
    "fp8-scale-fwd",
    "fp8-scale-weights",
    "fp8-scale-bwd",
    "fp8-format-fwd",
    "fp8-format-weights",
    "fp8-format-bwd",
];

pub struct Layer {
    pub cases: Vec<Case>,
    pub constraints: [Value; 3],
    pub faults: Faults,
    pub placement: Placement,
    pub tile_bytes: u64,
    pub ipus: u64,
    pub determinism_checks: u64,
    pub is_inference: bool,
    pub plans_only: bool,
    pub reports_plan: bool,
    pub profiles: bool,
    pub plan_path: Option<String>,
}

fn at_least(least: u64, flags: &mut Flags, name: &str) -> Result<Option<u64>, String> {
    let Some(number) = flags.take_number(name)? else {
        return Ok(None);
    };
    match u64::try_from(number) {
        Ok(number) if number >= least => Ok(Some(number)),
        _ => Err(format!("--{name} cannot be {number}")),
    }
}

fn constraints(flags: &mut Flags, phase: &str) -> Result<Value, String> {
    let inline = flags.take_with(&format!("{phase}-plan-constraints"), |name, json| {
        serde_json::from_str(json).map_err(|cause| format!("{name}: {cause}"))
    })?;
    let from_file = flags.take_with(&format!("{phase}-plan-constraints-file"), |_, path| {
        text::read_json(path.as_ref()).map_err(|cause| cause.to_string())
    })?;
    if inline.is_some() && from_file.is_some() {
        return Err(format!(
            "give --{phase}-plan-constraints or its file, not both"
        ));
    }
    let constraints = inline.or(from_file).unwrap_or(json!({}));
    Constraints::parse(&constraints)?;
    Ok(constraints)
}

fn location(flags: &mut Flags, kind: &str) -> Result<Location, String> {
    let location = flags.take_with(&format!("{kind}-location"), Location::parse)?;
    Ok(location.unwrap_or_default())
}

fn placement(flags: &mut Flags) -> Result<Placement, String> {
    let mut placement = Placement {
        activations: location(flags, "activations")?,
        weights: location(flags, "weights")?,
        accumulators: location(flags, "accumulators")?,
        ..Placement::default()
    };
    for list in flags.take_all("tensor-location") {
        for setting in list.split(',') {
            let (name, location) = setting
                .split_once(['=', ':'])
                .ok_or("write --tensor-location as NAME=off-chip")?;
            let location = Location::parse("--tensor-location", location)?;
            placement.overrides.insert(name.to_owned(), location);
        }
    }
    Ok(placement)
}

fn cases(flags: &mut Flags) -> Result<Vec<Case>, String> {
    let is_forward_only = flags.peek("conv").is_some();
    let mut cases = flags.take_cases()?;
    for case in &mut cases {
        if case.all_passes && is_forward_only {
            *case = case.in_pass(Pass::Fwd);
        }
        if case.dtype == Dtype::Fp8 && case.pass == Pass::BwdWeights {
            return Err("quarter input has no weight update".into());
        }
    }
    Ok(cases)
}

impl Layer {
    pub fn parse(arguments: &[String]) -> Result<Self, String> {
        let mut flags = Flags::parse(arguments)?;
        let is_inference = flags.clone().take_bool("inference-only")?.unwrap_or(false);
        let cases = cases(&mut flags)?;
        let plans_only = flags.take_bool("plan-only")?.unwrap_or(false);
        let layer = Self {
            cases,
            constraints: [
                constraints(&mut flags, "fwd")?,
                constraints(&mut flags, "bwd")?,
                constraints(&mut flags, "wu")?,
            ],
            faults: Faults::parse(&flags.take_all("fault").join(","))?,
            placement: placement(&mut flags)?,
            tile_bytes: at_least(1, &mut flags, "tile-memory")?.unwrap_or(DEFAULT_TILE_BYTES),
            ipus: at_least(1, &mut flags, "ipus")?.unwrap_or(1),
            determinism_checks: at_least(0, &mut flags, "num-determinism-checks")?.unwrap_or(0),
            is_inference,
            plans_only: plans_only | flags.take_bool("compile-only")?.unwrap_or(false),
            reports_plan: flags.take_bool("report-plan")?.unwrap_or(false),
            profiles: flags.take_bool("profile")?.unwrap_or(false),
            plan_path: flags.take("write-plan")?,
        };
        if flags.take("device-type")?.as_deref() != Some("Hw") && layer.determinism_checks > 0 {
            return Err("determinism checks need --device-type Hw".into());
        }
        // Our check derives its own bounds, and a looser one would only hide bugs.
        for name in ["tolerance", "absolute-tolerance"] {
            flags.take_with(name, |name, text| {
                text.parse::<f64>()
                    .map_err(|_| format!("{name} is {text:?}, which is not a number"))
            })?;
        }
        let updates_weights = |case: &Case| case.passes().contains(&Pass::BwdWeights);
        if layer.determinism_checks > 0 && !layer.cases.iter().all(updates_weights) {
            return Err("determinism checks need a weight update".into());
        }
        for name in WITHOUT_EFFECT {
            flags.take_all(name);
        }
        if let Some(name) = flags.first_left() {
            return Err(format!(
                "unknown flag --{name}; see `convfuzz layer --help`"
            ));
        }
        Ok(layer)
    }
}
