//! One call, step by step: read the request, load the operands, lay out the geometry, plan the tiles,
//! run the kernels, finish the result. Planted faults act only between steps.

use super::faults::{Faults, Hook};
use super::geometry::Dim;
use super::memory::{Output, Stored};
use super::plan::{self, Plan};
use super::{execute, stages};
use crate::case::{Case, Inputs, Pass, Supports};
use crate::target::{Refusal, Reply};
use std::borrow::Cow;

/// Kernels work on input with its padding written out, which has to fit in memory.
const MAX_PADDED_POSITIONS: u64 = 1 << 28;

pub fn supports() -> Supports {
    Supports {
        deterministic: true,
        accumulates_in_f32: true,
        typed_results: true,
        ..Supports::everything()
    }
}

pub struct Builtin {
    pub(super) faults: Faults,
    /// The last call, kept only for the faults that depend on history.
    previous: Option<(Case, Inputs)>,
}

/// Runs each planted fault of one stage that the case triggers.
macro_rules! tamper {
    ($faults:expr, $case:expr, $stage:ident $(, $argument:expr)*) => {
        for hook in $faults.triggered_by($case) {
            if let Hook::$stage(hook) = hook {
                hook($($argument),*);
            }
        }
    };
}

impl Builtin {
    pub fn new(faults: Faults) -> Self {
        Self {
            faults,
            previous: None,
        }
    }

    /// Computes the case with the plan that the planner picks unaided.
    pub fn run(&mut self, case: &Case, inputs: &Inputs) -> Result<Reply, Refusal> {
        if case.pass == Pass::Training {
            return self.train(case, inputs);
        }
        let mut plan = Plan::new(case, &plan::Constraints::default());
        tamper!(self.faults, case, Plan, &mut plan);
        self.run_planned(case, inputs, &plan)
    }

    /// Runs the pass of each gradient in turn.
    fn train(&mut self, case: &Case, inputs: &Inputs) -> Result<Reply, Refusal> {
        let mut inputs = Cow::Borrowed(inputs);
        let mut whole = Reply::default();
        for output in case.outputs() {
            let part = self.run(&case.in_pass(output.pass()), &inputs)?;
            tamper!(
                self.faults,
                case,
                BetweenGradients,
                &part.result,
                inputs.to_mut()
            );
            whole.result.data.extend(part.result.data);
            whole.outputs.extend(part.outputs);
            whole.damaged.extend(part.damaged);
        }
        whole.result.shape = vec![whole.result.data.len()];
        Ok(whole)
    }

    pub(super) fn run_planned(
        &mut self,
        case: &Case,
        inputs: &Inputs,
        plan: &Plan,
    ) -> Result<Reply, Refusal> {
        if case.padded_positions() > MAX_PADDED_POSITIONS {
            return Err(Refusal::Unsupported(
                "one padded channel has over 2^28 positions".into(),
            ));
        }
        let faults = &self.faults;
        let mut understood = case.clone();
        tamper!(faults, case, Request, &mut understood);

        let mut stored = Stored::new(case, inputs);
        tamper!(faults, case, Layouts, &mut stored);
        let mut operands = stored.load(case, inputs);
        tamper!(faults, case, Operands, case, &mut operands);
        if faults.needs_history() {
            if let Some((earlier, earlier_inputs)) = &self.previous {
                tamper!(
                    faults,
                    case,
                    History,
                    (earlier, earlier_inputs),
                    &mut understood,
                    &mut operands
                );
            }
            self.previous = Some((case.clone(), inputs.clone()));
        }

        stages::prepare(case, &mut operands);

        let mut dims: Vec<Dim> = understood
            .axes
            .iter()
            .zip(&case.axes)
            .map(|(axis, shaped)| Dim::new(case.op, axis, shaped))
            .collect();
        tamper!(faults, case, Geometry, case, &mut dims);
        let mut tiles = plan.tiles(case);
        tamper!(faults, case, Tiles, case, &mut tiles);

        let sums = if case.pass == Pass::BwdBias {
            execute::sum_channels(case, &tiles, &operands.dy)
        } else {
            execute::run(case, plan, &dims, &tiles, &operands)
        };
        let mut output = Output::new(case);
        let sums = stages::finish(&understood, &operands, sums);
        for (value, sum) in output.values().iter_mut().zip(sums) {
            *value = (operands.stages.store)(understood.dtype.output(), sum) as f32;
        }
        tamper!(faults, case, Shortcut, case, &operands, output.values());
        tamper!(faults, case, Output, case, &mut output);
        output.into_reply()
    }
}
