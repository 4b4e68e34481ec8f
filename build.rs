//! Gathers what ships inside the binary: the Python package, and the guard-page allocator.

use std::env;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

const PACKAGE: &str = "python/convfuzz";
const ALLOCATOR: &str = "src/target/guard/allocator.c";

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    println!("cargo::rerun-if-changed={PACKAGE}");
    println!("cargo::rerun-if-changed={ALLOCATOR}");
    fs::write(out.join("python_files.rs"), python_files()?)?;
    build_allocator(&out.join("allocator.so"))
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

/// Leaves the file empty where the allocator cannot be built. Runs then say that they had no guard pages.
fn build_allocator(library: &Path) -> io::Result<()> {
    if !env::var("TARGET").is_ok_and(|target| target.ends_with("-linux-gnu")) {
        return fs::write(library, []);
    }
    let status = cc::Build::new()
        .opt_level(2)
        .debug(false)
        .try_get_compiler()
        .ok()
        .and_then(|compiler| {
            let mut command = compiler.to_command();
            // Without the last flag, a compiler may turn the body of `calloc` into a call of it.
            command.args(["-shared", "-fPIC", "-s", "-fno-builtin", ALLOCATOR, "-o"]);
            command.arg(library).args(["-ldl", "-lpthread"]);
            command.status().ok()
        });
    if !status.is_some_and(|status| status.success()) {
        println!("cargo::warning=cannot compile {ALLOCATOR}, so this build has no guard pages");
        return fs::write(library, []);
    }
    Ok(())
}
