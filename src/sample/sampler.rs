//! A selection bound to a target: the cases at each index of a campaign, in constant time.

use super::bounds::Bounds;
use super::given::Given;
use super::only::Only;
use super::random::{ChaCha, Draw, Stream, chacha};
use super::selection::{Selection, Space};
use super::traits::Aim;
use super::{dressing, features, large, models, neighbour, patterns, wide};
use crate::base::error::{Error, Result, reject};
use crate::base::{hash, text};
use crate::case::tags::Tag;
use crate::case::{Case, Supports};

/// A selection that this many draws in a row cannot satisfy counts as empty.
const MAX_ATTEMPTS: usize = 20_000;
/// Traits that this many draws cannot give a case are taken to be excluded, and the seed draws freely.
const AIMED_ATTEMPTS: usize = 4;
/// A listed case is dropped if this many draws find it no pass and type that fit the bounds.
const RESTYLE_PROBES: usize = 64;
/// The chance that a second, similar case follows a case of `wide`.
const TWIN_PERCENT: u32 = 8;
/// The chance that a twin differs only in its data, which catches a cache of packed weights.
const SAME_GEOMETRY_PERCENT: u32 = 15;
/// With `--mutate`, each listed case is run as it is in one round out of this many.
const MUTATION_ROUNDS: u64 = 8;
const DEFAULT_CASES: u64 = 1000;
const DEFAULT_LARGE_CASES: u64 = 20;

/// What one seed, or one entry of `--from`, gives: cases to run in order in one process.
#[derive(Debug, Clone, PartialEq)]
pub struct Trial {
    pub seed: u64,
    /// The layer's name, where it has one.
    pub name: Option<String>,
    pub cases: Vec<Case>,
    /// Whether the cases state no data, and so are yet to be given every pattern.
    pub leaves_data_open: bool,
}

pub struct Sampler {
    pub selection: Selection,
    pub bounds: Bounds,
    /// The entries of `--from`, or the layers of `models`.
    list: Vec<Trial>,
    /// Whether cases get the options of a PopLibs binary.
    with_plan: bool,
    /// Whether a drawn shape is run on several kinds of data.
    with_more_data: bool,
    /// In place of a space, for a module with a reference.
    pub given: Option<Given>,
}

impl Sampler {
    pub fn new(selection: Selection, supports: Supports, list: Vec<Trial>) -> Result<Self> {
        selection.classic.validate()?;
        let only = Only::parse(&selection.only)?;
        if selection.space == Space::Classic && selection.from.is_empty() {
            selection.classic.check_selectable(&only.condition)?;
        }
        let list = match (selection.from.is_empty(), selection.space) {
            (true, Space::Models) => model_layers(&only),
            _ if only.models.is_some() => reject!("--only model=… needs --space models"),
            _ => list,
        };
        let bounds = Bounds {
            supports,
            only,
            max_macs: selection.max_macs(),
            max_bytes: selection.max_bytes(),
            expressible: None,
        };
        Ok(Self {
            selection,
            bounds,
            list,
            with_plan: false,
            with_more_data: false,
            given: None,
        })
    }

    pub fn with_plan_options(self) -> Self {
        Self {
            with_plan: true,
            ..self
        }
    }

    /// For a target that compiles each shape, and then runs it for almost nothing.
    pub fn with_more_data(self) -> Self {
        Self {
            with_more_data: true,
            ..self
        }
    }

    /// Drops listed cases that can never be selected, and proves that something is left.
    pub fn checked(mut self) -> Result<Self> {
        let had_list = !self.list.is_empty();
        self.drop_unselectable();
        if had_list && self.list.is_empty() {
            return Err(self.nothing_fits());
        }
        if !self.selection.is_fixed_list()
            && let Some(count) = self.count()
            && self.selection.seed.checked_add(count.max(1) - 1).is_none()
        {
            reject!(
                "{count} seeds from {} would go past the largest seed, {}",
                self.selection.seed,
                u64::MAX
            );
        }
        self.trial(0)?;
        Ok(self)
    }

    fn drop_unselectable(&mut self) {
        let bounds = &self.bounds;
        if self.selection.is_fixed_list() {
            for trial in &mut self.list {
                let selected = |case| selected(case, trial.leaves_data_open, bounds);
                trial.cases = trial.cases.iter().flat_map(selected).collect();
            }
            self.list.retain(|trial| !trial.cases.is_empty());
        } else {
            self.list.retain(|trial| {
                trial
                    .cases
                    .last()
                    .is_some_and(|case| can_restyle(case, bounds))
            });
        }
    }

