//! Any bytes give a sound batch, and as many events as their lines do one by one.

#![no_main]

use bifrons_formats::input::{InputFormat, QuadBuilder, ReadOptions, Timing};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let strict = ReadOptions { timing: Timing::Clock(0), ..ReadOptions::default() };
    let lenient = ReadOptions { skip_bad: true, ..strict.clone() };
    let mut builder = QuadBuilder::new();
    let whole = builder.add(bytes, InputFormat::EventLines, &lenient).expect("bad lines are skipped");
    let lines = bytes.split(|byte| b"\r\n".contains(byte));
    let alone = lines.filter_map(|line| builder.add(line, InputFormat::EventLines, &strict).ok());
    assert_eq!(alone.map(|summary| summary.events).sum::<u64>(), whole.events);
    builder.finish().columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
});
