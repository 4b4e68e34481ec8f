//! Varies a shrunk case to learn what its bug needs, and what it does not.

use super::edits::adjoint;
use super::probe::Prober;
use super::shrink::{OTHER_DATA_SEEDS, reseeded};
use super::trigger::Trigger;
use crate::base::error::Result;
use crate::case::tags::{Role, Tags};
use crate::case::{AutoPad, Axis, Case, Dtype, Layout, Layouts, Op, Pass};
use crate::oracle::Failure;
use crate::sample::sizes::Dimension;

/// The share of the limits that explaining may take, in percent.
const SHARE: u32 = 40;
/// A relation counts as needed only after this many variants without it have passed.
const LEAST_EVIDENCE: usize = 2;
/// Below this, separate bugs at a block boundary could each fail one dimension.
const LEAST_LARGE_TENSOR: u64 = 256;

/// A setting, the tags that show it in use, and changes to it. If all still fail, it does not matter.
type Factor = (
    &'static str,
    &'static [&'static str],
    &'static [fn(&mut Case)],
);

const FACTORS: [Factor; 7] = [
    (
        "batch",
        &["batch"],
        &[|case| case.batch += 1, |case| case.batch += 4],
    ),
    (
        "groups",
        &["groups"],
        &[|case| case.groups += 1, |case| case.groups += 2],
    ),
    (
        "channels",
        &["in_channels", "out_channels"],
        &[
            |case| case.in_channels_per_group += 2,
            |case| case.out_channels_per_group += 2,
        ],
    ),
    (
        "padding",
        &["padding", "negative_padding", "auto_pad"],
        &[|case| {
            case.axes.iter_mut().for_each(|axis| {
                (axis.pad_lower, axis.pad_upper) = (axis.pad_lower + 1, axis.pad_upper + 1)
            })
        }],
    ),
    (
        "rank",
        &["rank2", "rank3"],
        &[
            |case| case.axes.insert(0, Axis::new(2, 1)),
            |case| case.axes.push(case.axes[0]),
        ],
    ),
    ("bias", &["bias"], &[|case| case.bias = true]),
    (
        "layout",
        &["layouts"],
        &[
            |case| case.layout = Layouts::all(Layout::ChannelsLast),
            |case| case.layout = Layouts::all(Layout::Strided),
        ],
    ),
];

/// A form of a feature, and a change to its other form. If that fails too, only the feature is needed.
type Form = (&'static str, fn(&mut Case));

const FORMS: [Form; 3] = [
    ("same_upper", |case| case.auto_pad = AutoPad::SameLower),
    ("channels_last", |case| {
        replace_layout(case, Layout::ChannelsLast, Layout::Strided)
    }),
    ("strided", |case| {
        replace_layout(case, Layout::Strided, Layout::ChannelsLast);
        // With one channel or one position, channels-last is contiguous.
        (case.in_channels_per_group, case.out_channels_per_group) = (
            case.in_channels_per_group.max(2),
            case.out_channels_per_group.max(2),
        );
        (case.axes[0].field, case.axes[0].kernel) =
            (case.axes[0].field + 2, case.axes[0].kernel.max(2));
    }),
];

fn replace_layout(case: &mut Case, old: Layout, new: Layout) {
    case.layout
        .each_mut()
        .into_iter()
        .filter(|layout| **layout == old)
        .for_each(|layout| *layout = new);
}

struct Variants<'a, 'b, 't> {
    prober: &'a mut Prober<'b, 't>,
    cases: &'a [Case],
}

impl Variants<'_, '_, '_> {
    /// Whether the changed cases still fail, with the last one. `None` if they cannot be tried.
    fn fails(&mut self, change: &dyn Fn(&mut Case)) -> Result<Option<(bool, Case)>> {
        let changed = |case: &Case| {
            let mut case = case.clone();
            change(&mut case);
            case.repaired().filter(|case| self.prober.can_try(case))
        };
        let cases = self
            .cases
            .iter()
            .map(changed)
            .collect::<Option<Vec<Case>>>();
        let Some(cases) = cases.filter(|cases| cases != self.cases && !self.prober.is_spent())
        else {
            return Ok(None);
        };
        let mut fails = self.prober.probe(&cases)?.is_some();
        for seed in OTHER_DATA_SEEDS {
            fails = fails
                || (self.prober.depends_on_data()
                    && self.prober.probe(&reseeded(&cases, seed + 2))?.is_some());
        }
        Ok(cases.last().map(|last| (fails, last.clone())))
    }

    fn still_fails(&mut self, change: &dyn Fn(&mut Case)) -> Result<bool> {
        Ok(matches!(self.fails(change)?, Some((true, _))))
    }

    /// The options with which it fails, and whether that is all that could be tried.
    fn failing<T: Copy + PartialEq>(
        &mut self,
        own: &[T],
        options: &[T],
        set: fn(&mut Case, T),
    ) -> Result<(Vec<T>, Option<bool>)> {
        let (mut failing, mut all_fail) = (Vec::new(), None);
        for &option in options {
            let fails = if own.contains(&option) {
                None
            } else {
                self.fails(&|case| set(case, option))?
                    .map(|(fails, _)| fails)
            };
            all_fail = fails
                .map(|fails| fails && all_fail.unwrap_or(true))
                .or(all_fail);
            failing.extend((own.contains(&option) || fails == Some(true)).then_some(option));
        }
        Ok((failing, all_fail))
    }
}

