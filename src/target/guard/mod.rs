//! Guard pages: the allocator that is preloaded into a target, and the switch that it watches.

use crate::oracle::Side;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

/// `allocator.c` as a shared library. Empty where it cannot be built.
pub const ALLOCATOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/allocator.so"));

// The bytes of the allocator's `struct control`.
const MODE: u64 = 0;
const HAS_GUARDED: u64 = 1;
const IS_FULL: u64 = 2;

// The bits of its `mode`.
const AFTER: u8 = 1;
const BEFORE: u8 = 2;
const SMALL_BLOCKS: u8 = 4;
const READABLE: u8 = 8;

/// What `--guard-pages` asks for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum GuardPages {
    /// Both sides in turn, for every target but the built-in one and binaries
    #[default]
    Auto,
    /// After every block
    After,
    /// Before every block
    Before,
    /// None, and no native stacks
    Off,
}

/// Where the guard pages go for one call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Guard {
    pub side: Side,
    /// These are most of a program's blocks, so guarding them is slow.
    pub covers_small_blocks: bool,
}

impl Guard {
    pub fn thorough(side: Side) -> Self {
        Self {
            side,
            covers_small_blocks: true,
        }
    }

    /// The allocator's `mode`.
    pub fn bits(self, allows_reads: bool) -> u8 {
        let mut bits = match self.side {
            Side::After => AFTER,
            Side::Before => BEFORE,
        };
        if self.covers_small_blocks {
            bits |= SMALL_BLOCKS;
        }
        if allows_reads {
            bits |= READABLE;
        }
        bits
    }
}

/// A file in memory needs no directory that allows executables, and its path has no space or colon.
#[cfg(target_os = "linux")]
pub(super) fn file_in_memory(bytes: &[u8]) -> io::Result<File> {
    let descriptor = rustix::fs::memfd_create("convfuzz", rustix::fs::MemfdFlags::CLOEXEC)?;
    let mut file = File::from(descriptor);
    file.write_all(bytes)?;
    Ok(file)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn file_in_memory(_: &[u8]) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The path by which another process opens one of our descriptors.
pub(super) fn path_for_others(file: &impl AsRawFd) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}

static LIBRARY: LazyLock<Option<File>> = LazyLock::new(|| {
    let file = file_in_memory(ALLOCATOR).ok()?;
    let is_reachable = File::open(path_for_others(&file)).is_ok();
    (is_reachable && !ALLOCATOR.is_empty()).then_some(file)
});

/// Why no target can have guard pages here, if that is so.
pub fn obstacle() -> Option<&'static str> {
    if LIBRARY.is_none() {
        return Some(
            "they need Linux with glibc and /proc, and a C compiler when convfuzz is built",
        );
    }
    std::env::var_os("LD_PRELOAD")
        .is_some_and(|libraries| !libraries.is_empty())
        .then_some("they need LD_PRELOAD, which is already set")
}

/// Turns the guard pages of one target's processes on and off while they run.
pub struct Switch {
    control: File,
    choice: GuardPages,
    mode: u8,
}

impl Switch {
    /// `None` if there are to be no guard pages, or there can be none.
    pub fn new(choice: GuardPages) -> Option<Self> {
        if choice == GuardPages::Off || obstacle().is_some() {
            return None;
        }
        Some(Self {
            control: file_in_memory(&[0; 3]).ok()?,
            choice,
            mode: 0,
        })
    }

    /// What a process needs in order to load the allocator.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let library = LIBRARY.iter().map(path_for_others).collect();
        vec![
            ("LD_PRELOAD", library),
            ("CONVFUZZ_GUARD", path_for_others(&self.control)),
        ]
    }

    /// Returns the side in force, which is the user's if they chose one.
    pub fn set(&mut self, wanted: Guard, allows_reads: bool) -> Side {
        let guard = match self.choice {
            GuardPages::After => Guard::thorough(Side::After),
            GuardPages::Before => Guard::thorough(Side::Before),
            GuardPages::Auto | GuardPages::Off => wanted,
        };
        self.write_mode(guard.bits(allows_reads));
        guard.side
    }

    /// For a process that is starting: what a library allocates as it loads would take every slot.
    pub fn turn_off(&mut self) {
        self.write_mode(0);
        _ = self.control.write_all_at(&[0], IS_FULL);
    }

    /// Whether the allocator is at work. It stands aside for a sanitizer or another allocator.
    pub fn is_at_work(&self) -> bool {
        self.read(HAS_GUARDED)
    }

    /// Whether the process has run out of room for slots.
    pub fn is_full(&self) -> bool {
        self.read(IS_FULL)
    }

    fn write_mode(&mut self, mode: u8) {
        if self.mode != mode {
            self.mode = mode;
            // The byte exists already, so the write cannot run out of room.
            _ = self.control.write_all_at(&[mode], MODE);
        }
    }

    fn read(&self, offset: u64) -> bool {
        let mut byte = [0];
        self.control.read_exact_at(&mut byte, offset).is_ok() && byte != [0]
    }
}
