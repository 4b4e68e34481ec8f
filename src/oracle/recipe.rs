//! How large and how dense a case's operands may be, so that the check on them stays sharp.

use super::form::Form;
use super::rounding::Rounding;
use crate::case::{
    Case, Input, MAX_INTEGER, Output, Pass, Pattern, Quantization, Repeats, Sign, Supports,
};

/// A wrong term costs at least 1, and `f32` rounding in a fast algorithm far less than this.
pub const INTEGER_TOLERANCE: f32 = 0.25;
/// With `transforms`: as much as still tells a wrong term from the right one.
const TRANSFORM_TOLERANCE: f32 = 0.49;
/// Sums stay below this where they can, so that Winograd and FFT rounding is far under 0.25.
const COMFORTABLE_SUM: usize = 1 << 16;
/// Terms of one sign make sums as large as their bound and errors that add up, so their sums must stay below this.
const MAX_SUM_OF_ONE_SIGN: usize = 1 << 10;
/// More terms of up to 1 could overflow `f16`, and more of up to 255 · 128 could overflow `i32`.
const MAX_FULL_RANGE_TERMS: usize = 60_000;
/// The share of a typical answer that a derived bound may reach.
const USEFUL_BOUND: f64 = 0.25;
/// This many products of up to 255 · 255 sum exactly in `f32`, as a dequantised convolution needs.
const MAX_QUANTIZED_TERMS: usize = 256;
/// Small quantised data keeps its sums near this, so that 8 bits resolve each unit of them.
const TYPICAL_QUANTIZED_SUM: usize = 32;
/// With fewer terms, a sum is hardly one.
const LEAST_TERMS: usize = 2;

#[derive(Clone, Copy)]
pub enum Base {
    /// Up to `second` in the last factor of each product, and up to `first` in the other.
    Integers { first: usize, second: usize },
    /// The whole mantissa, or the whole range of an 8-bit type.
    FullRange,
}

impl Base {
    fn integers(largest_product: usize) -> Self {
        let largest_product = largest_product.max(1);
        let second = largest_product.isqrt().min(MAX_INTEGER);
        let first = (largest_product / second).min(MAX_INTEGER);
        Self::Integers { first, second }
    }
}

#[derive(Clone, Copy)]
pub enum Check {
    /// Sums are exact, and a result may be off by this share of the smallest term.
    Exact(f32),
    /// A result may be off by what rounding can add up to.
    Derived,
}

#[derive(Clone)]
pub struct Recipe {
    pub base: Base,
    pub check: Check,
    pub rounding: Rounding,
    /// The most non-zero products in one sum. Longer sums are thinned out.
    kept: usize,
    /// The same for the bias gradient.
    kept_in_db: usize,
    /// Whether operands of mixed sign are made positive, so that the answer outgrows its bound.
    pub is_positive: bool,
    /// Whether the weights are a model's own, where the target would want them kept to 7 bits.
    pub may_saturate: bool,
}

/// The products that can disturb one result: a transform mixes in even those that meet only padding.
fn terms(form: &Form, rounding: &Rounding) -> usize {
    if rounding.transform > 0.0 {
        form.terms_with_padding()
    } else {
        form.terms()
    }
}

fn has_one_sign(case: &Case, input: Input) -> bool {
    let values = case.data.of(input);
    values.sign != Sign::Mixed
        || values.repeats == Repeats::Constant
        || case.layout_of(input).is_broadcast()
}

pub fn has_terms_of_one_sign(case: &Case, output: Output) -> bool {
    output
        .factors()
        .iter()
        .all(|&input| has_one_sign(case, input))
}

/// Whether every factor is drawn afresh, with either sign.
pub fn has_independent_terms(case: &Case, output: Output) -> bool {
    let is_independent =
        |&input: &Input| !has_one_sign(case, input) && case.data.of(input).repeats == Repeats::None;
    output.factors().iter().all(is_independent) && case.own_weights.is_none()
}

/// The most terms for which the derived bound stays well below a typical answer.
fn useful_terms(rounding: &Rounding, has_one_sign: bool) -> usize {
    let mut terms = MAX_FULL_RANGE_TERMS;
    // Terms of mixed sign add up to about the root of their number.
    let cancellation = |terms: usize| {
        if has_one_sign {
            1.0
        } else {
            (terms as f64).sqrt()
        }
    };
    while terms > LEAST_TERMS && rounding.of_sum(terms) * cancellation(terms) > USEFUL_BOUND {
        terms = terms * 7 / 8;
    }
    terms
}

