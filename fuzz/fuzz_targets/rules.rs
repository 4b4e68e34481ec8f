#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| convfuzz::internals::fuzz_rules(text));
