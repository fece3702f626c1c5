//! The console in a real browser. A test also fails if a script throws or breaches the content security policy.

use std::fs;
use std::io::Write;
use std::net::TcpListener;

use libtest_mimic::Trial;
use serde_json::json;

use crate::browser::{self, Browser, CONTROL, ENTER};
use crate::server::Server;
use crate::{project, trial_needing};

const PER_MINUTE: &str = "SELECT window_end, room, avg(celsius) AS mean \
                          FROM TUMBLE(rooms, time, INTERVAL '1' MINUTE) GROUP BY window_end, room";

pub fn trials() -> Vec<Trial> {
    type Test = fn(&mut Server, &Browser);
    let tests: [(&str, &[&str], Test); 7] = [
        ("from_a_file_to_a_live_result", &[], from_a_file_to_a_live_result),
        ("every_example_runs", &[], every_example_runs),
        ("mistakes_show_in_place", &[], mistakes_show_in_place),
        ("a_page_outlasts_a_restart", &[], a_page_outlasts_a_restart),
        ("rejects_show_with_their_reason", &[], rejects_show_with_their_reason),
        ("markup_in_data_stays_text", &[], markup_in_data_stays_text),
        ("it_asks_for_the_token", &["--token", "sesame"], it_asks_for_the_token),
    ];
    let trial = |(name, arguments, test): (_, &'static [&str], Test)| {
        trial_needing(format!("console::{name}"), browser::is_installed(), move |()| {
            let mut server = Server::start(arguments);
            let browser = Browser::open(&server.url);
            test(&mut server, &browser);
            assert_eq!(json!(browser.errors()), json!([]));
            Ok(())
        })
    };
    tests.map(trial).into()
}

fn load(browser: &Browser, example: &str) {
    browser.click("Streams");
    browser.see("main", "Drop a file");
    browser.choose_file(&project().join("examples").join(example).canonicalize().unwrap());
    browser.click("Load");
    browser.see("main", &format!("from {example}"));
}

fn from_a_file_to_a_live_result(server: &mut Server, browser: &Browser) {
    load(browser, "traffic.csv");
    browser.see("main", "Stored 108 events");
    browser.see(".table", "TIMESTAMP, event time");
    browser.see(".chart .xtick", "Jan");

    browser.click("Query it");
    browser.see("[role=status]", "rows in");
    let slow = "SELECT window_end, road, avg(speed) AS mean FROM TUMBLE(traffic, time, INTERVAL '10' MINUTE) \
                GROUP BY window_end, road HAVING avg(speed) < 40";
    browser.write("textarea", &format!("{slow}{CONTROL}{ENTER}"));
    browser.see("[role=status]", "2 rows in");
    browser.click("Fired");
    browser.see("main", "fired 1 time");
    browser.see("td", "bridge");
    browser.click("Plan");
    browser.see(".flow", "At query time");

    browser.write("[name=name]", "jam");
    browser.click("Create alert");
    browser.see("td", "Quiet");
    browser.click("Editor");
    browser.write("[name=name]", &format!("slow{ENTER}"));
    browser.see("h1", "Running");
    server.send_rows("traffic", "text/csv", "time,road,speed\n2025-01-13T09:01:00Z,tunnel,12.5\n").ok();
    server.flush("traffic");
    browser.see("tbody tr:first-child", "2025-01-13 09:10:00\ttunnel\t12.5");
    browser.see(".legendtext", "tunnel");
    browser.click("Alerts");
    browser.see("td", "road = tunnel");

    browser.narrow(360);
    for (page, words) in [
        ("queries/slow", "tunnel"),
        ("streams/traffic", "Schema"),
        ("editor", "Examples"),
        ("alerts", "tunnel"),
    ] {
        browser.go(&format!("{}/#/{page}", server.url));
        browser.see("main", words);
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true, "{page}");
    }
}

fn every_example_runs(server: &mut Server, browser: &Browser) {
    let hours = 0..24 * 10;
    let rows = hours.clone().map(|hour| format!("{},hall,{}\n", 1_736_000_000 + hour * 3600, hour % 24));
    let triples =
        hours.clone().map(|hour| format!("{}000 <urn:hall> <urn:t> \"7\" .\n", 1_736_000_000 + hour * 3600));
    let samples = hours.map(|hour| format!("load{{host=\"a\"}} 2 {}\n", 1_736_000_000 + hour * 3600));
    for (file, text) in [
        (
            "Odd names.csv",
            format!("When,Group,°C \"\"\n{}", rows.collect::<String>()).replace("When", "Time"),
        ),
        ("triples.nq", triples.collect()),
        ("samples.om", samples.chain(["# EOF\n".into()]).collect()),
    ] {
        fs::write(server.path(file), text).unwrap();
        browser.click("Streams");
        browser.see("main", "Drop a file");
        browser.choose_file(&server.path(file));
        browser.click("Load");
        browser.see("main", "Stored 240 events");
        browser.see(".chart .xtick", "Jan");
        browser.click("Query it");
        browser.see("[role=status]", " in ");
        for title in browser.text(".examples button").lines() {
            browser.evaluate("document.querySelector('main [role=status]').remove()");
            browser.click(title);
            browser.see("[role=status]", " in ");
            assert_eq!(browser.text(".problem"), "", "{file}: {title}");
        }
    }
}

