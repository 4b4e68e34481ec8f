//! The values of a model's tensors, in the model's own file or in one beside it.

use super::proto::{Tensor, element};
use crate::case::{Dtype, OwnWeights};
use prost::bytes::Bytes;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

pub struct Storage {
    /// Absent if the model came from a pipe or an archive.
    pub path: Option<PathBuf>,
    pub contents: Bytes,
}

pub fn dtype_of(element_type: i32) -> Option<Dtype> {
    Some(match element_type {
        element::F32 => Dtype::F32,
        element::F64 => Dtype::F64,
        element::F16 => Dtype::F16,
        element::BF16 => Dtype::Bf16,
        element::I8 => Dtype::I8,
        element::U8 => Dtype::U8,
        _ => return None,
    })
}

fn element_count(tensor: &Tensor) -> Option<usize> {
    let mut sizes = tensor.shape.iter();
    sizes.try_fold(1usize, |count, &size| {
        count.checked_mul(size.try_into().ok()?)
    })
}

fn width_of(element_type: i32) -> Option<usize> {
    Some(match element_type {
        element::BOOL => 1,
        element::I16 | element::U16 => 2,
        element::I32 => 4,
        element::I64 => 8,
        other => dtype_of(other)?.bytes() as usize,
    })
}

fn decode(element_type: i32, bytes: &[u8]) -> Option<Vec<f64>> {
    fn each<const WIDTH: usize>(bytes: &[u8], number: fn([u8; WIDTH]) -> f64) -> Vec<f64> {
        bytes.as_chunks().0.iter().copied().map(number).collect()
    }
    Some(match element_type {
        element::BOOL => each(bytes, |[byte]| byte.into()),
        element::I16 => each(bytes, |word| i16::from_le_bytes(word).into()),
        element::U16 => each(bytes, |word| u16::from_le_bytes(word).into()),
        element::I32 => each(bytes, |word| i32::from_le_bytes(word).into()),
        element::I64 => each(bytes, |word| i64::from_le_bytes(word) as f64),
        element::F64 => each(bytes, f64::from_le_bytes),
        _ => {
            let values = dtype_of(element_type)?.decode(bytes);
            values.into_iter().map(f64::from).collect()
        }
    })
}

impl Storage {
    /// The file and the offset of a tensor's bytes.
    fn location(&self, tensor: &Tensor) -> Option<(PathBuf, u64)> {
        let model = self.path.as_ref()?;
        if !tensor.raw.is_empty() {
            // Decoding slices the file's contents, and copies nothing.
            let offset = tensor
                .raw
                .as_ptr()
                .addr()
                .checked_sub(self.contents.as_ptr().addr())?;
            return Some((model.clone(), offset as u64));
        }
        if !tensor.floats.is_empty() {
            // A packed list of floats has the bytes that `raw` would, but decoding copies them.
            let offset =
                memchr::memmem::find(&self.contents, bytemuck::cast_slice(&tensor.floats))?;
            return Some((model.clone(), offset as u64));
        }
        let entry = |key: &str| tensor.external.iter().find(|entry| entry.key == key);
        let file = Path::new(&entry("location")?.value);
        // ONNX keeps external data below the model, so that a model cannot name any other file.
        if !file
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return None;
        }
        let offset = entry("offset").map_or(Some(0), |offset| offset.value.parse().ok())?;
        let path = model.with_file_name(file);
        path.is_file().then_some((path, offset))
    }

    /// `None` if it has more elements than this, or they cannot be read.
    pub fn numbers(&self, tensor: &Tensor, most: usize) -> Option<Vec<f64>> {
        let count = element_count(tensor).filter(|&count| count <= most)?;
        let width = width_of(tensor.element_type)?;
        let numbers = if !tensor.external.is_empty() {
            let (path, offset) = self.location(tensor)?;
            let mut bytes = vec![0; count * width];
            File::open(path)
                .ok()?
                .read_exact_at(&mut bytes, offset)
                .ok()?;
            decode(tensor.element_type, &bytes)?
        } else if !tensor.raw.is_empty() {
            decode(tensor.element_type, tensor.raw.get(..count * width)?)?
        } else if matches!(tensor.element_type, element::F16 | element::BF16) {
            let words = tensor.small_integers.iter();
            let bytes: Vec<u8> = words
                .flat_map(|&word| (word as u16).to_le_bytes())
                .collect();
            decode(tensor.element_type, &bytes)?
        } else {
            let mut numbers: Vec<f64> = tensor.floats.iter().map(|&value| value.into()).collect();
            numbers.extend(tensor.small_integers.iter().map(|&value| f64::from(value)));
            numbers.extend(tensor.integers.iter().map(|&value| value as f64));
            numbers.extend(&tensor.doubles);
            numbers
        };
        (numbers.len() == count).then_some(numbers)
    }

    pub fn weights(&self, tensor: &Tensor) -> Result<OwnWeights, String> {
        let (file, offset) = self
            .location(tensor)
            .ok_or("they are not stored as plain bytes in a file that we can find")?;
        let dtype = dtype_of(tensor.element_type).ok_or("their type is unknown")?;
        let shape = tensor.shape.iter().map(|&size| size as usize).collect();
        OwnWeights::new(file, offset, dtype, shape)
    }
}
