//! What kind of file this is, from its first bytes.

use super::trace;
use crate::base::text;
use std::io::Read;
use std::path::Path;

/// A trace names its events, or its devices, well within this.
pub const LENGTH: u64 = 64 << 10;

pub enum FileKind {
    Text,
    Gzip,
    Trace,
    Onnx,
    Tflite,
    /// With what it is, and what to do about that.
    Foreign(&'static str, &'static str),
}

const EXPORT: &str = "export the model to ONNX";
const ORIGINAL: &str = "give the .onnx file that it was made from";
const FROM_TORCH: &str = "export the model to ONNX, or use convfuzz.collect in Python";
const UNPACK: &str = "unpack it, or pack it with gzip";
const NO_USE: &str = "give a model, a log or a list of cases";

/// The offset and the bytes of each kind's signature.
#[rustfmt::skip]
const FOREIGN: &[(usize, &[u8], &str, &str)] = &[
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint", FROM_TORCH),
    (0, b"\x80\x02\x8a\x0a", "a PyTorch checkpoint", FROM_TORCH),
    (0, b"\x80\x04\x95", "a Python pickle", FROM_TORCH),
    (4, b"ET12", "an ExecuTorch program", FROM_TORCH),
    (4, b"ORTM", "a model in ONNX Runtime's own format", ORIGINAL),
    (0, b"7767517", "an ncnn model", ORIGINAL),
    (4, b"\0\0\0\0{\"", "a safetensors file, which holds only weights", FROM_TORCH),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model", EXPORT),
    (0, b"GGUF", "a GGUF model", EXPORT),
    (0, b"\x93NUMPY", "a NumPy array", NO_USE),
    (0, b"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull`"),
    (0, b"\x28\xb5\x2f\xfd", "a zstd file", UNPACK),
    (0, b"\xfd7zXZ", "an xz file", UNPACK),
    (0, b"\x7fELF", "a program", NO_USE),
    (0, b"\x89PNG", "an image", NO_USE),
    (0, b"%PDF-", "a PDF document", NO_USE),
];

/// Those that have no signature, by their extensions.
const FOREIGN_NAMES: [(&str, &str); 5] = [
    ("mnn", "an MNN model"),
    ("mlmodel", "a Core ML model"),
    ("engine", "a TensorRT engine"),
    ("pdmodel", "a Paddle model"),
    ("caffemodel", "a Caffe model"),
];

pub fn kind_of(path: &Path, start: &[u8]) -> FileKind {
    for &(offset, signature, what, advice) in FOREIGN {
        if start
            .get(offset..)
            .is_some_and(|rest| rest.starts_with(signature))
        {
            return FileKind::Foreign(what, advice);
        }
    }
    let is_named = |name: &str| {
        path.extension()
            .is_some_and(|end| end.eq_ignore_ascii_case(name))
    };
    if let Some((_, what)) = FOREIGN_NAMES.iter().find(|(name, _)| is_named(name)) {
        return FileKind::Foreign(what, ORIGINAL);
    }
    let mut decoded = Vec::new();
    _ = text::decode(start).read_to_end(&mut decoded);
    let text = String::from_utf8_lossy(&decoded);
    match start {
        [0x1f, 0x8b, ..] => FileKind::Gzip,
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => FileKind::Tflite,
        // The format's version is the first field, and a string or the graph comes next.
        [0x08, 1..=30, 0x12 | 0x1a | 0x22 | 0x3a, ..] => FileKind::Onnx,
        _ if is_named("onnx") => FileKind::Onnx,
        _ if is_named("tflite") => FileKind::Tflite,
        _ if text.starts_with('<') && text.contains("<net ") => {
            FileKind::Foreign("an OpenVINO model", ORIGINAL)
        }
        _ if trace::starts_trace(&text) => FileKind::Trace,
        _ => FileKind::Text,
    }
}
