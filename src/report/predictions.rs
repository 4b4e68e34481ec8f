//! Predictions as a table or as CSV.

use super::table;
use crate::campaign::prediction::Prediction;

pub fn render(predictions: &[Prediction], as_csv: bool) -> String {
    let header = ["cases", "shards", "jobs", "strategy", "seconds", "speedup"];
    let mut rows = vec![header.map(String::from).to_vec()];
    for prediction in predictions {
        rows.push(vec![
            prediction.layout.cases.to_string(),
            prediction.layout.shards.to_string(),
            prediction.layout.jobs.to_string(),
            prediction.strategy.name().into(),
            format!("{:.3}", prediction.seconds),
            format!("{:.2}", prediction.speedup),
        ]);
    }
    if as_csv {
        rows.iter().map(|row| row.join(",") + "\n").collect()
    } else {
        table(&rows)
    }
}
