//! Segments are ordinary Parquet whichever encoding a column gets, and stores of version 1 keep opening.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type, TimeUnit};
use bifrons_log::{Commit, Kind, LoadOptions, Log, PartFilter, StreamSpec};
use fastrand::Rng;
use libtest_mimic::Trial;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::support::*;

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![
        every_encoding_is_read_back_by_us_and_by_the_library,
        every_admitted_type_survives_the_log_and_a_flush,
        a_store_of_version_1_opens
    ];
    let probe = Command::new("python3").args(["-c", "import duckdb"]).output();
    let is_ignored = !probe.is_ok_and(|output| output.status.success()) && std::env::var_os("CI").is_none();
    trials.extend(trials![duckdb_reads_every_encoding].into_iter().map(|t| t.with_ignored_flag(is_ignored)));
    trials
}

/// Columns of integers that between them get every width of key, with and without compression and nulls.
fn integer_columns(rows: usize, rng: &mut Rng) -> Vec<Int64Array> {
    let mut columns: Vec<Int64Array> =
        (0..=17).map(|bits| (0..rows).map(|_| rng.i64(0..1 << bits) - 3).collect()).collect();
    columns.extend([
        (0..rows).map(|_| rng.bool().then(|| rng.i64(i64::MAX - 9..))).collect(),
        (0..rows).map(|_| [i64::MIN, 0, i64::MAX][rng.usize(..3)]).collect(),
        (0..rows as i64).map(|row| row % 1000).collect(),
        (0..rows as i64).map(|row| (row % 9 != 0).then_some(row / 40 * 300_000)).collect(),
        Int64Array::new_null(rows),
    ]);
    columns
}

fn other_columns(rows: usize, rng: &mut Rng) -> Vec<ArrayRef> {
    let strings = |values: Vec<Option<String>>| -> ArrayRef {
        Arc::new(values.iter().map(Option::as_deref).collect::<DictionaryArray<Int32Type>>())
    };
    let small: ArrayRef =
        Arc::new((0..rows).map(|_| rng.bool().then(|| rng.u8(3..))).collect::<UInt8Array>());
    let pair = ["a", "b"].map(|name| (Arc::new(Field::new(name, DataType::UInt8, true)), small.clone()));
    let lists = (0..rows).map(|row| Some(vec![Some(row as i64); row % 3]));
    let mut columns: Vec<ArrayRef> = vec![
        Arc::new(StructArray::from(pair.to_vec())),
        Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)),
        strings((0..rows).map(|row| Some(format!("<https://example.org/{row}>"))).collect()),
        strings((0..rows).map(|_| rng.bool().then(|| "é".repeat(rng.usize(..200)))).collect()),
        strings(vec![None; rows]),
        new_null_array(&DataType::UInt8, rows),
    ];
    let types = [DataType::UInt8, DataType::Boolean, DataType::Utf8, DataType::Float64, DataType::Int32];
    columns.extend(types.iter().map(|data_type| cast(&small, data_type).unwrap()));
    let numbers = cast(&small, &DataType::Int64).unwrap();
    let types = [DataType::Decimal128(38, 2), DataType::Timestamp(TimeUnit::Microsecond, None)];
    columns.extend(types.iter().map(|data_type| cast(&numbers, data_type).unwrap()));
    columns
}

/// Rows in order of time with the given columns, named `c0`, `c1` and so on.
fn table(rows: usize, columns: Vec<ArrayRef>) -> RecordBatch {
    let times = TimestampMillisecondArray::from_iter_values((0..rows as i64).map(|row| row / 50 * 1000));
    let time = ("time".to_owned(), Arc::new(times.with_timezone("UTC")) as ArrayRef);
    let named = columns.into_iter().enumerate().map(|(index, column)| (format!("c{index}"), column));
    RecordBatch::try_from_iter([time].into_iter().chain(named)).unwrap()
}

fn sample(rows: usize) -> RecordBatch {
    let mut rng = Rng::with_seed(rows as u64);
    let mut columns = other_columns(rows, &mut rng);
    columns.extend(integer_columns(rows, &mut rng).into_iter().map(|column| Arc::new(column) as ArrayRef));
    table(rows, columns)
}

/// Loads the rows as one row group, and returns its file and what the log reads from it.
fn write(store: &Path, rows: &RecordBatch) -> (PathBuf, RecordBatch) {
    let log = Log::open(store).unwrap();
    let mut loader =
        log.loader("s", StreamSpec { kind: Kind::Quads, schema: rows.schema(), cluster_by: None });
    loader.push(rows.clone()).unwrap();
    loader.commit(LoadOptions::default()).unwrap();
    let stream = log.snapshot().stream("s").unwrap().clone();
    (stream.segment_paths().remove(0), stream.parts(&PartFilter::default())[0].read_all().unwrap())
}

