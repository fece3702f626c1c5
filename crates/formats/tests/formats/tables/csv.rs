//! CSV as people save it.

use bifrons_formats::input::InputFormat::Csv;

use super::{assert_refused, batches, options, rows};

trials![
    every_way_to_save_a_file_gives_the_same_rows,
    quotes_keep_what_is_within_them,
    names_are_made_distinct,
    a_missing_header_is_noticed,
    declared_columns_match_by_name_or_position,
    a_broken_row_is_refused_or_skipped,
    a_row_of_totals_is_no_data
];

const CLEAN: &str = "time,road,speed\n2014-08-13T07:50:00,Århus,1250.5\n2014-08-14T07:55:00,Ring,3\n";

fn every_way_to_save_a_file_gives_the_same_rows() {
    let expected = [
        r#"{"time":"2014-08-13T07:50:00Z","road":"Århus","speed":1250.5}"#,
        r#"{"time":"2014-08-14T07:55:00Z","road":"Ring","speed":3.0}"#,
    ];
    let (semicolons, tabs) = (CLEAN.replace(',', ";"), CLEAN.replace(',', "\t"));
    let mut files = [
        CLEAN.to_owned(),
        CLEAN.trim_end().to_owned(),
        format!("\u{FEFF}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n  \n,,\n\"\",\"\"\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace(',', " , "),
        CLEAN.replace(',', "|"),
        format!("\"{}\"", CLEAN.trim_end().replace(',', "\",\"").replace('\n', "\"\n\"")),
        CLEAN.replace("1250.5", "\"1,250.5\""),
        CLEAN.replace("1250.5", "\"1250,5\""),
        semicolons.replace("1250.5", "1250,5"),
        semicolons.replace("1250.5", "1.250,5"),
        semicolons.replace("1250.5", "1\u{A0}250,5"),
        format!("sep=;\n{semicolons}"),
        format!("Traffic report,,\n,,\n{CLEAN}"),
        format!("# Traffic\nExported by:,Anna\n\n{CLEAN}"),
        format!("When,,What\n{CLEAN}"),
        format!("Traffic, by road\n{tabs}"),
    ]
    .map(String::into_bytes)
    .to_vec();
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        files.push(format!("\u{FEFF}{tabs}").encode_utf16().flat_map(unit).collect());
    }
    files.push(zstd::encode_all(CLEAN.as_bytes(), 1).unwrap());
    for file in files {
        assert_eq!(rows(&file, Csv, ""), expected, "{}", String::from_utf8_lossy(&file));
    }
}

fn quotes_keep_what_is_within_them() {
    let file = "a,b\n\" x, \"\"y\"\"\r\n\",5\" disk\n\"Hi\" she said,\"\"\n";
    let expected = [r#"{"a":" x, \"y\"\r\n","b":"5\" disk"}"#, r#"{"a":"\"Hi\" she said","b":null}"#];
    assert_eq!(rows(file, Csv, "static"), expected);
}

fn names_are_made_distinct() {
    assert_eq!(rows(",a,a,2024\n0,x,y,1\n", Csv, "static"), [r#"{"column1":0,"a":"x","a_3":"y","2024":1}"#]);
    assert_eq!(rows("a,,,d\nw,x,y,z\nw,x,y,z\n", Csv, "static").len(), 2);
}

fn a_missing_header_is_noticed() {
    assert_refused("Ring,50\nMain,60\n", Csv, "static", "line 1: this row holds values");
    assert_eq!(rows("Ring,50\n", Csv, "static header=false"), [r#"{"column1":"Ring","column2":50}"#]);
    assert_eq!(rows("road,50\nRing,7\n", Csv, "static header=true"), [r#"{"road":"Ring","50":7}"#]);
    assert_refused("{\"a\":1}\n", Csv, "static", "this is JSON");
}

fn declared_columns_match_by_name_or_position() {
    let (declared, expected) = ("static road:Utf8 speed:Int32", [r#"{"road":"17","speed":50}"#]);
    for file in ["17,50\n", "17;50", "SPEED,other,Road\n50,x,17\n"] {
        assert_eq!(rows(file, Csv, declared), expected, "{file}");
    }
    assert_eq!(rows("a,b\n17,50\n", Csv, &format!("{declared} header=true")), expected);
    assert_refused("road,sped\n17,50\n", Csv, declared, "the declared column speed is not among road, sped");
}

fn a_broken_row_is_refused_or_skipped() {
    let broken: [(&[u8], _); 6] = [
        (b"2014-08-15T00:00:00,Ring", "this row has 2 cells, and the table has 3"),
        (b"2014-08-15T00:00:00,Ring, north,3", "put quotes around a cell"),
        (b"2014-08-15T00:00:00,\"Ring,3", "none closes it"),
        (b"2014-08-15T00:00:00,\xC5rhus,3", "not UTF-8"),
        (b"Total,,1253.5", "time is \"Total\", which is not a time"),
        (b",,km/h", "speed holds numbers"),
    ];
    for (row, cause) in broken {
        let file = [CLEAN.as_bytes(), row, b"\n2014-08-16T00:00:00,Last,4\n"].concat();
        assert_refused(&file, Csv, "", cause);
        let (_, summary) = batches(&file, Csv, &options("skip")).unwrap();
        assert_eq!((summary.events, summary.skipped, summary.first_skipped.unwrap().line), (3, 1, Some(4)));
    }
}

fn a_row_of_totals_is_no_data() {
    let stations = "brand,pumps,price\nAral,4,1.71\nEsso,6,1.69\n";
    for last in ["Total,10,\n", "Grand total:,,3.4\n\n", "SUMME,10,1.70"] {
        let file = format!("{stations}{last}");
        assert_refused(&file, Csv, "static", "so it is no data");
        assert_refused(&file, Csv, "clock", "so it is no data");
        assert_eq!(rows(&file, Csv, "static skip"), rows(stations, Csv, "static"));
    }
    for last in ["Total,8,1.75\n", "Shell,10,3.4\n"] {
        assert_eq!(rows(format!("{stations}{last}"), Csv, "static").len(), 3);
    }
    for file in [
        "id,brand\n1,Shell\n2,BP\n3,Total\n",
        "metric,decimals\nspeed,1\nflow,0\ntotal_count,1\n",
        "film,year\nAlien,1979\nTotal Recall,1980\n",
    ] {
        assert_eq!(rows(file, Csv, "static").len(), file.lines().count() - 1);
    }
    let many_chunks = format!("name,n\n{}Total,90000\n", format!("{},1\n", "x".repeat(100)).repeat(90_000));
    assert_refused(many_chunks, Csv, "static", "has the sum of n");
}
