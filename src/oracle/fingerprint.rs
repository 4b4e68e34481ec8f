//! What stays the same in a target's messages from one case, and one process, to the next.

use super::Symptom;
use crate::base::ended::Ended;
use crate::base::text;
use regex::{Captures, Regex};
use std::sync::LazyLock;

const MAX_FINGERPRINT: usize = 160;
const MAX_FRAMES: usize = 3;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("valid pattern")
}

/// Of a path, only the name of a source file says where a check is. Others may be temporary.
fn without_paths(message: &str) -> String {
    static PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\w.#…+~-]*(?:/[\w.#…+~-]+){2,}"));
    static SOURCE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"[^/]+\.(?:c|cc|cpp|cxx|cu|h|hpp|rs)$"));
    let shorten = |path: &Captures| {
        let source = SOURCE.find(&path[0]);
        source.map_or("#", |name| name.as_str()).to_owned()
    };
    PATH.replace_all(message, shorten).into_owned()
}

/// With `#` for each path, temporary name and word with a digit, and for the types and operators
/// that only echo the case.
fn without_variable_words(message: &str) -> String {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
        let number = r"[\w-]*[0-9#][\w#-]*(?:\.[0-9]+)*";
        let temporary = r"\btmp\w{4,}";
        let dtype = r"\b(?i:float|half|double)\b";
        let operator = r"\b(?:Add|Sub|Mul|Div|Clip|(?:P|Leaky)?Relu|BatchNormalization)\b";
        // ONNX Runtime and OpenVINO name the node that failed, which depends on its neighbours.
        let node = r"\w+ node\. Name:'[^']*'|node '[^']*'";
        let word = format!("(?:{node}|{number}|{temporary}|{dtype}|{operator})");
        pattern(&format!("{word}(?:[ ,]+{word})*,?"))
    });
    let words: Vec<&str> = message.split_whitespace().collect();
    let message = without_paths(&words.join(" "));
    VARIABLE.replace_all(&message, "#").into_owned()
}

/// A long text keeps both ends, since libraries put a function's signature before the cause.
pub fn of_error(message: &str) -> Symptom {
    let fingerprint: Vec<char> = without_variable_words(message).chars().collect();
    if fingerprint.len() <= 2 * MAX_FINGERPRINT {
        return Symptom::Error(text::printable(&String::from_iter(fingerprint)));
    }
    let head = String::from_iter(&fingerprint[..MAX_FINGERPRINT]);
    let tail = String::from_iter(&fingerprint[fingerprint.len() - MAX_FINGERPRINT..]);
    Symptom::Error(text::printable(&format!("{head}…{tail}")))
}

/// Whether a symptom that was stored, perhaps in less detail, is the one that is seen now.
pub fn resembles(stored: &Symptom, seen: &Symptom) -> bool {
    if stored.includes(seen) {
        return true;
    }
    let seen_text = seen.fingerprint();
    let stored_text = without_variable_words(&stored.fingerprint());
    let mut stored_words = stored_text.split(|letter: char| !letter.is_alphabetic());
    stored.kind() == seen.kind() && stored_words.all(|word| seen_text.contains(word))
}

/// The line of a log that names a failed check, from the words that begin the check.
pub(super) fn failed_check(log: &str) -> Option<(&str, &str)> {
    const BEGINNINGS: [&str; 6] = [
        "Check failed",
        "Assertion",
        "assertion",
        "Sanitizer:",
        "what():",
        "panicked at",
    ];
    log.lines().find_map(|line| {
        let start = BEGINNINGS
            .iter()
            .filter_map(|words| line.find(words))
            .min()?;
        Some((line, &line[start..]))
    })
}

/// The innermost functions of a stack trace as sanitizers, gdb and glog print it.
fn top_frames(log: &str) -> Vec<&str> {
    static FRAME: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?m)^\s*(?:#\d+\s+0x[0-9a-f]+ in|@\s+0x[0-9a-f]+)\s+([A-Za-z_][\w:]*)")
    });
    let frames = FRAME.captures_iter(log).filter_map(|frame| frame.get(1));
    frames.map(|name| name.as_str()).take(MAX_FRAMES).collect()
}

/// The signal or the status, with the failed check or the top frames where the log has them.
pub(super) fn of_crash(how: Ended, log: &str) -> Symptom {
    let mut details: Vec<String> = Vec::new();
    let check = failed_check(log).map(|(_, check)| check);
    details.extend(check.map(without_variable_words));
    // A sanitizer's line names only the kind of access.
    if check.is_none_or(|check| check.starts_with("Sanitizer:")) {
        details.extend(top_frames(log).into_iter().map(String::from));
    }
    Symptom::Crash {
        ending: how.describe().replace("was killed by ", ""),
        cause: (!details.is_empty()).then(|| text::excerpt(&details.join(" < "), MAX_FINGERPRINT)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_errors_fingerprint_ignores_what_varies_but_not_words() {
        for (one, other) in [
            (
                "bad size [1, 20, -3] at 0xbeef for float",
                "bad size [7] at 0x1f for bf16",
            ),
            ("no /tmp/a_b/model.onnx", "no /var/tmp/qwerty/zxcv.onnx"),
            ("cannot open tmpabcdefgh", "cannot open tmpq_wertyu"),
            ("job 3fa9c-beef-77ab died", "job a1b2c-0000-face died"),
            (
                "at node 'Add (Conv a)': bad",
                "at node 'Multiply (Parameter b)': bad",
            ),
            ("Op (Add) is bad", "Op (Mul) is bad"),
            ("/a/b/pack.cpp:12: bad", "/c/d/e/pack.cpp:99: bad"),
        ] {
            assert_eq!(of_error(one), of_error(other));
        }
        let signature = "in a very long signature ".repeat(30);
        for (one, other) in [
            ("bad size [1]".to_owned(), "bad stride [1]".to_owned()),
            ("/a/b/pack.cpp: bad".into(), "/a/b/gemm.cpp: bad".into()),
            (format!("{signature}: size"), format!("{signature}: stride")),
        ] {
            assert_ne!(of_error(&one), of_error(&other));
        }
    }

    #[test]
    fn a_fingerprint_from_an_earlier_release_resembles_only_its_own_error() {
        let stored = Symptom::Error("/io/src/conv#d/pack.cpp:#: Op (Add) has bad size".into());
        let seen = |cause| of_error(&format!("/io/src/conv2d/pack.cpp:12: Op (Add) has {cause}"));
        assert!(resembles(&stored, &seen("bad size")));
        assert!(!resembles(&stored, &seen("bad stride")));
    }

    #[test]
    fn a_crashs_fingerprint_has_the_signal_and_the_check_or_the_frames() {
        let crash = |signal, log| of_crash(Ended::Signalled(signal), log).fingerprint();
        assert_eq!(crash(11, "case 7"), "SIGSEGV");
        assert_eq!(
            crash(
                6,
                "F0102 12:00 a.cc:7] Check failed: n == 3\n@ 0x7f12 xla::Run()"
            ),
            "SIGABRT at Check failed: n == #"
        );
        assert_eq!(
            crash(6, "  #0 0x4f in pack a.c:3\n  #1 0x5a in conv a.c:9"),
            "SIGABRT at pack < conv"
        );
        assert_ne!(
            crash(6, "Assertion `rows > 0' failed."),
            crash(6, "Assertion `columns > 0' failed.")
        );
    }
}
