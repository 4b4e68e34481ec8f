//! Runs a target as an older CPU, by preloading `mask.c`. The CPU's name is kept as a variable of the target.

use super::guard::{file_in_memory, path_for_others};
use super::{Launch, Streams, TargetSpec};
use crate::base::ended::Ended;
use crate::base::error::{Error, Result};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

pub const VARIABLE: &str = "CONVFUZZ_CPU";
pub const NATIVE: &str = "native";
pub const NAMES: [&str; 5] = ["sse4", "avx2", "avx512", "avx512-vnni", NATIVE];

/// Empty where it cannot be built.
const MASK: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mask.so"));

struct Files {
    library: File,
    /// One byte, which the library sets when it answers for the CPU.
    mark: File,
}

static FILES: LazyLock<Option<Files>> = LazyLock::new(|| {
    Some(Files {
        library: file_in_memory(MASK).ok().filter(|_| !MASK.is_empty())?,
        mark: file_in_memory(&[0]).ok()?,
    })
});

impl TargetSpec {
    /// `None` for the machine's own.
    pub fn cpu(&self) -> Option<&str> {
        self.variable(VARIABLE).filter(|&name| name != NATIVE)
    }

    pub(super) fn mask_cpu(&self, launch: &mut Launch) {
        let Some(files) = self.cpu().and_then(|_| FILES.as_ref()) else {
            return launch.environment.push((VARIABLE.into(), None));
        };
        launch.set([
            ("LD_PRELOAD", path_for_others(&files.library)),
            ("CONVFUZZ_CPU_MARK", path_for_others(&files.mark)),
        ]);
    }

    /// Whether this machine can pose as the CPU. The library knows, so it is tried on a shell.
    pub(super) fn check_cpu(&self) -> Result<()> {
        let Some(name) = self.cpu() else {
            return Ok(());
        };
        if FILES.is_none() {
            return Err(Error::Environment(format!(
                "cannot run as the CPU {name}: that needs x86-64 Linux with glibc, and a C compiler when convfuzz is built"
            )));
        }
        let launch = self.launch(["/bin/sh", "-c", ":"].map(Into::into).into(), None);
        let mut shell = launch.start(Streams::Logged(1000), None)?;
        match shell.wait(None)? {
            Ended::Exited(0) => Ok(()),
            _ => Err(Error::Environment(shell.take_log().0.trim().into())),
        }
    }
}

/// For a target that has computed something. If it never asked, it ran its usual kernels.
pub(super) fn check_was_asked(name: &str) -> Result<()> {
    let mut byte = [0];
    if let Some(files) = &*FILES {
        _ = files.mark.read_exact_at(&mut byte, 0);
    }
    if byte == [0] {
        return Err(Error::Environment(format!(
            "cannot run as the CPU {name}: the target was never heard to ask what the CPU has. It may be linked statically, run on another machine, or be built for one CPU"
        )));
    }
    Ok(())
}
