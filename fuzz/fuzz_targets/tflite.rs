#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| convfuzz::internals::fuzz_file("model.tflite", bytes));
