//! What a bug needs to have run before the failing case, in the same process.

use crate::case::Case;
use crate::case::condition::{Choice, Clause};
use crate::case::tags::{Role, Tag};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum History {
    /// The case fails alone.
    None,
    /// The case before has tensors of the same shapes, and another padding, stride or dilation.
    /// That is how a cache shows whose key leaves one of those out.
    OtherWindow,
    /// Any other sequence.
    Other,
}

impl History {
    /// Of the last of the cases.
    pub fn of(cases: &[Case]) -> Self {
        let [.., before, last] = cases else {
            return Self::None;
        };
        let shapes = |case: &Case| [case.x_shape(), case.w_shape(), case.y_shape()];
        if before.axes != last.axes && shapes(before) == shapes(last) {
            Self::OtherWindow
        } else {
            Self::Other
        }
    }

    /// Whether the cases give a bug with this history what it needs.
    pub fn is_met_by(self, cases: &[Case]) -> bool {
        match self {
            Self::None => true,
            Self::OtherWindow => Self::of(cases) == Self::OtherWindow,
            Self::Other => cases.len() > 1,
        }
    }

    /// Whether a clause can be part of such a bug's cause. Where the cause is a difference between
    /// two windows, a clause on the last one's numbers would fit the experiments only by chance.
    pub fn can_be_explained_by(self, clause: &Clause) -> bool {
        if self != Self::OtherWindow {
            return true;
        }
        match clause {
            Clause::Choice(choice) => {
                matches!(choice, Choice::Op(_) | Choice::Pass(_) | Choice::Dtype(_))
            }
            Clause::Has(tag) | Clause::Lacks(tag) => {
                matches!(tag, Tag::Conv | Tag::Transposed)
                    || matches!(tag.role(), Role::Pass | Role::Dtype)
            }
            Clause::Comparison(_) => false,
        }
    }
}
