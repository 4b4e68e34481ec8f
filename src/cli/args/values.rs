//! Numbers with units, as people type them.

use crate::case::Dtype;
use num_bigint::{BigInt, BigUint};
use std::time::Duration;

/// Ten years. Deadlines are added to the clock, which must not overflow.
const MAX_SECONDS: f64 = 3.2e8;

pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let seconds = match text.parse::<f64>() {
        Ok(seconds) => seconds,
        // To humantime, `M` is months.
        Err(_) => humantime::parse_duration(&text.to_lowercase())
            .map_err(|cause| format!("{cause}; write a time such as 30, 90s, 10m or 2h"))?
            .as_secs_f64(),
    };
    if (1e-9..=MAX_SECONDS).contains(&seconds) {
        Ok(Duration::from_secs_f64(seconds))
    } else {
        Err("a time must be above zero and under ten years".into())
    }
}

/// A number with an optional K, M, G or T, each worth `base` times the one before.
fn scaled(text: &str, base: u64, example: &str) -> Result<u64, String> {
    let text = text.trim().replace('_', "").to_lowercase();
    let (digits, scale) = match "kmgt".find(text.chars().last().unwrap_or(' ')) {
        Some(power) => (text[..text.len() - 1].trim(), base.pow(power as u32 + 1)),
        None => (text.as_str(), 1),
    };
    let exact = digits
        .parse::<u64>()
        .ok()
        .and_then(|number| number.checked_mul(scale));
    let fractional = || {
        digits
            .parse::<f64>()
            .ok()
            .map(|number| number * scale as f64)
            .filter(|number| (1.0..1.8e19).contains(number) && (scale > 1 || number.fract() == 0.0))
    };
    exact
        .or_else(|| fractional().map(|number| number.round() as u64))
        .filter(|&number| number > 0)
        .ok_or(format!("expected a positive number such as {example}"))
}

pub fn count(text: &str) -> Result<u64, String> {
    scaled(text, 1000, "5000, 5k or 5e3")
}

pub fn bytes(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_lowercase();
    let bytes = scaled(
        lower.trim_end_matches('b').trim_end_matches('i'),
        1024,
        "512M or 4G",
    )?;
    if bytes < 1 << 16 && lower.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(format!(
            "{bytes} bytes is too little to be meant; add a unit, as in {bytes}M"
        ));
    }
    Ok(bytes)
}

/// A percentage such as `90%`, or a fraction such as `0.9`.
pub fn share(text: &str) -> Result<f64, String> {
    let share = match text.trim().strip_suffix('%') {
        Some(percent) => percent.trim().parse::<f64>().map(|percent| percent / 100.0),
        None => text.trim().parse(),
    };
    share
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("write a share from 0% to 100%, or from 0 to 1".into())
}

/// Any integer. As in Python, the sign is dropped.
pub fn any_seed(text: &str) -> Result<BigUint, String> {
    text.trim()
        .parse::<BigInt>()
        .map(|seed| seed.into_parts().1)
        .map_err(|_| "expected an integer".into())
}

pub fn key_value(text: &str) -> Result<(String, String), String> {
    let pair = text
        .split_once('=')
        .filter(|(key, _)| !key.trim().is_empty());
    pair.map(|(key, value)| (key.trim().to_owned(), value.to_owned()))
        .ok_or("write it as KEY=VALUE".into())
}

/// The name must suit a shell, since reproducers export it.
pub fn variable(text: &str) -> Result<(String, String), String> {
    let (name, value) = key_value(text)?;
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_word || name.starts_with(|c: char| c.is_ascii_digit()) {
        return Err(format!("{name:?} is not the name of a variable"));
    }
    Ok((name, value))
}

pub fn partials_type(text: &str) -> Result<Dtype, String> {
    text.parse()
        .ok()
        .filter(|dtype| matches!(dtype, Dtype::F16 | Dtype::F32))
        .ok_or("use half or float".into())
}

/// `None` is the script's `all`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct InputType(pub Option<Dtype>);

pub fn input_type(text: &str) -> Result<InputType, String> {
    let dtype = text
        .parse()
        .ok()
        .filter(|dtype| matches!(dtype, Dtype::Fp8 | Dtype::F16 | Dtype::F32));
    if dtype.is_some() || text == "all" {
        Ok(InputType(dtype))
    } else {
        Err("use all, quarter, half or float".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_are_read_and_ambiguous_ones_refused() {
        assert_eq!(
            ["30", "30s", "0.5m", "30000ms"].map(|text| duration(text).unwrap().as_secs()),
            [30; 4]
        );
        assert_eq!(
            ["1500", "1_500", "1.5k", "1.5e3"].map(|text| count(text).unwrap()),
            [1500; 4]
        );
        assert_eq!(
            ["1G", "1gb", "1 GiB", "1024M", "1073741824"].map(|text| bytes(text).unwrap()),
            [1 << 30; 5]
        );
        assert!(
            ["0", "-1", "nan", "inf", "1e300", "soon"]
                .iter()
                .all(|text| duration(text).is_err() && count(text).is_err())
        );
        assert_eq!(
            ["25%", "0.25", "25 %"].map(share),
            [Ok(0.25), Ok(0.25), Ok(0.25)]
        );
        assert!(share("25").is_err() && share("nan").is_err());
        assert!(count("1.5").is_err() && count("1,500").is_err() && bytes("512").is_err());
    }
}
