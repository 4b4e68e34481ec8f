//! Resuming and secrets, where they need Python or a compiler.

use crate::common::Place;
use crate::own_kernel::adapter_with;
use crate::python;

fn assert_resumes_until(place: &Place, target: &str, change: &str, named: &str) {
    let resume = "run --resume --out run";
    place.sh("rm -rf run").exits(0);
    let flags = format!("--seed 1 --cases 3 --jobs 1 {target}");
    place.run(&format!("{resume} {flags}")).exits(0);
    place.sh(change).exits(0);
    let refused = place.run(resume).exits(2);
    refused.says(&format!("{named} has changed"));
}

#[test]
fn a_change_to_an_adapter_or_to_what_it_imports_ends_resuming() {
    let place = Place::new();
    adapter_with(&place, "from parts import late");
    place.write("mine.py", place.read("mine.py") + "import early\n");
    place
        .sh("mkdir parts; touch early.py parts/later.py; echo 'from . import later' > parts/late.py")
        .exits(0);
    for file in ["mine.py", "early.py", "parts/late.py", "parts/later.py"] {
        assert_resumes_until(&place, "--target mine.py", &format!("echo >> {file}"), file);
    }
}

#[test]
fn a_change_to_a_kernel_that_is_named_as_a_module_ends_resuming() {
    let place = Place::new();
    place.sh("cp examples/python/my_kernels.py .").exits(0);
    let change = "echo >> my_kernels.py";
    assert_resumes_until(
        &place,
        "--target my_kernels:conv2d",
        change,
        "my_kernels.py",
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_rebuilt_library_ends_resuming() {
    let place = Place::new();
    let library = |value: u32| format!("echo 'int x = {value};' | cc -shared -xc - -o libx.so");
    let link = "-Wl,--no-as-needed -L. -lx -Wl,-rpath,'$ORIGIN'";
    place.sh(&library(0)).exits(0);
    let worker = format!("cc -I scripts examples/c/conv1d.c -o worker {link}");
    let binary = format!("echo 'int main(void) {{}}' | cc -xc - -o binary {link}");
    place.sh(&format!("{worker} && {binary}")).exits(0);
    assert_resumes_until(&place, "--worker ./worker", &library(1), "libx.so");
    assert_resumes_until(&place, "--binary ./binary", &library(2), "libx.so");
}

#[test]
fn a_python_reproducer_takes_its_secrets_from_the_environment() {
    let place = Place::new();
    adapter_with(&place, "assert step_w == 1, f'no strides for {KEYS}'");
    let setup = "
def setup(options):
    global KEYS
    KEYS = options['licence_key'] + ' ' + __import__('os').environ['API_TOKEN']
";
    place.write("mine.py", place.read("mine.py") + setup);
    let secrets = "--env API_TOKEN=hush-env --target-opt licence_key=hush-option";
    let run = "run --target mine.py --seed 1 --max-findings 1 --out run";
    let ran = place.run(&format!("{run} {secrets}")).exits(1);
    ran.says("no strides for {secret:LICENCE_KEY} {secret:API_TOKEN}");
    place.sh("grep -r hush run").exits(1);

    let script = format!("{} {}/repro.py", python(), place.first_finding("run"));
    place.sh(&script).exits(125).says("API_TOKEN");
    let reproduced = place.sh(&format!("API_TOKEN=one LICENCE_KEY=two {script}"));
    reproduced.exits(1).says("no strides for two one");
}
