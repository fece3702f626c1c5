//! Generated tables against Arrow's own readers, inputs of several chunks, and damaged inputs.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bifrons_formats::input::InputFormat::{self, Csv, Json};
use bifrons_formats::input::{Envelope, TableBuilder};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{assert_refused, batches, lines, options, rows};

trials![
    csv_agrees_with_arrow,
    json_agrees_with_arrow,
    records_survive_wherever_a_chunk_is_cut,
    a_late_chunk_may_widen_but_not_change_a_type,
    no_damage_causes_a_panic
];

fn text(random: &mut Rng) -> String {
    let pieces =
        ["a", "å", "😀", ",", "\"", "\n", "\r\n", " ", "\\", "{", "longer than one word of eight bytes"];
    (0..random.usize(..4))
        .map(|_| pieces[random.usize(..pieces.len())])
        .fold("x".to_owned(), |all, piece| all + piece)
        + "y"
}

fn integer(random: &mut Rng) -> i64 {
    random.i64(..) >> random.u32(..64)
}

fn double(random: &mut Rng) -> String {
    let value = (random.f64() - 0.5) * 10f64.powi(random.i32(-8..14));
    [format!("{value:?}"), format!("{value:.*}", random.usize(1..22)), format!("{value:e}")]
        [random.usize(..3)]
    .clone()
}

fn csv_agrees_with_arrow() {
    let (mut random, mut file) = (Rng::with_seed(1), csv::Writer::from_writer(Vec::new()));
    file.write_record(["at", "s", "i", "f"]).unwrap();
    let mut time_ms = 1_700_000_000_000;
    for _ in 0..5000 {
        time_ms += random.i64(0..20_000);
        let mut cells = [
            bifrons_formats::time::format(time_ms),
            text(&mut random),
            integer(&mut random).to_string(),
            double(&mut random),
        ];
        cells.iter_mut().skip(1).filter(|_| random.u8(..10) == 0).for_each(String::clear);
        file.write_record(cells).unwrap();
    }
    let file = file.into_inner().unwrap();
    let (schema, _) =
        arrow::csv::reader::Format::default().with_header(true).infer_schema(&file[..], None).unwrap();
    let schema = arrow::datatypes::Schema::new(Vec::from_iter(schema.fields().iter().map(|field| {
        match field.name().as_str() {
            "i" => Arc::new(field.as_ref().clone().with_data_type(arrow::datatypes::DataType::Int64)),
            _ => field.clone(),
        }
    })));
    let reader = arrow::csv::ReaderBuilder::new(Arc::new(schema)).with_header(true).build(&file[..]).unwrap();
    assert_eq!(rows(&file, Csv, ""), Vec::from_iter(reader.flat_map(|batch| lines(&batch.unwrap()))));
}

/// An object with some of its fields, in any order.
fn object(random: &mut Rng, depth: u32) -> Value {
    let mut fields = vec![
        ("s", json!(text(random))),
        ("i", json!(integer(random))),
        ("f", json!(random.f64())),
        ("b", json!(random.bool())),
    ];
    if depth > 0 {
        fields.push(("o", object(random, depth - 1)));
        fields.push(("l", (0..random.u8(..3)).map(|_| object(random, depth - 1)).collect()));
    }
    if random.bool() {
        random.shuffle(&mut fields);
        fields.truncate(random.usize(..=fields.len()));
    }
    fields
        .into_iter()
        .map(|(name, value)| (name, if random.u8(..8) == 0 { Value::Null } else { value }))
        .collect()
}

fn json_agrees_with_arrow() {
    let mut random = Rng::with_seed(2);
    let file: String = (0..1000).map(|_| format!("{}\n", object(&mut random, 2))).collect();
    let (schema, _) = arrow::json::reader::infer_json_schema(file.as_bytes(), None).unwrap();
    let reader = arrow::json::ReaderBuilder::new(Arc::new(schema)).build(file.as_bytes()).unwrap();
    let values = |batch: RecordBatch| lines(&batch).into_iter().map(|line| line.parse::<Value>().unwrap());
    let expected: Vec<_> = reader.flat_map(|batch| values(batch.unwrap())).collect();
    let (batches, _) = batches(file.as_bytes(), Json, &options("static")).unwrap();
    assert_eq!(Vec::from_iter(batches.into_iter().flat_map(values)), expected);

    let mut builder = TableBuilder::new(&options("static")).unwrap();
    for line in file.lines() {
        builder.add(line.as_bytes(), Json, &Envelope::default()).unwrap();
        assert!(
            builder.add(&line.as_bytes()[..random.usize(1..line.len())], Json, &Envelope::default()).is_err()
        );
    }
    assert_eq!(Vec::from_iter(values(builder.finish())), expected);
}

