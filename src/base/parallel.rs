//! Work that mostly waits on other processes.

/// The results in order, from as many threads as there are cores.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let parts = items.chunks(items.len().div_ceil(cores).max(1));
    let work_on = |part: &[T]| part.iter().map(&work).collect::<Vec<R>>();
    std::thread::scope(|scope| {
        let threads: Vec<_> = parts
            .map(|part| scope.spawn(move || work_on(part)))
            .collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .flat_map(|it| it.expect("it does not panic"))
            .collect()
    })
}
