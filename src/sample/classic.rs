//! The space of `single_conv_layer_random.py`. Every draw, and its order, is fixed for good.

use super::random::{self, Draw, Stream, Weights};
use crate::base::error::{Result, reject};
use crate::base::hash::mix;
use crate::case::condition::{Choice, Clause, Condition};
use crate::case::tags::{Role, Tag};
use crate::case::{Axis, Case, Dtype, Op, PlanOptions};
use num_bigint::BigUint;
use serde::{Deserialize, Serialize};
use std::sync::{LazyLock, OnceLock};

/// The script's budgets, which the convolutions of one seed share.
const MAX_FLOPS: f64 = 500_000.0;
const MAX_FLOPS_PER_TILE: f64 = 50_000.0;
const MAX_CHANNELS: usize = 512;
/// More would not fit on one command line on macOS.
const MAX_CONVS: i64 = 1000;
/// A few seconds here, and about ten minutes of the script.
const MAX_DRAWS: u32 = 10_000_000;
/// The features that the script's cases can have.
const FEATURES: [Tag; 9] = [
    Tag::Groups,
    Tag::Stride,
    Tag::Dilation,
    Tag::Padding,
    Tag::AsymmetricPadding,
    Tag::InputDilation,
    Tag::KernelPadding,
    Tag::Bias,
    Tag::Partials,
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Generator {
    #[default]
    Chacha,
    /// CPython's, so that a seed gives the script's own command
    Python,
}

/// The script's flags that affect what is drawn.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClassicOptions {
    pub rng: Generator,
    pub num_convs: i64,
    pub tiles_per_ipu: Option<i64>,
    pub large: bool,
    pub input_type: Option<Dtype>,
    pub partials_type: Option<Dtype>,
    /// The device is `Sim21`, which has the quarter type.
    pub with_quarter: bool,
}

impl Default for ClassicOptions {
    fn default() -> Self {
        Self {
            rng: Generator::Chacha,
            num_convs: 1,
            tiles_per_ipu: None,
            large: false,
            input_type: None,
            partials_type: None,
            with_quarter: false,
        }
    }
}

struct Tables {
    tiles: Weights,
    multiple: Weights,
    batch: Weights,
    groups: Weights,
    field: Weights,
    kernel: Weights,
    kernel_pad: Weights,
    /// Ratio 0.5, by the number of options less one.
    halving: [Weights; 6],
    /// By the channel multiple.
    channels: Vec<OnceLock<Box<Weights>>>,
}

static TABLES: LazyLock<Tables> = LazyLock::new(|| Tables {
    tiles: Weights::new([0.3, 0.4, 0.3]),
    multiple: Weights::new([0.25, 0.25, 0.5]),
    batch: Weights::geometric(16, 0.4),
    groups: Weights::geometric(8, 0.4),
    field: Weights::geometric(256, 0.9),
    kernel: Weights::geometric(16, 0.7),
    kernel_pad: Weights::geometric(4, 0.3),
    halving: std::array::from_fn(|index| Weights::geometric(index + 1, 0.5)),
    channels: (0..=MAX_CHANNELS / 2).map(|_| OnceLock::new()).collect(),
});

impl Tables {
    fn halving(&self, rng: &mut impl Draw, low: i64, high: i64) -> i64 {
        low + rng.weighted(&self.halving[(high - low) as usize]) as i64
    }

    fn channels(&self, rng: &mut impl Draw, multiple: usize) -> i64 {
        let weights = self.channels[multiple].get_or_init(|| {
            // Not `powi`, whose last bit depends on the platform.
            let ratio = (0..multiple).fold(1.0, |power, _| power * 0.9);
            Box::new(Weights::geometric(MAX_CHANNELS / multiple, ratio))
        });
        ((rng.weighted(weights) + 1) * multiple) as i64
    }
}

impl ClassicOptions {
    pub fn validate(&self) -> Result<()> {
        if let Some(tiles) = self.tiles_per_ipu.filter(|&tiles| tiles < 1) {
            reject!(
                "--tiles-per-ipu {tiles} leaves no budget, at {MAX_FLOPS_PER_TILE} FLOPs per tile; use at least 1"
            );
        }
        if self.num_convs > MAX_CONVS {
            reject!(
                "--num-convs {} splits the budget of {MAX_FLOPS} FLOPs too finely; use at most {MAX_CONVS}",
                self.num_convs
            );
        }
        Ok(())
    }