impl Recipe {
    pub fn new(case: &Case, promises: &Supports, forms: &[Form]) -> Self {
        let rounding = Rounding::of(case, promises);
        let longest = forms.iter().map(|form| terms(form, &rounding)).max();
        if case.own_weights.is_some() {
            return Self::dense(rounding, promises.saturates_pairs.holds(case));
        }
        if let Some(quantization) = case.quantization {
            return Self::quantized(case, quantization, rounding, longest.unwrap_or(1));
        }
        let exact = Self::exact(case, rounding, longest.unwrap_or(1));
        let is_exact_possible = exact.kept >= LEAST_TERMS;
        let has_subnormals = case.data.has_subnormals();
        let is_full_range = case.data.pattern == Pattern::Reals || !is_exact_possible;
        if !is_full_range && !has_subnormals {
            return exact;
        }
        let mut outputs = case.outputs().iter();
        let never_cancels = outputs.all(|&output| has_terms_of_one_sign(case, output));
        let finite = MAX_FULL_RANGE_TERMS >> (case.bits_added_before() + case.bits_added_after());
        let useful =
            useful_terms(&rounding, never_cancels || !is_exact_possible).min(finite.max(1));
        let (base, kept) = if is_full_range {
            (Base::FullRange, useful)
        } else {
            (exact.base, useful.min(exact.kept))
        };
        // Thinning `dy` out that far would empty the other gradients, or undo a broadcast.
        let keeps_dy = case.pass == Pass::Training || case.layout.dy.is_broadcast();
        let kept_in_db = if keeps_dy { exact.kept_in_db } else { kept };
        Self {
            base,
            check: Check::Derived,
            rounding,
            kept,
            kept_in_db: kept_in_db.min(exact.kept_in_db),
            is_positive: !is_exact_possible,
            may_saturate: false,
        }
    }

    /// For weights that are given, and so cannot be thinned out.
    fn dense(rounding: Rounding, may_saturate: bool) -> Self {
        Self {
            base: Base::FullRange,
            check: Check::Derived,
            rounding,
            kept: usize::MAX,
            kept_in_db: 0,
            is_positive: false,
            may_saturate,
        }
    }

    fn quantized(
        case: &Case,
        quantization: Quantization,
        rounding: Rounding,
        terms: usize,
    ) -> Self {
        let is_full_range = case.data.pattern == Pattern::Reals;
        // Terms of mixed sign add up to about the root of their number.
        let largest_product = TYPICAL_QUANTIZED_SUM / terms.min(MAX_QUANTIZED_TERMS).isqrt();
        Self {
            base: if is_full_range {
                Base::FullRange
            } else {
                Base::integers(largest_product)
            },
            check: if is_full_range || quantization.arbitrary_scales {
                Check::Derived
            } else {
                Check::Exact(INTEGER_TOLERANCE)
            },
            rounding,
            kept: MAX_QUANTIZED_TERMS,
            kept_in_db: 0,
            is_positive: false,
            may_saturate: false,
        }
    }

    /// Keeps Σ|products| + |bias| + |residual| exact in the result's type, so order cannot matter.
    fn exact(case: &Case, rounding: Rounding, terms: usize) -> Self {
        let limit = case.exact_sum_limit();
        let mut convolutions = case
            .outputs()
            .iter()
            .filter(|&&output| output != Output::Db);
        let mut kept = limit;
        if !case.dtype.is_integer()
            && convolutions.any(|&output| has_terms_of_one_sign(case, output))
        {
            kept = kept.min(MAX_SUM_OF_ONE_SIGN);
        }
        let mut largest_product = kept.min(COMFORTABLE_SUM >> case.bits_added_before()) / terms;
        let mut tolerance = INTEGER_TOLERANCE;
        if rounding.transform > 0.0 {
            tolerance = TRANSFORM_TOLERANCE;
            // The products' errors are independent, so their squares add up.
            let squares = (f64::from(tolerance) / rounding.transform).powi(2).round() as usize;
            let squares = squares >> (2 * case.bits_added_before());
            kept = kept.min(squares);
            largest_product = largest_product.min((squares / terms).isqrt());
        }
        Self {
            base: Base::integers(largest_product),
            check: Check::Exact(tolerance),
            rounding,
            kept,
            kept_in_db: limit,
            is_positive: false,
            may_saturate: false,
        }
    }

    /// For sums that the data was not made for.
    pub fn allow_any_sums(&mut self) {
        self.check = Check::Derived;
        self.kept = usize::MAX;
    }

    pub fn kept(&self, output: Output) -> usize {
        if output == Output::Db {
            self.kept_in_db
        } else {
            self.kept
        }
    }

    pub fn must_thin(&self, form: &Form, output: Output) -> bool {
        terms(form, &self.rounding) > self.kept(output)
    }

    /// About the size of a sum of terms of mixed sign.
    pub fn typical_sum(&self, form: &Form) -> f64 {
        self.sum_of(form.terms())
    }

    /// The same if no tap met padding, which is what a transform's errors follow.
    pub fn typical_tile_sum(&self, form: &Form) -> f64 {
        self.sum_of(form.terms_with_padding())
    }

    fn sum_of(&self, terms: usize) -> f64 {
        (terms.min(self.kept) as f64).sqrt() * self.products().end() / 3.0
    }

    /// The bounds on the magnitude of a non-zero product of floats, before scaling.
    pub fn products(&self) -> std::ops::RangeInclusive<f64> {
        match self.base {
            Base::Integers { first, second } => 1.0..=(first * second) as f64,
            Base::FullRange => 1.0 / 16.0..=1.0,
        }
    }
}
