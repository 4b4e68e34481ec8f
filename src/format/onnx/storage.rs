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

fn byte_count(tensor: &Tensor) -> Option<usize> {
    element_count(tensor)?.checked_mul(width_of(tensor.element_type)?)
}

/// The tensor's values, if the model's own file has them as plain bytes.
fn plain_bytes(tensor: &Tensor) -> Option<&Bytes> {
    let length = byte_count(tensor)?;
    let fields = [&tensor.raw, &tensor.floats, &tensor.doubles];
    fields.into_iter().find(|bytes| bytes.len() == length)
}

/// As `Storage::numbers`, for a tensor with no external data.
pub fn inline_numbers(tensor: &Tensor, most: usize) -> Option<Vec<f64>> {
    let count = element_count(tensor).filter(|&count| count <= most)?;
    if let Some(bytes) = plain_bytes(tensor) {
        return decode(tensor.element_type, bytes);
    }
    let width = width_of(tensor.element_type)?;
    let mut varints = match tensor.element_type {
        element::I64 => &tensor.integers[..],
        element::F32 | element::F64 => return None,
        _ => &tensor.small_integers[..],
    };
    let mut bytes = Vec::new();
    for _ in 0..count {
        let word = prost::encoding::decode_varint(&mut varints).ok()?;
        bytes.extend(&word.to_le_bytes()[..width]);
    }
    decode(tensor.element_type, &bytes)
}

impl Storage {
    /// The file and the offset of a tensor's bytes.
    fn location(&self, tensor: &Tensor) -> Option<(PathBuf, u64)> {
        let model = self.path.as_ref()?;
        if let Some(bytes) = plain_bytes(tensor) {
            // Decoding slices the file's contents, and copies nothing.
            let offset = (bytes.as_ptr().addr()).checked_sub(self.contents.as_ptr().addr())?;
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
        if tensor.external.is_empty() || element_count(tensor)? > most {
            return inline_numbers(tensor, most);
        }
        let (path, offset) = self.location(tensor)?;
        let mut bytes = vec![0; byte_count(tensor)?];
        let file = File::open(path).ok()?;
        file.read_exact_at(&mut bytes, offset).ok()?;
        decode(tensor.element_type, &bytes)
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
