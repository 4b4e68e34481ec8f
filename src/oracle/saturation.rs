//! Whether 8-bit weights can overflow the 16-bit sums of pairs that x86 uses without VNNI.

use super::planes::Planes;
use crate::case::{Case, Dtype, Input};

/// The kernels read inputs of up to 255, so a pair of one sign overflows beyond this.
const MAX_PAIR: f32 = (i16::MAX / 255) as f32;

pub const SATURATION_REMEDY: &str =
    "quantise with reduce_range=True, which keeps weights to 7 bits";

/// For each output channel, whether it has such a pair. Libraries pair weights in different orders,
/// so any two count. Depthwise kernels widen first.
pub fn saturating_filters(case: &Case, w: &[f32]) -> Vec<bool> {
    let channels = case.y_shape()[1];
    let has_signed_weights = case.quantization.is_some_and(|q| q.weights == Dtype::I8);
    let is_depthwise =
        case.groups > 1 && case.in_channels_per_group * case.out_channels_per_group == 1;
    if !has_signed_weights || is_depthwise {
        return vec![false; channels];
    }
    let planes = Planes::of(case, Input::W);
    // The largest magnitude so far, for each sign.
    let mut largest = vec![[0.0f32; 2]; channels];
    let mut saturates = vec![false; channels];
    for (plane, weights) in w.chunks(planes.length).enumerate() {
        let channel = planes.channels(plane).output;
        for &weight in weights {
            let other = &mut largest[channel][usize::from(weight < 0.0)];
            saturates[channel] |= *other + weight.abs() > MAX_PAIR;
            *other = other.max(weight.abs());
        }
    }
    saturates
}
