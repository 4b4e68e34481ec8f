//! The docs say what is true.

use crate::common::{Place, REPOSITORY, docs};
use regex::Regex;
use std::path::Path;

#[test]
#[ignore = "slow"]
fn the_commands_in_the_docs_work() {
    let check = |place: &Place, command: &str| {
        _ = place
            .sh(command)
            .exits(i32::from(command.contains("# exits 1")))
    };
    assert!(docs::run_all("sh", check) > 20);
}

#[test]
fn links_lead_somewhere_and_listings_match_their_files() {
    let link = Regex::new(r"\]\(([^)#:]+)(#[^)]*)?\)").unwrap();
    for (path, page) in docs::pages() {
        for target in link.captures_iter(&page) {
            assert!(
                path.with_file_name(&target[1]).exists(),
                "{}: {}",
                path.display(),
                &target[1]
            );
        }
    }
    let read = |name: &str| std::fs::read_to_string(Path::new(REPOSITORY).join(name)).unwrap();
    for (page, file) in [
        ("adapters", "python/my_conv.py"),
        ("expectations", "rules/placement.json"),
    ] {
        assert!(
            read(&format!("docs/{page}.md")).contains(&read(&format!("examples/{file}"))),
            "{file}"
        );
    }
    assert!(read("examples/python/my_conv.py").lines().count() <= 15);
    let tag = Regex::new(r#"\w+ = "(\w+)", "#).unwrap();
    for name in tag.captures_iter(&read("src/case/tags.rs")) {
        assert!(
            (read("docs/cases.md") + &read("docs/stages.md")).contains(&format!("`{}`", &name[1])),
            "{}",
            &name[1]
        );
    }
}

#[test]
fn every_library_has_a_row_and_a_conformance_test() {
    let place = Place::new();
    let read = |name: &str| std::fs::read_to_string(Path::new(REPOSITORY).join(name)).unwrap();
    let (page, tests) = (
        read("docs/targets.md"),
        read("tests/libraries/conformance.rs"),
    );
    let targets = place.run("targets --json --python ./none").json_lines();
    assert!(targets.len() > 1);
    for target in &targets[1..] {
        let name = target["name"].as_str().unwrap();
        assert!(page.contains(&format!("| `{name}` |")), "{name}");
        assert!(tests.contains(&format!("fn {name}()")), "{name}");
    }
}

#[test]
fn the_c_header_knows_every_stage() {
    let place = Place::new();
    let header = place.read("scripts/convfuzz_worker.h");
    for key in ["pre_ops", "post_ops"] {
        let refusal = place.run(&format!("gen --only {key}=unknown")).exits(2).err;
        let (_, stages) = refusal.trim().split_once("use one of ").unwrap();
        // The later ones need features that the header does not offer.
        for stage in stages.split(", ").take_while(|&stage| stage != "sigmoid") {
            assert!(header.contains(&format!("\"{stage}\"")), "{stage}");
        }
    }
}

#[test]
fn each_module_uses_only_those_above_it_on_the_architecture_page() {
    let root = Path::new(REPOSITORY);
    let page = std::fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let order: Vec<&str> = page
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
        .collect();
    let (import, mut paths) = (Regex::new(r"crate::(\w+)").unwrap(), vec![root.join("src")]);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let module = path
            .strip_prefix(root.join("src"))
            .unwrap()
            .iter()
            .next()
            .unwrap()
            .to_str()
            .unwrap()
            .trim_end_matches(".rs");
        let rank = |name: &str| {
            order
                .iter()
                .position(|listed| *listed == name)
                .unwrap_or_else(|| panic!("{name} is not listed"))
        };
        for used in import.captures_iter(&std::fs::read_to_string(&path).unwrap()) {
            assert!(
                rank(&used[1]) <= rank(module),
                "{} uses {}",
                path.display(),
                &used[1]
            );
        }
    }
}
