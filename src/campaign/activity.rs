//! What each job is doing, for the progress line.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A case is worth a mention once it has taken this long.
const SLOW: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Task {
    Starting,
    Running { seed: u64 },
    Examining { seed: u64 },
}

#[derive(Debug, Clone, Copy)]
pub struct Activity {
    pub task: Task,
    pub since: Instant,
}

pub struct Activities(Vec<Mutex<Option<Activity>>>);

impl Activities {
    pub fn new(jobs: usize) -> Self {
        let activities = Self((0..jobs).map(|_| Mutex::default()).collect());
        for job in 0..jobs {
            activities.set(job, Some(Task::Starting));
        }
        activities
    }

    pub fn set(&self, job: usize, task: Option<Task>) {
        let since = Instant::now();
        *self.0[job].lock().unwrap_or_else(PoisonError::into_inner) =
            task.map(|task| Activity { task, since });
    }

    /// Triage and whatever is slow, the oldest first.
    pub fn notable(&self) -> Vec<Activity> {
        let jobs = self.0.iter();
        let mut notable: Vec<Activity> = jobs
            .filter_map(|job| *job.lock().unwrap_or_else(PoisonError::into_inner))
            .filter(|activity| {
                matches!(activity.task, Task::Examining { .. }) || activity.since.elapsed() >= SLOW
            })
            .collect();
        notable.sort_by_key(|activity| activity.since);
        notable
    }
}
