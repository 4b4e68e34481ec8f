//! Tells a secret by its name or its shape.

use regex::Regex;
use std::ops::Range;
use std::sync::LazyLock;

/// Anything shorter is a switch or a count.
const SHORTEST: usize = 4;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("valid pattern")
}

/// Credentials that are plain to see wherever they stand. The first group that matches is the secret.
static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x-u)
        \b( (?:gh[oprsu]_|github_pat_|glpat-|hf_|npm_|pypi-|nvapi-|sk-|[rs]k_(?:live|test)_|xox[abprs]-|AIza)
            [\w-]*[A-Za-z0-9]{16}[\w-]* )
        | \b( (?:AKIA|ASIA)[A-Z0-9]{16} )\b
        | \b( eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]* )
        | \b (?:Bearer|Authorization:\ Basic)\ +( [\w.~+/=-]{8,} )
        | ://[\w.%+-]*:( [\w.%+~!*,;=^&\#-]+ )@
        | ( -----BEGIN\ [A-Z\ ]*PRIVATE\ KEY-----[\w\s\\+/=:,]*(?:-----END\ [A-Z\ ]*-----)? )",
    )
});

pub fn by_shape(text: &str) -> impl Iterator<Item = Range<usize>> {
    let groups = SHAPES.captures_iter(text);
    groups.filter_map(|groups| Some(groups.iter().skip(1).flatten().next()?.range()))
}

/// `api-key` and `apiKey` as `API_KEY`.
pub fn as_variable(name: &str) -> String {
    static HUMP: LazyLock<Regex> = LazyLock::new(|| pattern("([a-z])([A-Z])"));
    let words = HUMP.replace_all(name.trim_start_matches('-'), "${1}_$2");
    let variable = words.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let starts_well = variable.starts_with(|c: char| !c.is_ascii_digit());
    let prefix = if starts_well { "" } else { "_" };
    format!("{prefix}{}", variable.to_ascii_uppercase())
}

fn by_name(name: &str, value: &str) -> bool {
    static CERTAIN: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            "(TOKEN|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?|(API|ACCESS|PRIVATE|LICEN[CS]E)_?KEY\
             |(DB|USER|ADMIN|PROXY)_(PASS|PWD))(_|$)",
        )
    });
    // These also name ordinary settings, such as `cache_key=shape` and `pass=bwd_data`.
    static LIKELY: LazyLock<Regex> = LazyLock::new(|| {
        pattern("(^|_)(KEY|PASS|PWD|PAT|AUTH|AUTHORIZATION|COOKIE|LICEN[CS]E|DSN|WEBHOOK(_URL)?)$")
    });
    static ABOUT_ONE: LazyLock<Regex> =
        LazyLock::new(|| pattern("_(FILE|PATH|DIR|COUNT|SIZE|LENGTH)$"));
    let name = as_variable(name);
    let is_switch = ["true", "false", "none", "auto"].contains(&&*value.to_lowercase());
    let is_word = value.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    let is_ordinary = is_word || value.starts_with('/');
    value.len() >= SHORTEST
        && !is_switch
        && !ABOUT_ONE.is_match(&name)
        && (CERTAIN.is_match(&name) || (LIKELY.is_match(&name) && !is_ordinary))
}

fn looks_random(value: &str) -> bool {
    let count = |is_of_class: fn(&u8) -> bool| value.bytes().filter(is_of_class).count();
    let classes = [
        u8::is_ascii_digit,
        u8::is_ascii_lowercase,
        u8::is_ascii_uppercase,
    ];
    value.len() >= 32
        && count(|byte| byte.is_ascii_alphanumeric() || b"+=_-".contains(byte)) == value.len()
        && classes.into_iter().all(|class| count(class) >= 4)
}