    /// The convolutions of one seed. Those that `wanted` refuses are drawn again.
    pub fn draw(&self, seed: &BigUint, wanted: &dyn Fn(&Case) -> bool) -> Result<Vec<Case>> {
        self.validate()?;
        let mut cases = match self.rng {
            Generator::Chacha => self.draw_from(
                &mut random::chacha_from_bytes(&seed.to_bytes_le(), Stream::Classic),
                wanted,
            ),
            Generator::Python => self.draw_from(&mut random::python(seed), wanted),
        }?;
        let mut data_seed = seed.iter_u64_digits().next().unwrap_or(0);
        for case in &mut cases {
            data_seed = mix(data_seed) >> 32;
            case.data.seed = data_seed;
        }
        Ok(cases)
    }

    /// Refuses at once what the script never draws, where searching for it would take seconds.
    pub fn check_selectable(&self, only: &Condition) -> Result<()> {
        let mut dtypes = vec![Dtype::F32, Dtype::F16];
        if self.with_quarter || self.input_type == Some(Dtype::Fp8) {
            dtypes.push(Dtype::Fp8);
        }
        let is_lacking = |tag: Tag| match tag.role() {
            Role::Dtype => !dtypes.iter().any(|dtype| dtype.name() == tag.name()),
            Role::Feature => !FEATURES.contains(&tag),
            _ => tag == Tag::Rank1,
        };
        for clause in &only.clauses {
            let is_impossible = match clause {
                Clause::Has(tag) => is_lacking(*tag),
                Clause::Choice(Choice::Dtype(wanted)) => {
                    !wanted.iter().any(|dtype| dtypes.contains(dtype))
                }
                Clause::Choice(Choice::Op(wanted)) => !wanted.contains(&Op::Conv),
                _ => false,
            };
            if is_impossible {
                reject!(
                    "the classic space has no case with {clause}: it draws ordinary 2-D and 3-D convolutions in f32 and f16, and fp8 with --input-type quarter; try --space wide"
                );
            }
        }
        Ok(())
    }

    fn draw_from(&self, rng: &mut impl Draw, wanted: &dyn Fn(&Case) -> bool) -> Result<Vec<Case>> {
        let tile_counts = if self.large {
            [32, 64, 128]
        } else {
            [1, 16, 24]
        };
        let tiles = self
            .tiles_per_ipu
            .unwrap_or_else(|| tile_counts[rng.weighted(&TABLES.tiles)]) as u64;
        let convs = if self.num_convs > 0 {
            self.num_convs as usize
        } else {
            2 + rng.below(4) as usize
        };
        let budget = MAX_FLOPS / convs as f64;
        let tile_budget = MAX_FLOPS_PER_TILE / convs as f64 * tiles as f64;

        let mut cases = Vec::with_capacity(convs);
        let mut case = Case {
            bias: true,
            all_passes: true,
            ..Case::new(Vec::with_capacity(3))
        };
        for _ in 0..MAX_DRAWS {
            self.redraw(rng, tiles, &mut case);
            if fits(&case, budget, tile_budget) && wanted(&case) {
                if cases.len() + 1 == convs {
                    cases.push(case);
                    return Ok(cases);
                }
                cases.push(case.clone());
            }
        }
        reject!(
            "too few classic convolutions fit the selection and the budget of {:.0} FLOPs each; \
             lower --num-convs, raise --tiles-per-ipu or relax --only and --max-macs",
            budget.min(tile_budget)
        )
    }

