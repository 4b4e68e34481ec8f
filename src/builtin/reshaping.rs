//! Pooling, and the second convolution. Each leaves the result's new shape in `shape`.

use crate::case::Pool;
use crate::case::stages::Action;

pub struct Windows {
    pub pool: Pool,
    /// What the padding holds, if it takes part.
    pub padding: Option<f64>,
    /// How many of a channel's last values a global pool leaves out.
    pub skipped: usize,
}

impl Windows {
    pub fn new(pool: Pool) -> Self {
        Self {
            pool,
            padding: None,
            skipped: 0,
        }
    }

    /// For each window, the positions that it reads in a channel. `None` stands for the padding.
    fn positions(&self, sizes: &mut [usize]) -> Vec<Vec<Option<usize>>> {
        let (kernel, stride, pad) = (self.pool.kernel, self.pool.stride, self.pool.pad);
        let mut windows = vec![vec![Some(0)]];
        for size in sizes {
            let length = *size as i64;
            let count = (length + 2 * pad - kernel) / stride + 1;
            let along = |outer: Option<usize>, window: i64| {
                let inner = window * stride - pad..window * stride - pad + kernel;
                inner.map(move |inner| {
                    let outer = outer.filter(|_| (0..length).contains(&inner))?;
                    Some(outer * length as usize + inner as usize)
                })
            };
            let mut longer = Vec::new();
            for outer in &windows {
                for window in 0..count {
                    longer.push(outer.iter().flat_map(|&it| along(it, window)).collect());
                }
            }
            windows = longer;
            *size = count as usize;
        }
        windows
    }

    pub fn pool(&self, action: Action, values: &[f64], shape: &mut [usize]) -> Vec<f64> {
        let length: usize = shape[2..].iter().product();
        let windows = if action == Action::GlobalAveragePool {
            shape[2..].fill(1);
            vec![(0..(length - self.skipped).max(1)).map(Some).collect()]
        } else {
            self.positions(&mut shape[2..])
        };
        let mut result = Vec::new();
        for plane in values.chunks(length) {
            for window in &windows {
                let read = |position: &Option<usize>| position.map(|it| plane[it]).or(self.padding);
                let members: Vec<f64> = window.iter().filter_map(read).collect();
                result.push(match action {
                    Action::MaxPool => members.into_iter().fold(f64::MIN, f64::max),
                    _ => members.iter().sum::<f64>() / members.len() as f64,
                });
            }
        }
        result
    }
}

/// Each of `rows` has a weight for every channel, and then a bias.
pub fn mix(values: &[f64], shape: &mut [usize], rows: &[f32]) -> Vec<f64> {
    let (inputs, positions) = (shape[1], shape[2..].iter().product::<usize>());
    let outputs = rows.len() / (inputs + 1);
    shape[1] = outputs;
    let element = |index: usize| {
        let (sample, position) = (index / positions / outputs, index % positions);
        let row = &rows[index / positions % outputs * (inputs + 1)..];
        let read = |input: usize| values[(sample * inputs + input) * positions + position];
        let products = (0..inputs).map(|input| read(input) * f64::from(row[input]));
        products.sum::<f64>() + f64::from(row[inputs])
    };
    (0..shape.iter().product()).map(element).collect()
}
