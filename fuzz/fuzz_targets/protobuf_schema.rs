#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| kafka2pulsar::internals::fuzz::protobuf_schema(input));
