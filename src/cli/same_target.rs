//! A resumed run counts the earlier passes as its own, so its target must be the one that earned them.

use crate::base::error::{Result, reject};
use crate::base::text;
use crate::store::RunInfo;
use std::path::Path;

const MOST_NAMED_FILES: usize = 5;

fn change(now: &RunInfo, earlier: &RunInfo) -> Option<String> {
    let (new, old) = (&now.setting, &earlier.setting);
    if !new.target.program.is_like(&old.target.program) {
        return Some(format!("its target was {}", old.target.describe()));
    }
    let (new, old) = (&new.identity, &old.identity);
    if new.version != old.version {
        return Some(format!(
            "the version of {} has changed from {:?} to {:?}",
            old.name, old.version, new.version
        ));
    }
    if new.device != old.device {
        let device = old.device.as_deref().unwrap_or("the CPU");
        return Some(format!("the device has changed from {device}"));
    }
    let files = now.sources.changed_since(&earlier.sources);
    match files.len() {
        0 => None,
        1 => Some(format!("{} has changed", files[0])),
        2..=MOST_NAMED_FILES => Some(format!("{} have changed", text::list(&files))),
        count => Some(format!(
            "{} and {} other files have changed",
            files[0],
            count - 1
        )),
    }
}

pub fn check(now: &RunInfo, earlier: &RunInfo, out: &Path) -> Result<()> {
    if let Some(change) = change(now, earlier) {
        reject!(
            "cannot resume {}: {change}, so its results are about other code; start a new run with another --out",
            out.display()
        );
    }
    Ok(())
}
