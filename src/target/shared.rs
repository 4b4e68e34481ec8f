//! A file in memory that carries large tensors. We copy in and out and never map it, so a worker
//! that truncates it causes a short read here and no SIGBUS.

use super::protocol::Placement;
use crate::case::Inputs;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Stays in the second-level cache.
const COMPARE_BYTES: usize = 128 << 10;

pub struct SharedFile {
    file: File,
    pub path: String,
    pub size: usize,
}

impl SharedFile {
    /// On Linux the file has no name to leave behind, and a small `/dev/shm` does not limit it.
    #[cfg(target_os = "linux")]
    pub fn create(_scratch: &Path) -> io::Result<Self> {
        use std::os::fd::AsRawFd;
        let file = File::from(rustix::fs::memfd_create(
            "convfuzz",
            rustix::fs::MemfdFlags::CLOEXEC,
        )?);
        Ok(Self {
            path: format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()),
            file,
            size: 0,
        })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn create(scratch: &Path) -> io::Result<Self> {
        let (file, path) = tempfile::NamedTempFile::new_in(scratch)?.keep()?;
        Ok(Self {
            file,
            path: path.to_string_lossy().into_owned(),
            size: 0,
        })
    }

    pub fn fill(
        &mut self,
        inputs: &Inputs,
        tensors: &[Placement],
        result: &Placement,
    ) -> io::Result<()> {
        self.size = self.size.max(result.offset + result.bytes());
        self.file.set_len(self.size as u64)?;
        // Marks the result as unwritten, or a repeated case could pass on the last one's answer.
        self.file
            .write_all_at(&f32::NAN.to_le_bytes(), result.offset as u64)?;
        for ((_, tensor), place) in inputs.named().zip(tensors) {
            self.file
                .write_all_at(bytemuck::cast_slice(&tensor.data), place.offset as u64)?;
        }
        Ok(())
    }

    pub fn read(&self, place: &Placement, values: &mut [f32]) -> io::Result<()> {
        self.file
            .read_exact_at(bytemuck::cast_slice_mut(values), place.offset as u64)
    }

    /// The names of the inputs that no longer hold what we wrote.
    pub fn changed(&self, inputs: &Inputs, tensors: &[Placement]) -> io::Result<Vec<String>> {
        let mut changed = Vec::new();
        let mut buffer = [0; COMPARE_BYTES];
        for ((name, tensor), place) in inputs.named().zip(tensors) {
            let bytes: &[u8] = bytemuck::cast_slice(&tensor.data);
            for (index, written) in bytes.chunks(COMPARE_BYTES).enumerate() {
                let present = &mut buffer[..written.len()];
                let offset = place.offset + index * COMPARE_BYTES;
                self.file.read_exact_at(present, offset as u64)?;
                if present != written {
                    changed.push(name.to_owned());
                    break;
                }
            }
        }
        Ok(changed)
    }
}
