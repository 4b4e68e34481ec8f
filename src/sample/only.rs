//! `--only`: a condition that a drawn case must meet, and the changes that make it do so.

use super::random::{ChaCha, Draw};
use crate::base::error::{Error, Result};
use crate::case::Case;
use crate::case::condition::{Choice, Clause, Comparison, Condition, Operand, Operator, Where};

/// How far from a bound, or from the drawn value, a value that meets a clause is looked for.
const REACH: i64 = 128;
/// An imposed value is one of this many nearest that would do.
const NEAREST: usize = 8;

#[derive(Default)]
pub struct Only {
    pub condition: Condition,
    /// For the space `models`, the networks to keep.
    pub models: Option<Vec<String>>,
}

impl Only {
    pub fn parse(texts: &[String]) -> Result<Self> {
        let mut only = Self::default();
        for text in texts {
            only.add(text)
                .map_err(|cause| Error::Input(format!("--only {text}: {cause}")))?;
        }
        Ok(only)
    }

    fn add(&mut self, text: &str) -> std::result::Result<(), String> {
        match text.split_once('=') {
            Some((key, names)) if key.trim() == "model" => {
                let names = names
                    .split(',')
                    .map(|name| super::models::check_name(name.trim()));
                for name in names {
                    self.models.get_or_insert_default().push(name?);
                }
            }
            _ => self
                .condition
                .clauses
                .extend(text.parse::<Condition>()?.clauses),
        }
        Ok(())
    }

    /// Overwrites what does not match, since waiting to draw `groups=37` by chance would take too
    /// long. Tags and derived numbers are left to chance.
    pub fn impose(&self, case: &mut Case, rng: &mut ChaCha) {
        for clause in &self.condition.clauses {
            match clause {
                Clause::Has(_) | Clause::Lacks(_) => {}
                Clause::Choice(choice) if !choice.holds(case) => impose_choice(choice, case, rng),
                Clause::Comparison(comparison)
                    if comparison.is_settable() && !comparison.holds(case) =>
                {
                    impose_comparison(comparison, case, rng)
                }
                Clause::Choice(_) | Clause::Comparison(_) => {}
            }
        }
    }

    /// The ranks that were listed, if any were.
    pub fn ranks(&self) -> Option<Vec<usize>> {
        for clause in &self.condition.clauses {
            if let Clause::Comparison(comparison) = clause
                && comparison.left.quantity.is_rank()
                && let Some(ranks) = listed_numbers(comparison)
            {
                return Some(ranks.into_iter().map(|rank| rank as usize).collect());
            }
        }
        None
    }
}

fn impose_choice(choice: &Choice, case: &mut Case, rng: &mut ChaCha) {
    match choice {
        Choice::Op(ops) => case.op = rng.pick(ops),
        Choice::Pass(passes) => *case = case.in_pass(rng.pick(passes)),
        Choice::Dtype(dtypes) => case.dtype = rng.pick(dtypes),
        Choice::AutoPad(modes) => case.auto_pad = rng.pick(modes),
        Choice::Bias(values) => case.bias = rng.pick(values),
        Choice::PreOps(chains) => case.pre_ops = chains[rng.index(chains.len())].clone(),
        Choice::PostOps(chains) => case.post_ops = chains[rng.index(chains.len())].clone(),
        Choice::Layout(layouts) => {
            for layout in case.layout.each_mut() {
                *layout = rng.pick(layouts);
            }
        }
        Choice::XLayout(layouts) => case.layout.x = rng.pick(layouts),
        Choice::WLayout(layouts) => case.layout.w = rng.pick(layouts),
        Choice::DyLayout(layouts) => case.layout.dy = rng.pick(layouts),
        Choice::Partials(dtypes) => case.partials = Some(rng.pick(dtypes)),
        Choice::Pattern(patterns) => case.data.pattern = rng.pick(patterns),
    }
}

/// The values of a clause such as `stride=1,2`.
fn listed_numbers(comparison: &Comparison) -> Option<Vec<i64>> {
    if comparison.operator != Operator::Equal || comparison.modulus.is_some() {
        return None;
    }
    let number = |operand: &Operand| match operand {
        Operand::Number(number) => Some(*number),
        Operand::Term(_) => None,
    };
    comparison.right.iter().map(number).collect()
}

fn impose_comparison(comparison: &Comparison, case: &mut Case, rng: &mut ChaCha) {
    let mut axes = comparison.left.axes_of(case);
    if comparison.left.axes == Where::Any {
        let axis = rng.index(case.rank());
        axes = axis..axis + 1;
    }
    for axis in axes {
        let values =
            listed_numbers(comparison).unwrap_or_else(|| nearest_values(comparison, case, axis));
        if !values.is_empty() {
            comparison.left.quantity.set(case, axis, rng.pick(&values));
        }
    }
}

/// Values for the left side, near the bound or, for a remainder, near the value that was drawn.
fn nearest_values(comparison: &Comparison, case: &Case, axis: usize) -> Vec<i64> {
    let quantity = comparison.left.quantity;
    let start = match comparison.modulus {
        Some(_) => Some(quantity.get(case, axis)),
        None => comparison.right[0].value(case, axis),
    };
    let Some(start) = start else {
        return Vec::new();
    };
    let steps = (0..=REACH).flat_map(|distance| [distance, -1 - distance]);
    steps
        .map(|step| start.saturating_add(step))
        .filter(|&value| quantity.check(value).is_ok() && comparison.holds_with(value, case, axis))
        .take(NEAREST)
        .collect()
}
