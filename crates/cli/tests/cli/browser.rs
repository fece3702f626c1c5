//! Drives headless Chromium through `chromedriver`, by the [WebDriver protocol](https://www.w3.org/TR/webdriver2/).

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use reqwest::blocking::Client;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::server::{PATIENCE, Process, eventually};

/// The protocol's codes of keys.
pub const CONTROL: char = '\u{E009}';
pub const ENTER: char = '\u{E007}';
pub const RELEASE: char = '\u{E000}';

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--window-size=1280,900",
];

pub fn is_installed() -> Result<()> {
    let version = crate::stdout(Command::new("chromedriver").arg("--version"));
    version.map(drop).context("install Chromium and chromedriver")
}

/// It asks for a port that is free for IPv6, and ends if that one is taken for IPv4.
fn start_driver(log: &Path) -> Option<(Process, String)> {
    let driver = Command::new("chromedriver").arg("--port=0").stdout(File::create(log).unwrap()).spawn();
    let mut driver = Process(driver.unwrap());
    let port = eventually("chromedriver to listen", || {
        let log = fs::read_to_string(log).unwrap();
        let port = log.split_once("successfully on port ").and_then(|(_, rest)| rest.split_once('.'));
        let port = port.map(|(port, _)| port.to_owned());
        (port.is_some() || driver.0.try_wait().unwrap().is_some()).then_some(port)
    });
    Some((driver, port?))
}

pub struct Browser {
    client: Client,
    session: String,
    _driver: Process,
    _folder: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let (driver, port) = eventually("chromedriver to start", || start_driver(&folder.path().join("log")));
        let mut flags = FLAGS.to_vec();
        // Chromium's sandbox refuses to run as root.
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut browser = Self {
            client: Client::builder().no_proxy().timeout(PATIENCE).build().unwrap(),
            session: format!("http://127.0.0.1:{port}/session"),
            _driver: driver,
            _folder: folder,
        };
        let wanted =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = browser.send("", json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.go(url);
        browser
    }

    fn send(&self, command: &str, body: Value) -> Result<Value, Value> {
        let reply = self.client.post(format!("{}{command}", self.session)).json(&body).send().unwrap();
        let (is_success, value) =
            (reply.status().is_success(), reply.json::<Value>().unwrap()["value"].take());
        if is_success { Ok(value) } else { Err(value) }
    }

    pub fn go(&self, url: &str) {
        self.send("/url", json!({"url": url})).unwrap();
    }

    /// The value of a JavaScript expression.
    pub fn evaluate(&self, expression: &str) -> Value {
        self.send("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).unwrap()
    }

    /// The text that shows in the elements that a CSS selector matches.
    pub fn text(&self, selector: &str) -> String {
        let shown =
            format!("[...document.querySelectorAll({})].filter(e => e.checkVisibility())", json!(selector));
        let text = self.evaluate(&format!("{shown}.map(e => e.innerText ?? e.textContent).join('\\n')"));
        text.as_str().unwrap().to_owned()
    }

    /// Waits until those elements show `words`.
    #[track_caller]
    pub fn see(&self, selector: &str, words: &str) {
        eventually(&format!("{words:?} in {selector}"), || self.text(selector).contains(words).then_some(()));
    }

    /// Sends a command to an element, once that is there and takes it.
    #[track_caller]
    fn act(&self, (strategy, selector): (&str, &str), command: &str, body: Value) {
        eventually(selector, || {
            let found = self.send("/element", json!({"using": strategy, "value": selector})).ok()?;
            self.send(&format!("/element/{}/{command}", found[ELEMENT].as_str()?), body.clone()).ok()
        });
    }

    /// Clicks the last link, button or label that has this text.
    #[track_caller]
    pub fn click(&self, text: &str) {
        self.act(("xpath", &format!("((//a|//button|//label)[.='{text}'])[last()]")), "click", json!({}));
    }

    /// Types over what a field holds.
    #[track_caller]
    pub fn write(&self, selector: &str, keys: &str) {
        self.act(("css selector", selector), "value", json!({"text": format!("{CONTROL}a{RELEASE}{keys}")}));
    }

    #[track_caller]
    pub fn choose_file(&self, path: &Path) {
        self.act(("css selector", "input[type=file]"), "value", json!({"text": path}));
    }

    /// Has the page laid out for a screen of this width.
    pub fn narrow(&self, width: u32) {
        let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen});
        self.send("/goog/cdp/execute", command).unwrap();
    }

    /// The exceptions and the breaches of the content security policy so far.
    pub fn errors(&self) -> Vec<Value> {
        let entries: Vec<Value> =
            serde_json::from_value(self.send("/se/log", json!({"type": "browser"})).unwrap()).unwrap();
        entries.into_iter().filter(|entry| entry["source"] != "network").collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let page =
                self.send("/execute/sync", json!({"script": "return document.body.innerText", "args": []}));
            eprintln!("The page shows {page:?}");
        }
        drop(self.client.delete(&self.session).send());
    }
}