/// The trigger, and the names of the settings that make no difference.
pub fn explain(prober: &mut Prober, failure: &Failure) -> Result<(Trigger, Vec<String>)> {
    prober.begin(SHARE);
    let (case, mut irrelevant) = (failure.case(), Vec::new());
    let mut trigger = Trigger::of(case);
    let mut variants = Variants {
        prober,
        cases: &failure.cases,
    };

    let (passes, any_pass) = variants.failing(case.passes(), Pass::ALL, |case, pass| {
        *case = case.in_pass(pass)
    })?;
    let (dtypes, any_dtype) =
        variants.failing(&[case.dtype], Dtype::ALL, |case, dtype| case.dtype = dtype)?;
    (trigger.passes, trigger.dtypes) = (passes, dtypes);
    let other_op = if case.op == Op::Conv {
        Op::Transposed
    } else {
        Op::Conv
    };
    trigger.either_op = variants.still_fails(&|case| case.op = other_op)?;
    trigger.adjoint_fails =
        variants.still_fails(&|case| *case = adjoint(case).unwrap_or_else(|| case.clone()))?;
    for (form, change) in FORMS {
        if trigger.needs.contains(super::tags_named(&[form])) && variants.still_fails(&change)? {
            trigger.needs = trigger.needs - super::tags_named(&[form]);
        }
    }
    trigger.least_elements = needed_elements(&mut variants, case)?;
    if trigger.large_tensors().next().is_some() {
        trigger.needs = trigger.needs - Tags::with_roles(&[Role::Size]);
        trigger.at_least.clear();
    }
    trigger.needs = trigger.needs | needed_relations(&mut variants, case, trigger.needs)?;

    let tags = Tags::of(case);
    for (name, _, changes) in FACTORS
        .into_iter()
        .filter(|(_, in_use, _)| (tags & super::tags_named(in_use)).is_empty())
    {
        let mut results = Vec::new();
        for change in changes {
            results.extend(variants.fails(change)?.map(|(fails, _)| fails));
        }
        irrelevant
            .extend((!results.is_empty() && !results.contains(&false)).then(|| name.to_string()));
    }
    irrelevant.extend(
        [("pass", any_pass), ("type", any_dtype)]
            .into_iter()
            .filter(|(_, all_fail)| *all_fail == Some(true))
            .map(|(name, _)| name.to_owned()),
    );
    Ok((trigger, irrelevant))
}

/// The size of each tensor with which the case fails whichever of its dimensions has that size, else 0.
fn needed_elements(variants: &mut Variants, case: &Case) -> Result<[u64; 3]> {
    let [batch, groups, inputs, outputs] = [0, 1, 2, 3].map(Dimension::Count);
    let (field, kernel) = (Dimension::Field(0), Dimension::Kernel(0));
    let tensors = [
        [batch, groups, inputs, field],
        [groups, inputs, outputs, kernel],
        [batch, groups, outputs, field],
    ];
    let mut sizes = case.elements();
    for (size, dimensions) in sizes.iter_mut().zip(tensors) {
        let mut results = Vec::new();
        for dimension in dimensions
            .into_iter()
            .filter(|_| *size >= LEAST_LARGE_TENSOR)
        {
            let gathered = |case: &mut Case| {
                Dimension::all(case)
                    .into_iter()
                    .for_each(|other| other.set(case, 1));
                dimension.set(case, *size as i64);
            };
            results.extend(variants.fails(&gathered)?.map(|(fails, _)| fails));
        }
        if results.len() < LEAST_EVIDENCE || results.contains(&false) {
            *size = 0;
        }
    }
    Ok(sizes)
}

/// The case's relations that every failing variant has too, and that some passing ones lack.
fn needed_relations(variants: &mut Variants, case: &Case, needs: Tags) -> Result<Tags> {
    let mut candidates = Tags::of(case) & Tags::with_roles(&[Role::Relation]);
    let mut passing: Vec<Tags> = Vec::new();
    let changes: [fn(&mut Case, usize, i64); 7] = [
        |case, axis, by| case.axes[axis].field += by,
        |case, axis, by| case.axes[axis].kernel += by,
        |case, axis, by| {
            (case.axes[axis].kernel, case.axes[axis].field) =
                (case.axes[axis].kernel + by, case.axes[axis].field + 2 * by)
        },
        |case, axis, by| case.axes[axis].stride += by,
        |case, axis, by| case.axes[axis].field += by * 3 * case.axes[axis].stride,
        |case, axis, by| {
            case.axes = vec![
                Axis {
                    field: case.axes[axis].field + by - 1,
                    ..case.axes[axis]
                };
                case.rank()
            ]
        },
        |case, _, by| case.in_channels_per_group += by,
    ];
    for (change, axis, by) in changes.into_iter().flat_map(|change| {
        (0..case.rank()).flat_map(move |axis| (1..=3).map(move |by| (change, axis, by)))
    }) {
        let changed = |case: &mut Case| change(case, axis.min(case.rank() - 1), by);
        let mut preview = case.clone();
        changed(&mut preview);
        let is_telling = |tags: Tags| {
            (tags.contains(needs) || case.auto_pad != AutoPad::None) && !tags.contains(candidates)
        };
        if !preview
            .repaired()
            .is_some_and(|preview| is_telling(Tags::of(&preview)))
        {
            continue;
        }
        match variants.fails(&changed)? {
            Some((true, variant)) => candidates = candidates & Tags::of(&variant),
            Some((false, variant)) => passing.push(Tags::of(&variant)),
            None => {}
        }
    }
    let has_evidence = |relation: &Tags| {
        passing
            .iter()
            .filter(|tags| !tags.contains(*relation))
            .count()
            >= LEAST_EVIDENCE
    };
    Ok(candidates
        .iter()
        .map(|tag| Tags::new(&[tag]))
        .filter(has_evidence)
        .fold(Tags::default(), |all, relation| all | relation))
}
