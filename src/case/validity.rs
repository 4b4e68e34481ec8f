//! Which cases are convolutions, and how to make a nearly valid one valid.

use super::params::{AXIS_PARAMS, COUNTS};
use super::{AutoPad, Axis, Case, Dtype, Op, Pass};

/// Twice what any library offers.
pub const MAX_RANK: usize = 6;
/// Far above any memory, and low enough that byte counts cannot overflow.
const MAX_ELEMENTS: u64 = 1 << 48;
const MAX_MACS: u64 = 1 << 62;

fn require(holds: bool, message: &str) -> Result<(), String> {
    if holds {
        Ok(())
    } else {
        Err(message.to_owned())
    }
}

impl AutoPad {
    fn on_axis(self, index: usize) -> Self {
        match self {
            Self::Causal if index > 0 => Self::SameUpper,
            mode => mode,
        }
    }
}

impl Case {
    pub(crate) fn validate(&self) -> Result<(), String> {
        self.check_ranges()?;
        for (index, axis) in self.axes.iter().enumerate() {
            self.check_axis(axis, self.auto_pad.on_axis(index))
                .map_err(|cause| format!("axis {index}: {cause}"))?;
        }
        self.check_quantization()?;
        self.check_stages()?;
        self.check_settings()?;
        self.check_cost()
    }

    fn check_settings(&self) -> Result<(), String> {
        self.check_model_forms()?;
        require(
            self.pass.takes_bias() || !self.bias,
            "bias applies to training and fwd only",
        )?;
        require(
            self.batch == 1 || !self.unbatched,
            "unbatched needs batch to be 1",
        )?;
        require(
            self.pass == Pass::Fwd || !self.all_passes,
            "all_passes needs pass to be fwd",
        )?;
        require(
            matches!(self.partials, None | Some(Dtype::F16 | Dtype::F32)),
            "partials must be f16 or f32",
        )?;
        require(
            self.plan.is_none_or(|plan| plan.tiles > 0),
            "plan.tiles must be at least 1",
        )
    }

    fn check_cost(&self) -> Result<(), String> {
        // An empty batch must not hide sizes that overflow.
        let one_sample_or_more = Self {
            batch: self.batch.max(1),
            ..self.clone()
        };
        require(
            one_sample_or_more
                .elements()
                .iter()
                .all(|&count| count <= MAX_ELEMENTS),
            "a tensor is over the limit of 2^48 elements",
        )?;
        require(
            one_sample_or_more.macs() <= MAX_MACS,
            "the case is over the limit of 2^62 MACs",
        )
    }

    /// Must hold before any arithmetic on the geometry.
    pub(crate) fn check_ranges(&self) -> Result<(), String> {
        if !(1..=MAX_RANK).contains(&self.rank()) {
            return Err(format!(
                "the rank is {}, and must be from 1 to {MAX_RANK}",
                self.rank()
            ));
        }
        for param in &COUNTS {
            param.check((param.get)(self))?;
        }
        for axis in &self.axes {
            for param in &AXIS_PARAMS {
                param.check((param.get)(axis))?;
            }
        }
        Ok(())
    }

    fn check_axis(&self, axis: &Axis, auto_pad: AutoPad) -> Result<(), String> {
        require(axis.kept_inputs() >= 1, "truncation leaves no input")?;
        require(axis.kept_taps() >= 1, "truncation leaves no kernel")?;
        match self.op {
            Op::Conv => {
                require(
                    axis.output_padding == 0,
                    "output_padding needs op to be transposed",
                )?;
                require(
                    axis.cropped() < axis.dilated_input(),
                    "negative padding leaves no input",
                )?;
                require(
                    axis.dense_windows() >= 1,
                    "the dilated kernel is larger than the padded input",
                )?;
            }
            Op::Transposed => {
                require(
                    !axis.has_extra_transforms(),
                    "a transposed convolution takes only stride, dilation and padding",
                )?;
                let limit = axis.stride.max(axis.dilation);
                require(
                    axis.output_padding < limit,
                    "output_padding must be smaller than the stride or the dilation",
                )?;
                require(axis.output(self.op) >= 1, "padding leaves no output")?;
            }
        }
        self.check_auto_pad(axis, auto_pad)
    }

    fn check_auto_pad(&self, axis: &Axis, auto_pad: AutoPad) -> Result<(), String> {
        if auto_pad == AutoPad::None {
            return Ok(());
        }
        require(
            !axis.has_extra_transforms(),
            "auto_pad combines only with stride and dilation",
        )?;
        match axis.automatic_padding(self.op, auto_pad) {
            None if auto_pad == AutoPad::Causal => {
                Err("auto_pad causal needs op to be conv".into())
            }
            None if self.op == Op::Conv => {
                Err("auto_pad output_shape needs op to be transposed".into())
            }
            None => Err(
                "auto_pad is ambiguous with output_padding or a kernel shorter than the stride"
                    .into(),
            ),
            Some(pads) if pads == (axis.pad_lower, axis.pad_upper) => Ok(()),
            Some((lower, upper)) => Err(format!(
                "auto_pad gives pad_lower {lower} and pad_upper {upper}"
            )),
        }
    }

    pub(crate) fn apply_auto_pad(&mut self) {
        for (index, axis) in self.axes.iter_mut().enumerate() {
            if let Some((lower, upper)) =
                axis.automatic_padding(self.op, self.auto_pad.on_axis(index))
            {
                axis.pad_lower = lower;
                axis.pad_upper = upper;
            }
        }
    }

    /// Brings dependent values into line after an edit. `None` if that is not enough.
    pub(crate) fn repaired(mut self) -> Option<Self> {
        self.check_ranges().ok()?;
        if self.op == Op::Conv && self.auto_pad == AutoPad::OutputShape {
            self.auto_pad = AutoPad::None;
        }
        self.drop_unused_quantization();
        self.drop_unused_stages();
        self.repair_pre_pad();
        for axis in &mut self.axes {
            axis.kernel += (1 - axis.kept_taps()).max(0);
            let most = if self.op == Op::Transposed {
                axis.stride.max(axis.dilation) - 1
            } else {
                0
            };
            axis.output_padding = axis.output_padding.min(most);
        }
        self.apply_auto_pad();
        for axis in &mut self.axes {
            axis.grow_to_fit(self.op);
        }
        self.check_ranges().ok()?;
        self.repair_pool();
        self.drop_unused();
        self.validate().ok()?;
        Some(self)
    }
}
