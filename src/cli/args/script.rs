//! The flags of `single_conv_layer_random.py`.

use super::values::{self, InputType};
use crate::base::error::{Error, Result, reject};
use crate::base::text;
use crate::case::Dtype;
use crate::oracle::expect::{self, Rule};
use crate::sample::classic::{ClassicOptions, Generator};
use crate::target::{BinaryOptions, Constraints};
use serde_json::Value;
use std::path::Path;

#[derive(Debug, Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "The classic space")]
pub struct DrawArgs {
    /// The random generator: chacha, or python for the cases of single_conv_layer_random.py [default: chacha]
    #[arg(
        long,
        hide_possible_values = true,
        env = "CONVFUZZ_RNG",
        ignore_case = true,
        hide_env_values = true
    )]
    pub rng: Option<Generator>,
    /// Convolutions per run, which share the budgets; 0 draws 2 to 5 [default: 1]
    #[arg(long, value_name = "N")]
    pub num_convs: Option<i64>,
    /// Tiles to run on [default: drawn]
    // The aliases keep the script's shortest prefixes unambiguous.
    #[arg(long, value_name = "N", aliases = ["t", "ti"])]
    pub tiles_per_ipu: Option<i64>,
    /// Draw 32 to 128 tiles, not 1 to 24
    #[arg(long)]
    pub large: bool,
    /// half or float [default: drawn]
    #[arg(long, value_name = "TYPE", value_parser = values::partials_type)]
    pub partials_type: Option<Dtype>,
    /// all, quarter, half or float [default: all]
    #[arg(long, value_name = "TYPE", value_parser = values::input_type)]
    pub input_type: Option<InputType>,
}

impl DrawArgs {
    pub fn options(&self, binary: &BinaryArgs) -> ClassicOptions {
        ClassicOptions {
            rng: self.rng.unwrap_or_default(),
            num_convs: self.num_convs.unwrap_or(1),
            tiles_per_ipu: self.tiles_per_ipu,
            large: self.large,
            input_type: self.input_type.and_then(|InputType(dtype)| dtype),
            partials_type: self.partials_type,
            with_quarter: binary.device_type.as_deref() == Some("Sim21"),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "With a binary")]
pub struct BinaryArgs {
    /// Passed on; Sim21 also draws the quarter type [default: IpuModel2]
    #[arg(long, value_name = "NAME")]
    pub device_type: Option<String>,
    /// Passed on
    #[arg(long)]
    pub profile: bool,
    /// Give each convolution as --conv=JSON, as multi_conv_layer wants
    #[arg(long)]
    pub json: bool,
    /// Passed on when above 1
    #[arg(long, value_name = "N")]
    pub ipus: Option<i64>,
    /// Passed on when the device is Hw
    #[arg(long, value_name = "N")]
    pub num_determinism_checks: Option<i64>,
    /// Plan constraints for the forward pass
    #[arg(long, value_name = "FILE")]
    pub constraints_file: Option<String>,
    /// Plan constraints for the backward pass
    #[arg(long, value_name = "FILE")]
    pub bwd_constraints_file: Option<String>,
    /// Plan constraints for the weight update
    #[arg(long, value_name = "FILE")]
    pub wu_constraints_file: Option<String>,
    /// Check the debug log against everything that was requested
    #[arg(long)]
    pub ci_test: bool,
}

impl BinaryArgs {
    /// Without `reads_constraints`, the files are only named, as the script does.
    pub fn options(&self, reads_constraints: bool) -> Result<(BinaryOptions, Vec<Rule>)> {
        if self.json && self.ci_test {
            reject!(
                "--json passes no options to the binary, so --ci-test would check nothing; drop one of them"
            );
        }
        let read = |path: &Option<String>| {
            let Some(path) = path.clone().filter(|path| !path.is_empty()) else {
                return Ok(None);
            };
            let content: Option<Value> = reads_constraints
                .then(|| text::read_json(Path::new(&path)))
                .transpose()?;
            if content.as_ref().is_some_and(|content| !content.is_object()) {
                return Err(Error::reading(
                    Path::new(&path),
                    "plan constraints are a JSON object",
                ));
            }
            Ok(Some(Constraints { path, content }))
        };
        let constraints = [
            read(&self.constraints_file)?,
            read(&self.bwd_constraints_file)?,
            read(&self.wu_constraints_file)?,
        ];
        let contents = constraints
            .each_ref()
            .map(|constraints| constraints.as_ref()?.content.as_ref());
        let rules = if self.ci_test {
            expect::ci_test_rules(contents)
        } else {
            Vec::new()
        };
        let options = BinaryOptions {
            device_type: self
                .device_type
                .clone()
                .unwrap_or(BinaryOptions::DEFAULT_DEVICE.into()),
            json: self.json,
            profile: self.profile,
            ipus: self.ipus.unwrap_or(1),
            determinism_checks: self.num_determinism_checks.unwrap_or(0),
            constraints,
            ci_test: self.ci_test,
        };
        Ok((options, rules))
    }

    pub fn warn_of_repeated_flags(&self, options: &ClassicOptions) {
        if options.num_convs != 1 && !self.json {
            crate::cli::console::warn(
                "several convolutions without --json repeat their flags, which the binary refuses; add --json",
            );
        }
    }
}
