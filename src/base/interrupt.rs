//! Ctrl-C, SIGTERM and SIGHUP as a flag that every wait loop polls.

use super::error::{Error, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Call before starting children, so that they are stopped before we go.
pub fn catch_signals() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        catch(signal, Arc::clone(&REQUESTED))?;
    }
    // Caught and ignored, so that a file size limit is a write error that we can report.
    catch(SIGXFSZ, Arc::default())
}

fn catch(signal: i32, flag: Arc<AtomicBool>) -> Result<()> {
    signal_hook::flag::register(signal, flag)
        .map_err(|cause| Error::Environment(format!("cannot catch signal {signal}: {cause}")))?;
    Ok(())
}

pub fn check() -> Result<()> {
    if REQUESTED.load(Ordering::Relaxed) {
        Err(Error::Interrupted)
    } else {
        Ok(())
    }
}
