//! Gathers what ships inside the binary: the Python adapters, and the guard-page allocator.

use std::env;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

const ADAPTERS: &str = "scripts/adapters";
const ALLOCATOR: &str = "src/target/guard/allocator.c";

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    println!("cargo::rerun-if-changed={ADAPTERS}");
    println!("cargo::rerun-if-changed={ALLOCATOR}");
    fs::write(out.join("python_files.rs"), python_files()?)?;
    build_allocator(&out.join("allocator.so"))
}

/// The source of a slice with the name and the text of each file.
fn python_files() -> io::Result<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(ADAPTERS)? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.retain(|name| name.ends_with(".py") && !name.starts_with('.'));
    names.sort();
    let mut source = String::from("&[\n");
    for name in names {
        let path = format!("/{ADAPTERS}/{name}");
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
