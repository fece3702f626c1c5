//! Streams of table rows, and static tables.

use anyhow::Result;
use bifrons::input::InputFormat;
use bifrons::live::{Append, Share, Start, StreamSettings};
use bifrons::{LoadOptions, Source, StreamKind};
use itertools::Itertools;
use libtest_mimic::Trial;

use super::rig::{Rig, block_on, ticks};
use super::sql::select;
use crate::script::{in_milliseconds, render};

pub fn trials() -> Vec<Trial> {
    super::trials![
        a_stream_says_what_it_holds_and_takes_nothing_else,
        stored_options_apply_to_each_load,
        an_event_key_is_made_of_columns,
        notes_commit_with_their_events,
        each_share_is_a_source,
        a_static_table_is_replaced,
        retention_keeps_what_a_stopped_filter_has_not_seen,
    ]
}

fn csv(text: &str) -> Vec<Source<'_>> {
    vec![Source::reader("rows", text.as_bytes(), InputFormat::Csv)]
}

fn a_stream_says_what_it_holds_and_takes_nothing_else() -> Result<()> {
    let rig = Rig::scratch()?;
    block_on(rig.live.configure("t", StreamSettings::default()))?;
    assert_eq!(rig.live.stream("t")?.kind, None);
    rig.send_csv("t", "road,ts;a,1000;b,2000")?;
    let status = rig.live.stream("t")?;
    assert_eq!((status.kind, status.time_column.as_deref()), (Some(StreamKind::Table), Some("ts")));
    assert_eq!(status.columns.fields().iter().map(|field| field.name()).collect_vec(), ["road", "ts"]);
    let (newest, shape) = rig.live.store().newest("t", 5)?;
    assert_eq!(render(&newest, shape), ["b 2000", "a 1000"]);

    let replaced = rig.live.store().load_table("t", csv("road\nc"), &LoadOptions::default()).map(drop);
    for outcome in [rig.send("t", ticks(&[1])).map(drop), replaced.map_err(Into::into)] {
        assert!(outcome.unwrap_err().to_string().contains("holds table rows"));
    }
    assert_eq!(rig.live.stream("t")?.events, 2);
    Ok(())
}

fn stored_options_apply_to_each_load() -> Result<()> {
    let mut rig = Rig::durable()?;
    let text = "sent,at\n5,86400000\n";
    let mut settings = StreamSettings::default();
    settings.table.set("time", "at")?;
    block_on(rig.live.configure("t", settings.clone()))?;
    let error = rig.live.store().load("t", csv(text), &LoadOptions::default()).unwrap_err();
    assert!(error.to_string().contains("unit"), "{error}");
    settings.table.set("time_unit", "ms")?;
    block_on(rig.live.configure("t", settings))?;
    rig.restart()?;
    rig.live.store().load("t", csv(text), &LoadOptions::default())?;
    assert_eq!(rig.live.stream("t")?.time_span_ms, Some((86_400_000, 86_400_000)));
    Ok(())
}

fn an_event_key_is_made_of_columns() -> Result<()> {
    let mut rig = Rig::durable()?;
    let keyed = |name: &str| StreamSettings { event_key: vec![name.into()], ..StreamSettings::default() };
    block_on(rig.live.configure("t", keyed("ID")))?;
    assert_eq!(rig.send_csv("t", "time,id,v;1,1,1;1,1,2;1,2,3;2,1,4;2,,5;2,,6")?.events, 5);
    rig.restart()?;
    assert_eq!(rig.send_csv("t", "time,id,v;1,2,7;1,2.5,8;2,,9")?.events, 2);
    let loaded = rig.live.store().load(
        "t",
        csv("time,id\n1,2\n3,3\n3,3"),
        &LoadOptions { read: in_milliseconds(), ..LoadOptions::default() },
    )?;
    assert_eq!(loaded.events, 1);
    let error = block_on(rig.live.configure("t", keyed("key"))).unwrap_err();
    assert!(error.to_string().contains("time, id, v"), "{error}");
    Ok(())
}

fn notes_commit_with_their_events() -> Result<()> {
    let mut rig = Rig::durable()?;
    rig.send_csv("t", "time,v;1,1")?;
    let noted = |offset: &str, append| Append { notes: vec![("offset".into(), offset.into())], ..append };
    rig.append(noted("1", Append::new("t", Vec::new())))?;
    assert!(rig.append(noted("2", Append::new("t", vec![ticks(&[1])]))).is_err());
    rig.restart()?;
    assert_eq!(rig.live.note("offset"), Some(b"1".to_vec()));
    Ok(())
}

fn each_share_is_a_source() -> Result<()> {
    let rig = Rig::scratch()?;
    let shared = |rows: [usize; 3]| {
        let share =
            |(partition, rows): (&str, usize)| Share { partition: partition.into(), rows, backlog: false };
        let shares = ["a", "b", "a"].into_iter().zip(rows).map(share).collect();
        rig.append(Append { shares, ..Append::new("in", vec![ticks(&[1, 5]), ticks(&[6, 9])]) })
    };
    assert!(shared([1, 2, 2]).is_err());
    shared([1, 2, 1])?;
    let status = rig.live.stream("in")?;
    assert_eq!((status.watermark_ms, status.active_sources), (Some(6_000), 2));
    Ok(())
}

fn a_static_table_is_replaced() -> Result<()> {
    let rig = Rig::scratch()?;
    let load = |text| rig.live.store().load_table("names", csv(text), &LoadOptions::default());
    rig.run_sql("q", "SELECT name FROM t JOIN names USING (id)", Start::default())?;
    rig.send_csv("t", "time,id;1,1")?;
    load("id,name\n1,old\n2,gone")?;
    rig.settle();
    load("id,name\n1,new")?;
    rig.send_csv("t", "time,id;2,1;3,2")?;
    assert_eq!(
        (rig.latest("q")?.join(" "), select(&rig, "SELECT * FROM names")?.concat()),
        ("old new".into(), "1 new".into())
    );
    assert_eq!(rig.live.stream("names")?.kind, Some(StreamKind::StaticTable));
    Ok(())
}

fn retention_keeps_what_a_stopped_filter_has_not_seen() -> Result<()> {
    let rig = Rig::durable()?;
    block_on(
        rig.live.configure("t", StreamSettings { retention_ms: Some(1_000), ..StreamSettings::default() }),
    )?;
    rig.run_sql("q", "SELECT v FROM t", Start::default())?;
    rig.send_csv("t", "time,v;1000,1")?;
    block_on(rig.live.stop_query("q"))?;
    rig.send_csv("t", "time,v;5000,2;90000,3")?;
    block_on(rig.live.apply_retention())?;
    block_on(rig.live.start_query("q", Start::Resume))?;
    rig.settle();
    block_on(rig.live.apply_retention())?;
    assert_eq!((rig.latest("q")?.concat(), rig.live.stream("t")?.events), ("123".to_owned(), 1));
    Ok(())
}
