//! The ways of building a model that leave its result as it is.

use super::stages::Action;
use super::tags::Tag;
use super::{Case, Input, Pass};

pub struct ModelForm {
    /// Its name is the case's key too.
    pub tag: Tag,
    pub switch: fn(&mut Case) -> &mut bool,
    /// What it needs besides the forward pass, as a test and in words.
    needs: (fn(&Case) -> bool, &'static str),
}

const fn of_any_model(tag: Tag, switch: fn(&mut Case) -> &mut bool) -> ModelForm {
    let needs: (fn(&Case) -> bool, _) = (|_| true, "");
    ModelForm { tag, switch, needs }
}

/// Each needs only those before it.
pub const MODEL_FORMS: [ModelForm; 5] = [
    of_any_model(Tag::WeightsAsInputs, |case| &mut case.weights_as_inputs),
    of_any_model(Tag::DynamicSizes, |case| &mut case.dynamic_sizes),
    of_any_model(Tag::OmitsDefaults, |case| &mut case.omits_defaults),
    ModelForm {
        tag: Tag::InnerResidual,
        switch: |case| &mut case.inner_residual,
        needs: (
            |case| case.reads(Input::Residual) && !case.dtype.is_integer(),
            ", a float type and the post-op add",
        ),
    },
    ModelForm {
        tag: Tag::SharedResidual,
        switch: |case| &mut case.shared_residual,
        needs: (
            |case| case.inner_residual && !case.has_action(Action::reshapes),
            ", inner_residual, and no pooling or second convolution",
        ),
    },
];

impl ModelForm {
    fn suits(&self, case: &Case) -> bool {
        case.pass == Pass::Fwd && self.needs.0(case)
    }
}

impl Case {
    pub(crate) fn has_model_form(&self) -> bool {
        MODEL_FORMS.iter().any(|form| form.tag.holds(self))
    }

    pub(super) fn drop_unused_model_forms(&mut self) {
        for form in &MODEL_FORMS {
            *(form.switch)(self) &= form.suits(self);
        }
    }

    pub(super) fn check_model_forms(&self) -> Result<(), String> {
        let mut forms = MODEL_FORMS.iter();
        match forms.find(|form| form.tag.holds(self) && !form.suits(self)) {
            Some(form) => Err(format!(
                "{} needs the pass fwd{}",
                form.tag.name(),
                form.needs.1
            )),
            None => Ok(()),
        }
    }
}