    fn draw_types(&self, rng: &mut impl Draw, symmetric: bool) -> (Dtype, Dtype) {
        use Dtype::{F16, F32, Fp8};
        let pairs: &[(Dtype, Dtype)] = match (self.input_type, self.with_quarter) {
            (Some(F32), _) => &[(F32, F32)],
            (Some(F16), _) => &[(F16, F16), (F16, F32)],
            (Some(_), _) => &[(Fp8, F16)],
            (None, true) => &[(F32, F32), (F16, F16), (Fp8, F16), (F16, F32)],
            (None, false) => &[(F32, F32), (F16, F16), (F16, F32)],
        };
        // The last pair is half with float partials, which a symmetric convolution never gets.
        let mut choices = pairs.len() as u32;
        if symmetric && choices > 1 {
            choices -= 1;
        }
        let (dtype, partials) = pairs[rng.below(choices) as usize];
        (dtype, self.partials_type.unwrap_or(partials))
    }

    /// Overwrites `case`, because most draws are over budget and allocating would dominate.
    fn redraw(&self, rng: &mut impl Draw, tiles: u64, case: &mut Case) {
        let tables = &*TABLES;
        let symmetric = rng.below(100) > 70;
        let (dtype, partials) = self.draw_types(rng, symmetric);
        let mut plan = PlanOptions {
            tiles,
            ..PlanOptions::default()
        };
        for switch in plan.switches() {
            *switch = rng.below(2) == 0;
        }
        case.dtype = dtype;
        case.partials = Some(partials);
        case.plan = Some(plan);

        case.batch = 1 + rng.weighted(&tables.batch) as i64;
        let groups = 1 + rng.weighted(&tables.groups);
        let multiples = match dtype {
            Dtype::F32 => [1, 2, 4],
            Dtype::F16 => [1, 4, 16],
            _ => [1, 8, 32],
        };
        let in_multiple = groups * multiples[rng.weighted(&tables.multiple)];
        let out_multiple = groups * multiples[rng.weighted(&tables.multiple)];
        case.groups = groups as i64;
        case.in_channels_per_group = tables.channels(rng, in_multiple);
        case.out_channels_per_group = if symmetric {
            case.in_channels_per_group
        } else {
            tables.channels(rng, out_multiple)
        };

        case.axes.resize(2 + rng.below(2) as usize, Axis::new(1, 1));
        for axis in &mut case.axes {
            axis.field = 1 + rng.weighted(&tables.field) as i64;
            axis.stride = tables.halving(rng, 1, 4);
        }
        if symmetric {
            draw_symmetric(rng, tables, &mut case.axes)
        } else {
            draw_asymmetric(rng, tables, &mut case.axes)
        }
    }
}

/// Pads and sizes the kernel so that the output has the size of the dilated input.
fn draw_symmetric(rng: &mut impl Draw, tables: &Tables, axes: &mut [Axis]) {
    for axis in axes {
        let Axis { field, stride, .. } = *axis;
        let least = (field - 1) * stride * (stride - 1);
        let pad = tables.halving(rng, least, least.max(5));
        *axis = Axis {
            input_dilation: stride,
            ..Axis::layer(field, 2 * pad - least + 1, stride, pad)
        };
    }
}

fn draw_asymmetric(rng: &mut impl Draw, tables: &Tables, axes: &mut [Axis]) {
    for axis in axes.iter_mut() {
        axis.pad_lower = tables.halving(rng, 1, 5);
        axis.pad_upper = tables.halving(rng, 1, 5);
        axis.input_dilation = tables.halving(rng, 1, 4);
    }
    for axis in axes {
        axis.kernel = 1 + rng.weighted(&tables.kernel) as i64;
        axis.kernel_pad_lower = rng.weighted(&tables.kernel_pad) as i64;
        axis.kernel_pad_upper = rng.weighted(&tables.kernel_pad) as i64;
        axis.dilation = tables.halving(rng, 1, 4);
    }
}

/// Against the tiles' budget, each axis with a stride of 3 adds half to the cost.
fn fits(case: &Case, budget: f64, tile_budget: f64) -> bool {
    let mut flops =
        (case.batch * case.groups * case.in_channels_per_group * case.out_channels_per_group)
            as f64;
    let mut odd_strides = 0.0;
    for axis in &case.axes {
        flops *= (axis.output(Op::Conv) * axis.kernel) as f64;
        if axis.stride == 3 {
            odd_strides += 1.0;
        }
    }
    flops > 0.0 && flops <= budget && flops * (1.0 + 0.5 * odd_strides) <= tile_budget
}
