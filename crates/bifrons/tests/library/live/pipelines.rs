//! Pipelines: what applying one does to a store, and what is wrong with one.

use std::fs;
use std::path::Path;

use anyhow::Result;
use bifrons::live::Start;
use bifrons::pipeline::Pipeline;
use bifrons::{Error, Language, LoadOptions, QueryOptions};
use libtest_mimic::Trial;

use super::rig::{Rig, block_on};
use super::sql::select;

pub fn trials() -> Vec<Trial> {
    super::trials![
        applying_it_again_changes_nothing,
        a_file_that_has_grown_gives_its_further_rows,
        a_capital_m_is_not_taken_for_months,
        a_changed_view_is_replaced_with_those_that_read_it,
        a_faulty_change_leaves_the_view_as_it_was,
        a_backtest_reads_the_store_beneath,
        mistakes_are_pointed_at,
        secrets_are_neither_shown_nor_stored,
    ]
}

fn views(least: &str) -> String {
    format!(
        "CREATE STREAM t (at TIMESTAMP, v INT) WITH (time_unit = 'ms', delay = '2s', retention = '7 days');
         CREATE TEMPORARY VIEW doubled AS SELECT \"at\", 2 * v AS v FROM t;
         CREATE VIEW big AS SELECT * FROM doubled WHERE v >= {least};
         CREATE VIEW next AS SELECT v + 1 FROM big;
         CREATE VIEW other AS SELECT v FROM t;"
    )
}

fn apply(rig: &Rig, text: &str, folder: &Path) -> bifrons::Result<()> {
    block_on(Pipeline::parse(text, folder)?.apply(&rig.live))?;
    rig.settle();
    Ok(())
}

fn applying_it_again_changes_nothing() -> Result<()> {
    let (mut rig, folder) = (Rig::durable()?, tempfile::Builder::new().prefix("a[1]").tempdir()?);
    fs::write(folder.path().join("t-1.csv"), "at,v\n1000,1\n2000,2\n")?;
    fs::write(folder.path().join("names.csv"), "v,name\n2,two\n")?;
    let text = "CREATE STREAM t WITH (source = 't-*.csv', time = 'at', time_unit = 'ms', idle = 'PT1M');
                CREATE TABLE names WITH (source = 'names.csv');
                CREATE VIEW named AS SELECT name FROM t JOIN names USING (v);";
    for text in [text.to_owned(), format!("-- A remark.\r\n{text}")] {
        apply(&rig, &text, folder.path())?;
        assert_eq!((rig.latest("named")?, rig.live.query("named")?.starts), (vec!["two".to_owned()], 1));
        let stream = rig.live.stream("t")?;
        assert_eq!((stream.events, stream.settings.idle_ms), (2, 60_000));
        rig.restart()?;
    }
    Ok(())
}

fn a_file_that_has_grown_gives_its_further_rows() -> Result<()> {
    let (rig, folder) = (Rig::scratch()?, tempfile::tempdir()?);
    let apply = |rows: &str| {
        fs::write(folder.path().join("t.csv"), format!("time,v\n{rows}"))?;
        apply(&rig, "CREATE STREAM t WITH (source = 't.csv', time_unit = 'ms')", folder.path())?;
        anyhow::Ok(select(&rig, "SELECT v FROM t")?.concat())
    };
    assert_eq!([apply("1,1\n")?, apply("1,1\n2,2\n")?, apply("1,1\n2,2\n3,3\n")?], ["1", "12", "123"]);
    assert!(apply("1,7\n2,2\n3,3\n").is_err_and(|error| error.to_string().contains("has changed")));
    block_on(rig.live.delete_stream("t"))?;
    assert_eq!(apply("1,7\n")?, "7");
    Ok(())
}

fn a_capital_m_is_not_taken_for_months() -> Result<()> {
    let delay =
        |text: &str| Pipeline::parse(&format!("CREATE STREAM t WITH (delay = '{text}')"), Path::new(""));
    assert!(delay("5M").is_err_and(|error| error.to_string().contains("not a duration")));
    Ok(["5m", "PT5M"].into_iter().try_for_each(|text| delay(text).map(drop))?)
}

fn a_changed_view_is_replaced_with_those_that_read_it() -> Result<()> {
    let mut rig = Rig::durable()?;
    apply(&rig, &views("4"), Path::new(""))?;
    rig.run_sql("outside", "SELECT * FROM next", Start::default())?;
    rig.send_csv("t", "at,v;1000,1;2000,2")?;
    let registered_at_ms = rig.live.query("other")?.registered_at_ms;
    rig.wait(1);
    rig.restart()?;
    apply(&rig, &views("2"), Path::new(""))?;
    let rows = ["big", "next", "outside", "other"].map(|id| rig.latest(id).unwrap().join(","));
    assert_eq!(rows, ["1000 2,2000 4", "3,5", "3,5", "1,2"]);
    assert_eq!((rig.live.query("other")?.registered_at_ms, rig.live.queries().len()), (registered_at_ms, 4));
    Ok(())
}