    /// The number of indices, or `None` if only time ends the campaign.
    pub fn count(&self) -> Option<u64> {
        let selection = &self.selection;
        let listed = self.list.len() as u64;
        if let Some(given) = &self.given {
            return given.count(selection);
        }
        match selection.cases {
            cases if selection.is_fixed_list() => {
                Some(cases.map_or(listed, |cases| cases.min(listed)))
            }
            Some(cases) => Some(cases),
            None if selection.seconds.is_some() => None,
            None if selection.mutate => Some(listed * MUTATION_ROUNDS),
            None if listed > 0 => Some(listed),
            None if selection.huge => Some(1),
            None if selection.space == Space::Large => Some(DEFAULT_LARGE_CASES),
            None => Some(DEFAULT_CASES),
        }
    }

    pub fn trial(&self, index: u64) -> Result<Trial> {
        let mut trial = self.trial_before_patterns(index)?;
        if std::mem::take(&mut trial.leaves_data_open) {
            // In a fixed list, a trial's own seed is only a label.
            let seed = if self.selection.is_fixed_list() {
                hash::mix(self.selection.seed) ^ index
            } else {
                trial.seed
            };
            let mut rng = chacha(seed, Stream::Patterns);
            let layers = trial.cases.iter();
            trial.cases = layers
                .flat_map(|layer| on_every_pattern(layer, &self.bounds, &mut rng))
                .collect();
        }
        Ok(trial)
    }

    /// As `trial`, but a layer that leaves its data open comes once, and without any.
    pub fn trial_before_patterns(&self, index: u64) -> Result<Trial> {
        let mut trial = self.trial_as_drawn(index)?;
        let options = &self.selection.classic;
        // These two of the script's flags mean something in every space.
        for case in &mut trial.cases {
            if let Some(tiles) = options.tiles_per_ipu {
                case.plan.get_or_insert_default().tiles = tiles as u64;
            }
            case.partials = options.partials_type.or(case.partials);
        }
        Ok(trial)
    }

    fn trial_as_drawn(&self, index: u64) -> Result<Trial> {
        if self.selection.is_fixed_list() {
            return Ok(self.list[index as usize].clone());
        }
        let seed = self.selection.seed.wrapping_add(index);
        let cases = match self.selection.space {
            _ if let Some(given) = &self.given => vec![given.case(index, seed, &self.bounds)],
            _ if !self.list.is_empty() => return self.around_listed(seed),
            Space::Classic => self.classic(seed)?,
            Space::Large if self.selection.huge => {
                vec![self.draw(&mut chacha(seed, Stream::Large), large::attempt_huge)?]
            }
            Space::Large => vec![self.draw(&mut chacha(seed, Stream::Large), large::attempt)?],
            Space::Wide | Space::Models => self.wide(seed)?,
        };
        Ok(Trial {
            seed,
            name: None,
            cases,
            leaves_data_open: false,
        })
    }

    fn classic(&self, seed: u64) -> Result<Vec<Case>> {
        let bounds = &self.bounds;
        let options = &self.selection.classic;
        if self.selection.only.is_empty() {
            return options.draw(&seed.into(), &|case| {
                bounds.is_affordable(case) && bounds.is_expressible(case)
            });
        }
        let wanted = |case: &Case| {
            bounds.is_affordable(case)
                && bounds.is_expressible(case)
                && !bounds.only.condition.narrow(case).is_empty()
        };
        let narrowed = |case: &Case| {
            let mut passes = bounds.only.condition.narrow(case);
            passes.swap_remove((seed % passes.len() as u64) as usize)
        };
        Ok(options
            .draw(&seed.into(), &wanted)?
            .iter()
            .map(narrowed)
            .collect())
    }

    fn wide(&self, seed: u64) -> Result<Vec<Case>> {
        let mut rng = chacha(seed, Stream::Wide);
        let aimed = Aim::of_seed(seed).and_then(|aim| {
            (0..AIMED_ATTEMPTS).find_map(|_| wide::attempt_at(aim, &self.bounds, &mut rng))
        });
        let case = match aimed {
            Some(case) => self.with_plan(case, &mut rng),
            None => self.draw(&mut rng, wide::attempt)?,
        };
        if !rng.percent(TWIN_PERCENT) {
            if self.with_more_data {
                return Ok(dressing::on_more_data(case, &self.bounds));
            }
            return Ok(vec![case]);
        }
        let twin = if rng.percent(SAME_GEOMETRY_PERCENT) {
            None
        } else {
            neighbour::draw(&case, &self.bounds, &mut rng)
        };
        let mut twin = twin
            .filter(|twin| wide::is_small_enough(twin, &self.bounds))
            .unwrap_or_else(|| case.clone());
        twin.data.seed += 1;
        Ok(vec![case, twin])
    }

