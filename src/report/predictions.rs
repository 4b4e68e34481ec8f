//! Predictions as a table or as CSV.

use super::table;
use crate::campaign::prediction::Prediction;

pub fn render(predictions: &[Prediction], as_csv: bool) -> String {
    let row = |Prediction {
                   layout,
                   strategy,
                   seconds,
                   speedup,
               }: &Prediction| {
        vec![
            layout.cases.to_string(),
            layout.shards.to_string(),
            layout.jobs.to_string(),
            strategy.name().into(),
            format!("{seconds:.3}"),
            format!("{speedup:.2}"),
        ]
    };
    let header = ["cases", "shards", "jobs", "strategy", "seconds", "speedup"]
        .map(String::from)
        .to_vec();
    let rows: Vec<Vec<String>> = [header]
        .into_iter()
        .chain(predictions.iter().map(row))
        .collect();
    if as_csv {
        rows.iter().map(|row| row.join(",") + "\n").collect()
    } else {
        table(&rows)
    }
}