/// The records are made to mislead the guess of where a chunk can be cut.
fn records_survive_wherever_a_chunk_is_cut() {
    let (padding, count) = ("x".repeat(100_000), 45);
    let records = |record: &dyn Fn(usize) -> String| (0..count).map(record).collect::<Vec<_>>();
    let csv = records(&|n| format!("{n},5\" disk,\"{padding}\n-1,a,b\n{padding}\"\n")).concat();
    let json = records(&|n| {
        format!("{{\"n\":{n},\"l\":[{{\"n\":-1,\"s\":\"{padding}\"}},{{\"n\":-1,\"s\":\"{padding}\"}}]}}")
    });
    for (file, format) in
        [(format!("n,a,b\n{csv}"), Csv), (format!("[{}]", json.join(",")), Json), (json.concat(), Json)]
    {
        assert_eq!(rows(file, format, "static skip n:Int64"), records(&|n| format!("{{\"n\":{n}}}")));
    }
}

fn a_late_chunk_may_widen_but_not_change_a_type() {
    let row = format!("1,{}\n", "x".repeat(50_000));
    let file =
        |late: &str, rows_before| format!("n,s\n{}{late},y\n{}", row.repeat(rows_before), row.repeat(90));
    let (batches, _) = batches(file("0.5", 90).as_bytes(), Csv, &options("static")).unwrap();
    let types: Vec<_> = batches.iter().map(|batch| batch["n"].data_type().to_string()).collect();
    assert_eq!(types, ["Int64", "Float64", "Float64"]);
    assert_refused(file("007", 90), Csv, "static", "line 92: n holds numbers, but here it is \"007\"");
    let (batches, _) = super::batches(file("007", 60).as_bytes(), Csv, &options("static")).unwrap();
    assert!(batches.iter().all(|batch| batch["n"].data_type() == batch["s"].data_type()));
}

fn no_damage_causes_a_panic() {
    let samples: [(&str, InputFormat); 3] = [
        ("sep=;\nT\ndate;time;n;s\n31/01/2024;1:05 pm;1.234,5;\"a\"\"\"\n1/2/2024;13:05:00;-7;\n", Csv),
        ("ts,n\n2024-01-31T13:05:00.5+01:00,1e3\n2024-01-31T13:05:01Z,0.25\n1706706300.5,3\n", Csv),
        (
            "[{\"ts\":1706706300,\"o\":{\"l\":[1,2.5],\"s\":\"\\u00e5\"}},\n{\"ts\":\"2024-01-31 13:05:00\",\"o\":{\"l\":[]},\"b\":true}]",
            Json,
        ),
    ];
    let mut random = Rng::with_seed(3);
    for (sample, format) in samples.into_iter().cycle().take(900) {
        let mut bytes = sample.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let (at, from) = (random.usize(..=bytes.len()), random.usize(..sample.len()));
            let piece = if random.u8(..8) == 0 {
                &[random.u8(..)]
            } else {
                &sample.as_bytes()[from..sample.len().min(from + random.usize(..6))]
            };
            bytes.splice(at..bytes.len().min(at + random.usize(..4)), piece.iter().copied());
        }
        bytes.truncate(random.usize(..4 * sample.len()));
        let options = options(
            ["", "skip", "static skip", "clock skip time=o.l,ts", "skip n:Decimal128(9,2) ts:Int64"]
                [random.usize(..5)],
        );
        // Where nothing is bad, leave to skip it changes nothing.
        if let Ok((_, strict)) = batches(&bytes, format, &options)
            && strict.skipped == 0
        {
            let lenient = bifrons_formats::input::ReadOptions { skip_bad: true, ..options.clone() };
            assert_eq!(batches(&bytes, format, &lenient).unwrap().1, strict);
        }
        let mut builder = TableBuilder::new(&options).unwrap();
        let mut added = builder.add_lines(&bytes, format, &Envelope::default(), |_, _| ());
        for message in [sample.as_bytes(), &bytes] {
            added += builder.add(message, format, &Envelope::default()).unwrap_or(0);
        }
        assert_eq!(builder.finish().num_rows() as u64, added);
    }
}
