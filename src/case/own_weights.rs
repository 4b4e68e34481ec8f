//! A model's own weights, bias, scales and constants. A case names the weights' place in a file,
//! since they are too many to hold.

use super::{Case, Dtype, Pass, PostOp, is_default};
use crate::base::hash::mix;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{Hash, Hasher};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

/// Little-endian values in row-major order.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OwnWeights {
    file: PathBuf,
    offset: u64,
    dtype: Dtype,
    shape: Vec<usize>,
    /// The axis of `shape` for each of a case's weights. Empty if they are in the same order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub axes: Vec<usize>,
    /// Of the bytes, so that a model that has changed is not taken for the same.
    digest: String,
    /// By name: `bias`, the scales, and each stage's constant under the name of its operation.
    /// Where a channel has several values, they are adjacent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub constants: BTreeMap<String, Numbers>,
    /// Whole operands that the model computed in one run, by their names in a request.
    #[serde(skip)]
    pub operands: BTreeMap<String, Numbers>,
}

/// Finite values.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<f32>")]
pub struct Numbers(Vec<f32>);

impl Eq for Numbers {}

impl Hash for Numbers {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Adding zero turns -0 into 0, which it equals.
        for value in &self.0 {
            (value + 0.0).to_bits().hash(state);
        }
    }
}

impl TryFrom<Vec<f32>> for Numbers {
    type Error = &'static str;

    fn try_from(values: Vec<f32>) -> Result<Self, Self::Error> {
        if values.is_empty() || !values.iter().all(|value| value.is_finite()) {
            return Err("a model's constant must have values, all finite");
        }
        Ok(Self(values))
    }
}

impl Numbers {
    /// They repeat, so that a case keeps them as its sizes change.
    pub fn at(&self, index: usize) -> f32 {
        self.0[index % self.0.len()]
    }
}

fn digest(bytes: &[u8]) -> String {
    let digest = bytes
        .iter()
        .fold(0, |digest, &byte| mix(digest ^ u64::from(byte)));
    format!("{digest:016x}")
}

impl Dtype {
    /// Little-endian values of this type. There are none of `fp8`, which is several types.
    pub(crate) fn decode(self, bytes: &[u8]) -> Vec<f32> {
        fn each<const WIDTH: usize>(bytes: &[u8], read: fn([u8; WIDTH]) -> f32) -> Vec<f32> {
            bytes.as_chunks().0.iter().copied().map(read).collect()
        }
        match self {
            Self::F32 => each(bytes, f32::from_le_bytes),
            Self::F64 => each(bytes, |word| f64::from_le_bytes(word) as f32),
            Self::F16 => each(bytes, |word| half::f16::from_le_bytes(word).into()),
            Self::Bf16 => each(bytes, |word| half::bf16::from_le_bytes(word).into()),
            Self::I8 => each(bytes, |word| i8::from_le_bytes(word).into()),
            Self::U8 => each(bytes, |[byte]| byte.into()),
            Self::Fp8 => Vec::new(),
        }
    }
}

impl OwnWeights {
    pub fn new(
        file: PathBuf,
        offset: u64,
        dtype: Dtype,
        shape: Vec<usize>,
    ) -> Result<Self, String> {
        let mut weights = Self {
            file,
            offset,
            dtype,
            shape,
            axes: Vec::new(),
            digest: String::new(),
            constants: BTreeMap::new(),
            operands: BTreeMap::new(),
        };
        weights.digest = weights.digest_now(&weights.bytes()?);
        weights.values()?;
        Ok(weights)
    }

    fn bytes(&self) -> Result<Vec<u8>, String> {
        let length = self.shape.iter().fold(self.dtype.bytes(), |length, &size| {
            length.saturating_mul(size as u64)
        });
        let read = || {
            // Opening a pipe would wait for ever.
            let metadata = self.file.metadata()?;
            if !metadata.is_file() || self.offset.saturating_add(length) > metadata.len() {
                return Err(std::io::Error::other("it is too short"));
            }
            let mut bytes = vec![0; length as usize];
            File::open(&self.file)?.read_exact_at(&mut bytes, self.offset)?;
            Ok(bytes)
        };
        read().map_err(|cause| {
            format!(
                "the weights in {} cannot be read: {cause}",
                self.file.display()
            )
        })
    }

    /// Remembered until the file changes, since it costs more than all else that reading them takes.
    fn digest_now(&self, bytes: &[u8]) -> String {
        /// A file's inode and the time of its last change, then an offset and a length.
        type Place = (u64, i64, i64, u64, usize);
        static DIGESTS: Mutex<BTreeMap<Place, String>> = Mutex::new(BTreeMap::new());
        let Ok(file) = self.file.metadata() else {
            return digest(bytes);
        };
        let (inode, seconds, nanoseconds) = (file.ino(), file.ctime(), file.ctime_nsec());
        let place = (inode, seconds, nanoseconds, self.offset, bytes.len());
        let mut digests = DIGESTS.lock().unwrap_or_else(PoisonError::into_inner);
        let known = digests.entry(place).or_insert_with(|| digest(bytes));
        known.clone()
    }