/// The secrets inside a command, a URL or JSON, in order and apart, each with the name that it has there.
pub fn within(text: &str) -> Vec<(&str, Range<usize>)> {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?-u)([\w.-]+)(?:=|"?:\ +|":)|\B(-[\w-]+)\ +"#));
    // What the shell would expand is not itself the secret.
    static VALUE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"^(?:'([^']+)'|"([^"$`]+)"|([^\s'"$`;&|<>()-][^\s'"$`;&|<>()]*))"#)
    });
    let mut found: Vec<_> = by_shape(text).map(|place| ("SECRET", place)).collect();
    for named in NAME.captures_iter(text) {
        let (whole, [name]) = named.extract();
        let start = named.get_match().start() + whole.len();
        if let Some(value) = VALUE.captures(&text[start..])
            && let Some(value) = value.iter().skip(1).flatten().next()
            && (by_name(name, value.as_str()) || looks_random(value.as_str()))
            && !["Bearer", "Basic"].contains(&value.as_str())
        {
            found.insert(0, (name, start + value.start()..start + value.end()));
        }
    }
    found.retain(|(_, place)| super::names_in(&text[place.clone()]).next().is_none());
    found.sort_by_key(|(_, place)| (place.start, std::cmp::Reverse(place.end)));
    found.dedup_by(|(_, later), (_, earlier)| later.start < earlier.end);
    found
}

/// Whether the value of a setting is a secret, or has one in it.
pub fn is_secret(name: &str, value: &str) -> bool {
    by_name(name, value) || looks_random(value) || !within(value).is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_secret_by_its_name_or_its_shape() {
        let token = format!("ghp_{}", "a1".repeat(18));
        for (name, value) in [
            ("API_TOKEN", "abcd"),
            ("licence_key", "swordfish"),
            ("apiKey", "swordfish"),
            ("PGPASSWORD", "1234"),
            ("AWS_SECRET_ACCESS_KEY", "/abc/def"),
            ("API_KEY_2", "swordfish"),
            ("VENDOR_KEY", "K-1234"),
            ("HTTPS_PROXY", "http://me:hunter2@proxy:80"),
            ("extra", &token),
            ("config", r#"{"threads": 2, "password": "a b c"}"#),
            ("FLAGS", "-v --token abc123"),
            ("id", "q8Zr4TnW1xK7mB2vL9cD5hJ3sF6gP0yA"),
        ] {
            assert!(is_secret(name, value), "{name}");
        }
        for (name, value) in [
            ("ONEDNN_MAX_CPU_ISA", "AVX512_CORE_AMX"),
            ("TOKENIZERS_PARALLELISM", "false"),
            ("USE_TOKEN", "True"),
            ("token_count", "4096"),
            ("TOKEN_FILE", "/run/token"),
            ("cache_key", "shape"),
            ("pass", "bwd_data"),
            ("PWD", "/home/me"),
            ("monkey", "Bob12"),
            ("mirror", "https://host:8080/a@b"),
            ("commit", "2d15fc5a8ca7091d83e3866b436ea01396f83bb9"),
            ("XLA_FLAGS", "--xla_dump_to=/tmp/sk-learn --xla_cpu_use=a"),
        ] {
            assert!(!is_secret(name, value), "{name}");
        }
    }

    #[test]
    fn a_command_gives_up_its_secrets_and_nothing_else() {
        let command = r#"TOKEN=t-111 ./w -v --api-key 'k 222' --password="p-333" --token "$T" \
            -H 'Authorization: Bearer b-444444' https://me:u-555@host/?a=1&token=q-666&b=2 --threads 1024"#;
        let found = within(command).into_iter();
        let found: Vec<_> = found.map(|(name, at)| (name, &command[at])).collect();
        assert_eq!(
            found,
            [
                ("TOKEN", "t-111"),
                ("--api-key", "k 222"),
                ("--password", "p-333"),
                ("SECRET", "b-444444"),
                ("SECRET", "u-555"),
                ("token", "q-666")
            ]
        );
    }
}