fn a_faulty_change_leaves_the_view_as_it_was() -> Result<()> {
    let rig = Rig::scratch()?;
    apply(&rig, &views("0"), Path::new(""))?;
    let Err(Error::Query(error)) = apply(&rig, &views("least"), Path::new("")) else {
        panic!("no such column")
    };
    assert_eq!(error.line_and_column().0, 3);
    rig.send_csv("t", "at,v;1000,1")?;
    assert_eq!(rig.latest("big")?, ["1000 2"]);

    rig.run_sql("mine", "SELECT 1 FROM t", Start::default())?;
    let error = apply(&rig, "CREATE VIEW mine AS SELECT 2 FROM t", Path::new("")).unwrap_err();
    assert!(error.to_string().contains("not from a pipeline"), "{error}");
    Ok(())
}

fn a_backtest_reads_the_store_beneath() -> Result<()> {
    let rig = Rig::scratch()?;
    rig.send_csv("t", "time,v;1000,1")?;
    let text = "CREATE STREAM t WITH (source = 'kafka://${BIFRONS_NO_SUCH_HOST}/t'); CREATE VIEW v AS SELECT v FROM t";
    let pipeline = Pipeline::parse(text, Path::new(""))?;
    let overlay = Rig::over(rig.live.store().overlay())?;
    pipeline.load(overlay.live.store(), &[], &LoadOptions::default())?;
    assert_eq!(select(&overlay, &pipeline.query_text()?)?, ["1"]);
    let source = &pipeline.sources()[0];
    assert!(
        source.scheme() == "kafka" && source.address().is_err_and(|it| it.to_string().contains("is not set"))
    );
    // The text of a request declares nothing, and so reads no file.
    assert!(rig.live.store().prepare_in(Language::Sql, text, &QueryOptions::default()).is_err());
    Ok(())
}

fn mistakes_are_pointed_at() -> Result<()> {
    let rig = Rig::scratch()?;
    for (text, place, words) in [
        ("CREATE STREAM t WITH (dealy = '1s')", "dealy", "did you mean delay?"),
        ("CREATE STREAM t WITH (delay = 'soon')", "'soon'", "not a duration"),
        ("CREATE STREAM t WITH (time_zone = 'Mars')", "'Mars'", "not a time zone"),
        ("CREATE STREAM t WITH (source = 'none.csv')", "'none.csv'", "no file"),
        ("CREATE STREAM t (k VARCHAR METADATA FROM 'kee')", "k", "cannot be"),
        ("CREATE TABLE t WITH (source = 'tcp://127.0.0.1:1')", "'tcp://127.0.0.1:1'", "CREATE STREAM"),
        ("CREATE STREAM t; CREATE VIEW T AS SELECT 1", "T", "twice"),
        ("CREATE STREAM t; CREATE SINK s FROM t WITH (target = 'x')", "t", "a sink reads a view"),
        ("CREATE VIEW v AS SELECT 1; CREATE SINK s FROM v", "s", "no target"),
        ("CREATE STREAM t (time TIMESTAMP); CREATE VIEW v AS SELECT count(*) FROM t", "v", "not live"),
    ] {
        let Err(Error::Query(error)) = apply(&rig, text, Path::new("")) else { panic!("{text} is taken") };
        let message = format!("{error} {}", error.suggestion().unwrap_or_default());
        assert!(&text[error.span()] == place && message.contains(words), "{text}: {error:?}");
    }
    Ok(())
}

fn secrets_are_neither_shown_nor_stored() -> Result<()> {
    let text = "CREATE STREAM t WITH (source = 'mqtt://me:hunter2@127.0.0.1/t', 'sasl.password' = 'hunter2', \
                user = '${BIFRONS_NO_SUCH_USER:-me}$${}'); CREATE VIEW v AS SELECT * FROM t; \
                CREATE SINK s FROM v WITH (target = 'http://127.0.0.1/hunter2')";
    for faulty in [text.replace("' = 'hunter2", "' 'hunter2"), text.replace("user =", "delay =")] {
        let error = Pipeline::parse(&faulty, Path::new("")).err().map(|error| format!("{error:?}"));
        assert!(error.as_ref().is_some_and(|error| !error.contains("hunter2")), "{error:?}");
    }
    let (folder, pipeline) = (tempfile::tempdir()?, Pipeline::parse(text, Path::new(""))?);
    let source = &pipeline.sources()[0];
    assert_eq!(
        [source.option("SASL.password")?, source.option("user")?],
        ["hunter2", "me${}"].map(|it| Some(it.into()))
    );
    let rig = Rig::open(folder.path())?;
    block_on(pipeline.apply(&rig.live))?;
    for path in
        glob::glob(&format!("{}/**/*", folder.path().display()))?.flatten().filter(|path| path.is_file())
    {
        assert!(!String::from_utf8_lossy(&fs::read(&path)?).contains("hunter2"), "{}", path.display());
    }
    Ok(())
}