    fn values(&self) -> Result<Vec<f32>, String> {
        let bytes = self.bytes()?;
        let values = self.dtype.decode(&bytes);
        let file = self.file.display();
        if self.digest_now(&bytes) != self.digest {
            Err(format!(
                "the weights in {file} have changed; import the model again"
            ))
        } else if self.shape.len() < 3
            || !(self.axes.is_empty()
                || self.axes.len() == self.shape.len()
                    && self.axes.iter().all(|&axis| axis < self.shape.len()))
            || values.is_empty()
            || !values.iter().all(|value| value.is_finite())
        {
            Err(format!("the weights in {file} are no finite filters"))
        } else {
            Ok(values)
        }
    }

    /// Leaves only what the weights are, for comparing two lists.
    pub fn forget_file(&mut self) {
        self.file.clear();
    }

    /// Why they cannot be used, if they cannot.
    pub fn problem(&self) -> Option<String> {
        self.values().err()
    }

    /// Cut down or repeated to this shape, so that a case keeps its weights as it shrinks.
    pub fn in_shape(&self, shape: &[usize]) -> Result<Vec<f32>, String> {
        let values = self.values()?;
        let mut indices = vec![0];
        for (axis, &size) in shape.iter().enumerate() {
            // Spatial axes are matched from the last.
            let own_axis = if axis < 2 {
                Some(axis)
            } else {
                (axis + self.shape.len())
                    .checked_sub(shape.len())
                    .filter(|&own| own >= 2)
            };
            let own_axis = own_axis.map(|own| self.axes.get(own).copied().unwrap_or(own));
            let own_size = own_axis.map_or(1, |own| self.shape[own]);
            let step: usize = own_axis.map_or(0, |own| self.shape[own + 1..].iter().product());
            let along = |start: usize| (0..size).map(move |index| start + index % own_size * step);
            indices = indices.into_iter().flat_map(along).collect();
        }
        Ok(indices.into_iter().map(|index| values[index]).collect())
    }
}

impl Case {
    /// Integers need their zero point. A runtime may round `f32` weights, or widen `f16` ones.
    fn can_use(&self, weights: &OwnWeights) -> bool {
        let fits = match self.quantization {
            Some(quantization) => quantization.weights == weights.dtype,
            None if weights.dtype == Dtype::F16 => [Dtype::F16, Dtype::F32].contains(&self.dtype),
            None => [self.dtype, Dtype::F32].contains(&weights.dtype) && self.dtype.bytes() > 1,
        };
        fits && self.pass == Pass::Fwd && !self.all_passes
    }

    pub(crate) fn own_constant(&self, name: &str) -> Option<&Numbers> {
        self.own_weights.as_ref()?.constants.get(name)
    }

    /// A drawn leaky ReLU always has a slope of ½, which a target may rely on.
    pub(crate) fn has_own_slope(&self) -> bool {
        self.own_constant(PostOp::LeakyRelu.name()).is_some()
    }

    /// Leaves only what the case reads, so that a shrunk case is short.
    pub(super) fn drop_unused_weights(&mut self) {
        /// A batch norm has the most.
        const VALUES_PER_CHANNEL: usize = 4;
        let Some(mut weights) = self.own_weights.take().filter(|it| self.can_use(it)) else {
            return;
        };
        weights.constants.retain(|name, _| match name.as_str() {
            "bias" => self.bias,
            _ if name.ends_with("_scale") => self.quantization.is_some(),
            _ => {
                self.pre_ops.iter().any(|pre_op| pre_op.name() == name)
                    || self.post_ops.iter().any(|post_op| post_op.name() == name)
            }
        });
        let channels = self.groups * self.in_channels_per_group.max(self.out_channels_per_group);
        for Numbers(values) in weights.constants.values_mut() {
            values.truncate(VALUES_PER_CHANNEL.saturating_mul(channels as usize));
        }
        self.own_weights = Some(weights);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_with_their_channels_last_come_in_a_cases_order() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [0, 1, 2, 3, 4, 5]).unwrap();
        let mut weights = OwnWeights::new(file.path().into(), 0, Dtype::I8, vec![1, 3, 2]).unwrap();
        weights.axes = vec![0, 2, 1];
        assert_eq!(
            weights.in_shape(&[1, 2, 3]).unwrap(),
            [0.0, 2.0, 4.0, 1.0, 3.0, 5.0]
        );
        weights.axes = vec![0, 3, 1];
        assert!(weights.problem().is_some());
    }
}
