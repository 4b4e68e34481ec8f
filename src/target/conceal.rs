//! Takes the secrets out of a target's settings, and puts them back to start it.

use super::{Program, TargetSpec};
use crate::base::error::Result;
use crate::base::secrets::{self, recognise};
use std::collections::BTreeSet;

/// The names that a spec has given out.
struct Names(BTreeSet<String>);

impl Names {
    /// Holds the value under `wanted`, or under the next free name, and returns its placeholder.
    fn hide(&mut self, wanted: &str, value: &str) -> String {
        let mut name = wanted.to_owned();
        let mut number = 1;
        while self.0.contains(&name) && secrets::held(&name).as_deref() != Some(value) {
            number += 1;
            name = format!("{wanted}_{number}");
        }
        secrets::hold(&name, value);
        self.0.insert(name.clone());
        secrets::placeholder(&name)
    }

    fn hide_setting(&mut self, key: &str, wanted: &str, value: &mut String) {
        if recognise::is_secret(key, value) && secrets::names_in(value).next().is_none() {
            *value = self.hide(wanted, value);
        }
    }
}

impl TargetSpec {
    fn values_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let command = match &mut self.program {
            Program::Worker { command } => Some(command),
            _ => None,
        };
        let settings = self.environment.iter_mut().chain(&mut self.options);
        let varied = self.variations.iter_mut().flat_map(|it| &mut it.values);
        settings
            .map(|(_, value)| value)
            .chain(varied)
            .chain(command)
    }

    /// The variables from which a reproducer takes the secrets.
    pub fn secret_names(&self) -> BTreeSet<String> {
        let flags = self.flags();
        let names = flags.iter().flat_map(|flag| secrets::names_in(flag));
        names.map(String::from).collect()
    }

    /// After this, the spec is safe to store and to show.
    pub fn conceal_secrets(&mut self) {
        let mut names = Names(self.secret_names());
        for (name, value) in &mut self.environment {
            names.hide_setting(name, name, value);
        }
        for (key, value) in &mut self.options {
            names.hide_setting(key, &recognise::as_variable(key), value);
        }
        for variation in &mut self.variations {
            for (index, value) in variation.values.iter_mut().enumerate() {
                let wanted = format!("{}_{}", recognise::as_variable(&variation.key), index + 1);
                names.hide_setting(&variation.key, &wanted, value);
            }
        }
        if let Program::Worker { command } = &mut self.program {
            let (mut concealed, mut done) = (String::new(), 0);
            for (name, place) in recognise::within(command) {
                concealed += &command[done..place.start];
                done = place.end;
                concealed += &names.hide(&recognise::as_variable(name), &command[place]);
            }
            *command = concealed + &command[done..];
        }
    }

    /// Only for starting the target.
    pub fn with_secrets(&self) -> Result<Self> {
        let mut spec = self.clone();
        for value in spec.values_mut() {
            *value = secrets::reveal(value)?;
        }
        Ok(spec)
    }
}
