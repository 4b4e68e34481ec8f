#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| convfuzz::internals::fuzz_import(
    &[b"test_conv2d ", bytes].concat()
));
