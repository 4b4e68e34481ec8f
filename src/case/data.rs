//! What the operands of a case hold. `oracle::data` turns this into tensors.

use super::{Case, Dtype, Input, Magnitude, Pattern, PostOp, Repeats, Sign, Zeros, is_default};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Data {
    pub seed: u64,
    pub pattern: Pattern,
    #[serde(skip_serializing_if = "is_default")]
    pub x: Values,
    #[serde(skip_serializing_if = "is_default")]
    pub w: Values,
    #[serde(skip_serializing_if = "is_default")]
    pub dy: Values,
    #[serde(skip_serializing_if = "is_default")]
    pub bias: Values,
    /// Whether each channel has a power of two of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub channel_scales: bool,
}

/// How one operand departs from the pattern's independent, non-zero values.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Values {
    #[serde(skip_serializing_if = "is_default")]
    pub zeros: Zeros,
    #[serde(skip_serializing_if = "is_default")]
    pub sign: Sign,
    #[serde(skip_serializing_if = "is_default")]
    pub repeats: Repeats,
    #[serde(skip_serializing_if = "is_default")]
    pub magnitude: Magnitude,
}

impl Values {
    /// The keys that are not at their defaults, with their values.
    pub fn settings(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let all = [
            ("zeros", self.zeros.name(), is_default(&self.zeros)),
            ("sign", self.sign.name(), is_default(&self.sign)),
            ("repeats", self.repeats.name(), is_default(&self.repeats)),
            (
                "magnitude",
                self.magnitude.name(),
                is_default(&self.magnitude),
            ),
        ];
        all.into_iter()
            .filter(|(_, _, is_default)| !is_default)
            .map(|(key, value, _)| (key, value))
    }
}

impl Data {
    /// The operands that have `Values`.
    pub const INPUTS: [Input; 4] = [Input::X, Input::W, Input::Dy, Input::Bias];

    pub fn new(seed: u64, pattern: Pattern) -> Self {
        Self {
            seed,
            pattern,
            ..Self::default()
        }
    }

    /// The same seed and pattern, and nothing else.
    pub fn plain(self) -> Self {
        Self::new(self.seed, self.pattern)
    }

    pub fn of(&self, input: Input) -> Values {
        match input {
            Input::X => self.x,
            Input::W => self.w,
            Input::Dy => self.dy,
            Input::Bias => self.bias,
            Input::Residual => Values::default(),
        }
    }

    /// In the order of `INPUTS`.
    pub fn each_mut(&mut self) -> [&mut Values; 4] {
        [&mut self.x, &mut self.w, &mut self.dy, &mut self.bias]
    }

    pub fn any(&self, holds: impl Fn(Values) -> bool) -> bool {
        [self.x, self.w, self.dy, self.bias].into_iter().any(holds)
    }

    pub fn is_scaled(&self) -> bool {
        self.channel_scales || self.any(|values| values.magnitude != Magnitude::Unit)
    }

    pub fn has_subnormals(&self) -> bool {
        self.any(|values| values.magnitude == Magnitude::Subnormal)
    }

    pub fn drop_scales(&mut self) {
        self.channel_scales = false;
        for values in self.each_mut() {
            values.magnitude = Magnitude::Unit;
        }
    }
}

impl Case {
    /// The operand that holds a NaN or an infinity.
    pub(crate) fn special_input(&self) -> Option<Input> {
        match self.data.pattern {
            Pattern::Integers | Pattern::Reals => None,
            Pattern::SpecialWeights => Some(Input::W),
            Pattern::Special if self.reads(Input::X) => Some(Input::X),
            Pattern::Special => Some(Input::Dy),
        }
    }

    pub(crate) fn is_unsigned(&self, input: Input) -> bool {
        // A quantised operand is drawn as a distance from its zero point.
        self.dtype == Dtype::U8
            && self.quantization.is_none()
            && matches!(input, Input::X | Input::Dy)
    }

    /// Resets the data that this pass, type and layout cannot have.
    pub(super) fn drop_unused_data(&mut self) {
        self.drop_unused_weights();
        if self.own_weights.is_some() {
            self.data = Data::new(self.data.seed, Pattern::Reals);
            return;
        }
        if self.batch == 0 {
            self.data = Data::new(self.data.seed, Pattern::Integers);
            return;
        }
        if self.data.pattern == Pattern::SpecialWeights && !self.reads(Input::W) {
            self.data.pattern = Pattern::Special;
        }
        let is_eight_bit = self.dtype.bytes() == 1;
        let is_broadcast = self.layout.dy.is_broadcast();
        // Libraries differ, legitimately, on what ReLU makes of NaN.
        let has_no_place_for_nan = is_eight_bit
            || self.post_ops.contains(&PostOp::Relu)
            || self.has_neighbours()
            || (is_broadcast && self.special_input() == Some(Input::Dy));
        if self.special_input().is_some() && has_no_place_for_nan {
            self.data.pattern = Pattern::Integers;
        }
        // A neighbour's constants have magnitudes near 1.
        if is_eight_bit || self.has_neighbours() {
            self.data.drop_scales();
        }
        if is_broadcast {
            self.data.channel_scales = false;
        }
        let usable = Data::INPUTS.map(|input| self.usable_values(input));
        for (values, usable) in self.data.each_mut().into_iter().zip(usable) {
            *values = usable;
        }
    }

    fn usable_values(&self, input: Input) -> Values {
        let mut values = self.data.of(input);
        if !self.reads(input) {
            return Values::default();
        }
        let is_broadcast = input == Input::Dy && self.layout.dy.is_broadcast();
        values.zeros = match values.zeros {
            _ if is_broadcast => Zeros::None,
            Zeros::Negative if self.dtype.bytes() == 1 => Zeros::Scattered,
            Zeros::TwoOfFour if input != Input::W => Zeros::Scattered,
            Zeros::Filters | Zeros::Channels if input == Input::Bias => Zeros::Scattered,
            Zeros::Filters if input != Input::W => Zeros::Channels,
            // Such a filter has only one channel to lose.
            Zeros::Channels if input == Input::W && self.in_channels_per_group == 1 => {
                Zeros::Filters
            }
            zeros => zeros,
        };
        if self.is_unsigned(input) {
            values.sign = Sign::Mixed;
        }
        if values.repeats == Repeats::Filters && input != Input::W {
            values.repeats = Repeats::None;
        }
        // Tensors travel as f32, which cannot hold a subnormal f64.
        let has_no_subnormals =
            self.dtype == Dtype::F64 || is_broadcast || self.special_input().is_some();
        values.magnitude = match values.magnitude {
            // A bias takes the scale of the sums that it is added to.
            _ if input == Input::Bias => Magnitude::Unit,
            Magnitude::Subnormal if has_no_subnormals => Magnitude::Small,
            magnitude => magnitude,
        };
        values
    }
}
