//! Runs the commands in the docs. A block marked `sh` needs only convfuzz, and one marked `bash`
//! needs the libraries. One marked `console` is set-up that `.ci/run` does in its own way.

use super::{Place, REPOSITORY};
use std::path::{Path, PathBuf};

pub fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(REPOSITORY);
    let paths = root
        .join("docs")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([root.join("README.md")]);
    paths
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

/// Each page's commands run in order in one directory. Returns how many there were.
pub fn run_all(language: &str, check: impl Fn(&Place, &str)) -> usize {
    let mut count = 0;
    for (_, page) in pages() {
        let place = Place::new();
        for command in blocks(&page, language)
            .concat()
            .replace("\\\n", "")
            .lines()
            .filter(|line| !line.is_empty())
        {
            check(&place, command);
            count += 1;
        }
    }
    count
}