fn read_with_library(path: &Path) -> RecordBatch {
    let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap();
    let schema = builder.schema().clone();
    let batches: Vec<_> = builder.with_batch_size(1 << 20).build().unwrap().map(Result::unwrap).collect();
    concat_batches(&schema, &batches).unwrap()
}

fn assert_same_columns(found: &RecordBatch, expected: &RecordBatch) {
    for (field, column) in expected.schema_ref().fields().iter().zip(expected.columns()) {
        let plain = |column: &ArrayRef| match column.data_type() {
            DataType::Dictionary(..) => cast(column, &DataType::Utf8).unwrap(),
            _ => column.clone(),
        };
        let found = &found[field.name().as_str()];
        assert!(plain(found) == plain(column), "{field} of {} rows differs", column.len());
    }
}

const SIZES: [usize; 4] = [1, 9, 1001, 131_072];

fn every_encoding_is_read_back_by_us_and_by_the_library() {
    for rows in SIZES {
        let (store, expected) = (folder(), sample(rows));
        let (path, ours) = write(store.path(), &expected);
        assert_same_columns(&ours, &expected);
        assert_same_columns(&read_with_library(&path), &expected);
    }
}

fn every_admitted_type_survives_the_log_and_a_flush() {
    use DataType::*;
    let numbers = Int64Array::from(vec![Some(1), None, Some(100)]);
    let zoned = Timestamp(TimeUnit::Second, Some("+01:00".into()));
    let types =
        [Int8, Int16, UInt16, UInt32, UInt64, Float16, Float32, LargeUtf8, Binary, LargeBinary, Date32];
    let types = types.into_iter().chain([Duration(TimeUnit::Second), zoned, Decimal128(5, 0)]);
    let mut columns: Vec<_> = types.map(|data_type| cast(&numbers, &data_type).unwrap()).collect();
    let map = MapArray::new_from_strings(["a", "b", "c"].into_iter(), &numbers, &[0, 2, 2, 3]).unwrap();
    columns.push(Arc::new(map));
    let (store, expected) = (folder(), table(3, columns));
    let spec = StreamSpec { kind: Kind::Quads, schema: expected.schema(), cluster_by: None };
    let log = Log::open(&store).unwrap();
    log.append(Commit::new().append("s", spec.clone(), expected.clone())).wait().unwrap();
    for _ in 0..2 {
        let stream = Log::open_read_only(&store).unwrap().snapshot().stream("s").unwrap().clone();
        assert_eq!(*stream.spec(), spec);
        assert_same_columns(&stream.rows_from(0).next().unwrap().unwrap(), &expected);
        log.flush().unwrap();
    }
}

/// DuckDB copies each segment to a file of its own making, which must hold the same values.
fn duckdb_reads_every_encoding() {
    const COPY: &str = "import duckdb, sys; duckdb.read_parquet(sys.argv[1]).write_parquet(sys.argv[2])";
    for rows in SIZES {
        let (store, expected) = (folder(), sample(rows));
        let (path, _) = write(store.path(), &expected);
        let copy = store.path().join("copy.parquet");
        assert!(Command::new("python3").args(["-c", COPY]).args([&path, &copy]).status().unwrap().success());
        let copied = read_with_library(&copy);
        let fields = expected.schema_ref().fields().iter();
        let columns = fields.map(|field| cast(&copied[field.name().as_str()], field.data_type()).unwrap());
        assert_same_columns(&RecordBatch::try_new(expected.schema(), columns.collect()).unwrap(), &expected);
    }
}

/// The store in `tests/version-1` is never regenerated. It has a segment, a segment with shifted positions, a
/// horizon, a tail, receipts and a record in its manifest, and every kind of commit in its write-ahead log.
fn a_store_of_version_1_opens() {
    let store = copy_of(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/version-1"));
    for _ in 0..2 {
        let log = Log::open(&store).unwrap();
        let snapshot = log.snapshot();
        let streams: Vec<_> = snapshot.streams().map(|stream| (stream.name(), stream.id())).collect();
        assert_eq!(streams, [("https://example.org/traffic", 0), ("loaded", 2)]);
        let traffic = snapshot.stream("https://example.org/traffic").unwrap();
        assert_eq!(rows_from(traffic, 0), (10..).zip(events(10..140)).collect::<Vec<_>>());
        assert_eq!(traffic.horizon_ms(), Some(10));
        assert!(["file", "request", "later request"].iter().all(|receipt| traffic.has_receipt(receipt)));
        assert_eq!(stored(&log, "loaded"), events(0..20));
        assert_eq!(snapshot.records("").collect::<Vec<_>>(), [("kept", &b"1"[..]), ("later", b"3")]);
        log.append(Commit::new().put("later", "3")).wait().unwrap();
    }
}
