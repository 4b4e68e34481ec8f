//! A case as one line for people.

use super::params::{self, Param};
use super::stages::Action;
use super::tags::Tag;
use super::{AutoPad, Axis, Case, Data, Layout, MODEL_FORMS, Pattern};
use std::fmt;

impl Case {
    /// A per-axis value as `3x3`.
    pub(crate) fn along(&self, param: &Param<Axis>) -> String {
        self.axes
            .iter()
            .map(|axis| (param.get)(axis).to_string())
            .collect::<Vec<_>>()
            .join("x")
    }

    pub(crate) fn with_cost(&self) -> String {
        format!("{self} ({})", crate::base::text::count(self.macs(), "MAC"))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pass = if self.all_passes {
            "all passes"
        } else {
            self.pass.name()
        };
        write!(
            f,
            "{} {pass} {} batch={} groups={}",
            self.op, self.dtype, self.batch, self.groups
        )?;
        write!(
            f,
            " in={} out={}",
            self.in_channels_per_group, self.out_channels_per_group
        )?;
        for param in params::per_axis() {
            if matches!(param.key, "field" | "kernel") || param.is_used(self) {
                write!(f, " {}={}", param.key, self.along(param))?;
            }
        }
        if self.auto_pad != AutoPad::None {
            write!(f, " auto_pad={}", self.auto_pad)?;
        }
        for (name, layout) in [
            ("x", self.layout.x),
            ("w", self.layout.w),
            ("dy", self.layout.dy),
        ] {
            if layout != Layout::Contiguous {
                write!(f, " {name}={layout}")?;
            }
        }
        let forms = MODEL_FORMS.iter().map(|form| form.tag);
        for tag in [Tag::Unbatched].into_iter().chain(forms) {
            if tag.holds(self) {
                write!(f, " {}", tag.name())?;
            }
        }
        if let Some(quantization) = self.quantization {
            write!(f, " {quantization}")?;
        }
        for pre_op in &self.pre_ops {
            write!(f, " {pre_op}")?;
        }
        if let Some(partials) = self.partials {
            write!(f, " partials={partials}")?;
        }
        if self.bias {
            f.write_str(" bias")?;
        }
        for post_op in &self.post_ops {
            write!(f, " {post_op}")?;
            match (post_op.action(), self.pool, self.pointwise_channels) {
                (Action::MaxPool | Action::AveragePool, Some(pool), _) => {
                    write!(f, "={}/{}+{}", pool.kernel, pool.stride, pool.pad)?
                }
                (Action::Pointwise, _, Some(channels)) => write!(f, "={channels}")?,
                _ => {}
            }
        }
        if self.data.pattern != Pattern::Integers {
            write!(f, " data={}", self.data.pattern)?;
        }
        for input in Data::INPUTS {
            for (key, value) in self.data.of(input).settings() {
                write!(f, " {}.{key}={value}", input.name())?;
            }
        }
        if self.own_weights.is_some() {
            f.write_str(" own_weights")?;
        }
        if self.data.channel_scales {
            f.write_str(" channel_scales")?;
        }
        Ok(())
    }
}