    fn draw(
        &self,
        rng: &mut ChaCha,
        attempt: fn(&Bounds, &mut ChaCha) -> Option<Case>,
    ) -> Result<Case> {
        let case = (0..MAX_ATTEMPTS).find_map(|_| attempt(&self.bounds, rng));
        Ok(self.with_plan(case.ok_or_else(|| self.nothing_fits())?, rng))
    }

    fn with_plan(&self, mut case: Case, rng: &mut ChaCha) -> Case {
        if self.with_plan {
            case.plan = Some(features::draw_plan(rng));
        }
        case
    }

    /// Seeds go through the list in rounds. The later rounds vary each case.
    fn around_listed(&self, seed: u64) -> Result<Trial> {
        let bounds = &self.bounds;
        let length = self.list.len() as u64;
        let listed = &self.list[(seed % length) as usize];
        let is_first_round = (seed / length).is_multiple_of(MUTATION_ROUNDS);
        let mut rng = chacha(seed, Stream::Neighbour);
        let original = listed.cases.last().ok_or_else(|| self.nothing_fits())?;
        let is_kept = (is_first_round || self.selection.mutate) && bounds.admits(original);
        let restyled = if is_kept {
            Some(original.clone())
        } else {
            (0..MAX_ATTEMPTS).find_map(|_| restyle(original, bounds, &mut rng))
        };
        let mut case = restyled.ok_or_else(|| self.nothing_fits())?;
        if !is_first_round {
            if self.selection.mutate {
                let mutations = rng.pick(&[1, 1, 2]);
                for _ in 0..mutations {
                    case = neighbour::draw(&case, bounds, &mut rng).unwrap_or(case);
                }
            }
            case.data.seed = rng.word().into();
        }
        Ok(Trial {
            seed,
            name: listed.name.clone(),
            cases: vec![case],
            leaves_data_open: listed.leaves_data_open,
        })
    }

    fn nothing_fits(&self) -> Error {
        let mut limits: Vec<String> = self
            .selection
            .only
            .iter()
            .map(|condition| format!("--only {condition}"))
            .collect();
        limits.push(format!("--max-macs {}", self.bounds.max_macs));
        if let Some(bytes) = self.selection.memory_budget {
            limits.push(format!("--memory-budget {bytes}"));
        }
        if self.bounds.expressible.is_some() {
            limits.push("the output format".to_owned());
        }
        limits.push("what the target supports".to_owned());
        let source = if self.selection.from.is_empty() {
            format!("the {} space", self.selection.space.name())
        } else {
            "--from".into()
        };
        Error::Input(format!(
            "no case in {source} satisfies {}",
            text::list(&limits)
        ))
    }
}

/// The passes of a listed case that `--only` keeps, on some pattern if its data is open.
fn selected(case: &Case, leaves_data_open: bool, bounds: &Bounds) -> Vec<Case> {
    let narrow = |case: &Case| bounds.only.condition.narrow(case);
    let passes = narrow(case);
    if !passes.is_empty() || !leaves_data_open {
        return passes;
    }
    let others = patterns::on_each(case, &mut chacha(0, Stream::Patterns));
    let mut passes = others.iter().map(narrow);
    passes.find(|passes| !passes.is_empty()).unwrap_or_default()
}

/// A layer that no pattern suits stays as it is, so that the run says why it was not tested.
fn on_every_pattern(layer: &Case, bounds: &Bounds, rng: &mut ChaCha) -> Vec<Case> {
    let mut cases = patterns::on_each(layer, rng);
    cases.retain(|case| bounds.admits(case));
    if cases.is_empty() {
        cases.push(layer.clone());
    }
    cases
}

/// The same shape in a pass and a type that the target has.
fn restyle(case: &Case, bounds: &Bounds, rng: &mut ChaCha) -> Option<Case> {
    let mut case = case.clone();
    bounds.draw_pass_and_type(&mut case, rng);
    case.bias &= bounds.declares(Tag::Bias);
    let op = case.op;
    let axes = case.axes.clone();
    bounds
        .finish(case, rng)
        .filter(|case| case.op == op && case.axes == axes)
}

fn can_restyle(case: &Case, bounds: &Bounds) -> bool {
    let mut rng = chacha(0, Stream::Neighbour);
    (0..RESTYLE_PROBES).any(|_| restyle(case, bounds, &mut rng).is_some())
}

fn model_layers(only: &Only) -> Vec<Trial> {
    let mut list: Vec<Trial> = Vec::new();
    for (model, layers) in models::all() {
        if let Some(names) = &only.models
            && !names.iter().any(|name| name == model)
        {
            continue;
        }
        for (index, case) in layers.into_iter().enumerate() {
            if !list.iter().any(|trial| trial.cases[0] == case) {
                list.push(Trial {
                    seed: 0,
                    name: Some(format!("{model}:{index}")),
                    cases: vec![case],
                    leaves_data_open: true,
                });
            }
        }
    }
    list
}