fn mistakes_show_in_place(_: &mut Server, browser: &Browser) {
    browser.see("main", "Drop a file");
    let file = json!("time,v\n2025-01-01T00:00:00Z,1\nsoon,2\n");
    let drop = "dispatchEvent(new DragEvent('drop', {dataTransfer: it}))";
    browser.evaluate(&format!(
        "(it => (it.items.add(new File([{file}], 'bad.csv')), {drop}))(new DataTransfer())"
    ));
    browser.click("Load");
    browser.see("dialog .problem", "bad.csv, line 3");
    browser.click("Leave out bad lines");
    browser.click("Load");
    browser.see("main", "Left out 1 bad record");

    load(browser, "traffic.csv");
    browser.click("Editor");
    browser.see("[role=status]", "rows in");
    browser.write("textarea", "SELECT 'größe', sped FROM traffic");
    browser.see(".problem", "speed");
    assert_eq!(browser.text("mark"), "sped");
}

fn a_page_outlasts_a_restart(server: &mut Server, browser: &Browser) {
    let send = |server: &Server, time: &str, celsius: f64| {
        let row = json!({"time": format!("2025-01-13T{time}Z"), "room": "hall", "celsius": celsius});
        server.post("/api/streams/rooms", row).ok();
    };
    send(server, "08:00:10", 20.25);
    server.post("/api/queries", json!({"query_id": "mean", "sql": PER_MINUTE})).ok();
    server.post("/api/queries/mean/start?from=beginning", json!(null)).ok();
    server.flush("rooms");
    browser.go(&format!("{}/#/queries/mean", server.url));
    browser.see("tbody", "20.25");
    browser.see("main", "no events");

    server.kill();
    browser.see("#offline", "does not answer");
    server.restart_in_place();
    send(server, "08:00:20", 21.25);
    send(server, "08:01:10", 30.5);
    server.flush("rooms");
    browser.see("tbody", "30.5\n2025-01-13 08:01:00\thall\t20.75");
    assert!(!browser.text("main").contains("20.25"), "the revision replaces the first result");
    crate::server::eventually("the notice to go", || browser.text("#offline").is_empty().then_some(()));
}

fn rejects_show_with_their_reason(server: &mut Server, browser: &Browser) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = format!("[sources.lines]\nsource = 'tcp://{}'", listener.local_addr().unwrap());
    fs::write(server.path("bifrons.toml"), config).unwrap();
    server.restart_in_place();
    writeln!(listener.accept().unwrap().0, "{{\"n\": 1}}\n{{\"n\": oops}}").unwrap();
    browser.click("lines");
    browser.see("td", "{\"n\": oops}");
    browser.see("th", "reason");
}

fn markup_in_data_stays_text(server: &mut Server, browser: &Browser) {
    const MARKUP: &str = "<a href='/'><b>x<img src=x>";
    let escaped = "%3Ca%20href%3D'%2F'%3E%3Cb%3Ex%3Cimg%20src%3Dx%3E";
    for room in [MARKUP, "hall"] {
        let row = json!({"time": "2025-01-13T08:00:10Z", "room": room, "celsius": 1, MARKUP: 9_007_199_254_740_993_u64});
        server.post("/api/streams/rooms", row.clone()).ok();
        server.post(&format!("/api/streams/{escaped}"), row).ok();
    }
    server.post("/api/queries", json!({"query_id": MARKUP, "sql": format!("{PER_MINUTE} -- {MARKUP}")})).ok();
    server.post(&format!("/api/queries/{escaped}/start?from=beginning"), json!(null)).ok();
    server.flush("rooms");
    for (page, place, words) in [
        ("streams".into(), "td", MARKUP),
        (format!("streams/{escaped}"), "td", "9007199254740993"),
        ("queries".into(), "td", MARKUP),
        (format!("queries/{escaped}"), ".legendtext", MARKUP),
        (format!("editor/{escaped}"), ".code", MARKUP),
    ] {
        browser.go(&format!("{}/#/{page}", server.url));
        browser.see(place, words);
        let parsed = "document.querySelectorAll('main b, main img, main svg a').length";
        assert_eq!(browser.evaluate(parsed), 0, "{page}");
    }
}

fn it_asks_for_the_token(_: &mut Server, browser: &Browser) {
    browser.write("[type=password]", &format!("wrong{ENTER}"));
    browser.see("dialog", "did not accept");
    browser.write("[type=password]", &format!("sesame{ENTER}"));
    load(browser, "traffic.csv");
    browser.see("td", "harbour");
}
