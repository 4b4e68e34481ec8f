//! Gathers what ships inside the binary: the Python package, and the libraries that are preloaded into targets.

use std::env;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

const PACKAGE: &str = "python/convfuzz";
const ALLOCATOR: &str = "src/target/guard/allocator.c";
const CPU_MASK: &str = "src/target/cpu/mask.c";

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    println!("cargo::rerun-if-changed={PACKAGE}");
    fs::write(out.join("python_files.rs"), python_files()?)?;
    // Without the first flag, a compiler may turn the body of `calloc` into a call of it.
    let flags = ["-fno-builtin", "-ldl", "-lpthread"];
    build_library(ALLOCATOR, "", &flags, &out.join("allocator.so"))?;
    let mask = out.join("mask.so");
    build_library(CPU_MASK, "x86_64-", &["-Wl,-z,now"], &mask)?;
    // Other libraries ask about the CPU as they start.
    initialise_first(&mask)
}

/// Does what `-z initfirst` does, which zig's linker lacks. `-z now` has made the entry for that flag.
fn initialise_first(library: &Path) -> io::Result<()> {
    const DT_FLAGS_1: u64 = 0x6fff_fffb;
    const DF_1_NOW: u64 = 1;
    const DF_1_INITFIRST: u8 = 0x20;
    let entry = [DT_FLAGS_1, DF_1_NOW].map(u64::to_le_bytes).concat();
    let mut bytes = fs::read(library)?;
    match bytes.windows(entry.len()).position(|it| it == entry) {
        Some(at) => bytes[at + size_of::<u64>()] |= DF_1_INITFIRST,
        // A mask that came too late would be worse than none.
        None => bytes.clear(),
    }
    fs::write(library, bytes)
}

/// Every Python file below a directory.
fn sources(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type()?.is_dir() {
            paths.extend(sources(&entry.path())?);
        } else if name.ends_with(".py") && !name.starts_with('.') {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

/// The source of a slice with the path in the package and the text of each file.
fn python_files() -> io::Result<String> {
    let mut source = String::from("&[\n");
    for path in sources(Path::new(PACKAGE))? {
        let name = path.strip_prefix(PACKAGE).map_err(io::Error::other)?;
        let path = format!("/{}", path.display());
        source += &format!(
            "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {path:?}))),\n"
        );
    }
    Ok(source + "]")
}

/// Leaves the file empty where the library cannot be built. Runs that need it then say so.
fn build_library(source: &str, arch: &str, flags: &[&str], library: &Path) -> io::Result<()> {
    println!("cargo::rerun-if-changed={source}");
    if !env::var("TARGET").is_ok_and(|it| it.starts_with(arch) && it.ends_with("-linux-gnu")) {
        return fs::write(library, []);
    }
    let status = cc::Build::new()
        .opt_level(2)
        .debug(false)
        .try_get_compiler()
        .ok()
        .and_then(|compiler| {
            let mut command = compiler.to_command();
            command.args(["-shared", "-fPIC", "-s", source, "-o"]);
            command.arg(library).args(flags);
            command.status().ok()
        });
    if !status.is_some_and(|status| status.success()) {
        println!("cargo::warning=cannot compile {source}, so this build goes without it");
        return fs::write(library, []);
    }
    Ok(())
}
