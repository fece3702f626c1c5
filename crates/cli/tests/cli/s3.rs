//! Runs SeaweedFS as an S3 server on loopback, behind a proxy that can make it misbehave.
//!
//! A new server takes 15 s to accept writes, so the tests of a binary share one, each with a bucket of its own.
//!
//! The tests of other crates include this file, so it uses nothing else of these.

#![allow(dead_code, reason = "no one crate's tests use all of it")]

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{env, thread};

use libtest_mimic::Trial;
use tempfile::TempDir;

const KEY: &str = "test-key";
pub const SECRET: &str = "test-secret";
/// Each has a port for HTTP and one for gRPC.
const SERVICES: [&str; 4] = ["s3", "master", "volume", "filer"];

pub fn is_installed() -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join("weed").is_file())
}

/// A test with a bucket of its own. Without SeaweedFS it is ignored, or in CI it fails.
pub fn with_s3(name: impl Into<String>, test: impl FnOnce(&S3) + Send + 'static) -> Trial {
    let weed = Weed::shared();
    let trial = Trial::test(name, || {
        test(&S3::on(weed));
        Ok(())
    });
    trial.with_ignored_flag(!is_installed() && env::var_os("CI").is_none())
}

/// What the proxy does with a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    None,
    /// Closes the connection, and passes nothing on.
    HangUp,
    /// Never answers, and passes nothing on.
    Stall,
    /// Answers with this status, and passes nothing on.
    Refuse(u16),
    /// Passes it on, and answers with this status whatever the server did.
    Misreport(u16),
}

struct Proxy {
    rule: Box<dyn FnMut(&str) -> Fault + Send>,
    requests: Vec<String>,
}

pub struct S3 {
    weed: Arc<LazyLock<Weed>>,
    bucket: String,
    proxy: Arc<Mutex<Proxy>>,
    proxy_port: u16,
}

impl S3 {
    pub fn start() -> Self {
        Self::on(Weed::shared())
    }

    fn on(weed: Arc<LazyLock<Weed>>) -> Self {
        let bucket = format!("history-{:08x}", fastrand::u32(..));
        weed.request("PUT", &bucket, &[]).expect("SeaweedFS makes no bucket");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Arc::new(Mutex::new(Proxy { rule: Box::new(|_| Fault::None), requests: Vec::new() }));
        let (proxy_port, port, weak) =
            (listener.local_addr().unwrap().port(), weed.port, Arc::downgrade(&proxy));
        thread::spawn(move || {
            for (client, proxy) in listener.incoming().flatten().map_while(|it| Some((it, weak.upgrade()?))) {
                thread::spawn(move || relay(&client, port, &proxy));
            }
        });
        Self { weed, bucket, proxy, proxy_port }
    }

    /// The location of a store.
    pub fn url(&self, prefix: &str) -> String {
        format!("s3://{}/{prefix}", self.bucket)
    }

    /// The variables that lead a client here and nowhere else.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        let endpoint = format!("http://127.0.0.1:{}", self.proxy_port);
        vec![
            ("AWS_ENDPOINT_URL", endpoint.clone()),
            ("AWS_ENDPOINT_URL_S3", endpoint),
            ("AWS_ACCESS_KEY_ID", KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
        ]
    }

    /// From now on `rule` is asked about each request, such as `PUT /BUCKET/store/manifest`.
    pub fn interfere(&self, rule: impl FnMut(&str) -> Fault + Send + 'static) {
        self.proxy.lock().unwrap().rule = Box::new(rule);
    }

    pub fn behave(&self) {
        self.interfere(|_| Fault::None);
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.proxy.lock().unwrap().requests)
    }

    /// Those of the bucket's first thousand keys that begin with `prefix`.
    pub fn keys(&self, prefix: &str) -> Vec<String> {
        let listing = String::from_utf8(self.get("")).unwrap();
        let keys = listing.split("<Key>").skip(1).filter_map(|rest| Some(rest.split_once('<')?.0));
        keys.filter(|key| key.starts_with(prefix)).map(str::to_owned).collect()
    }

    pub fn get(&self, key: &str) -> Vec<u8> {
        self.request("GET", key, &[])
    }

    pub fn put(&self, key: &str, bytes: &[u8]) {
        self.request("PUT", key, bytes);
    }

    pub fn delete(&self, key: &str) {
        self.request("DELETE", key, &[]);
    }

    fn request(&self, method: &str, key: &str, body: &[u8]) -> Vec<u8> {
        self.weed.request(method, &format!("{}/{key}", self.bucket), body).unwrap()
    }
}

/// Handles the first request of a connection, and closes it.
fn relay(mut client: &TcpStream, port: u16, proxy: &Mutex<Proxy>) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(client), String::new());
    while reader.read_line(&mut head)? > "\r\n".len() {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let Some((request, _)) = head.split_once(" HTTP/") else { return Ok(()) };
    let mut proxy = proxy.lock().unwrap();
    proxy.requests.push(request.to_owned());
    let fault = (proxy.rule)(request);
    drop(proxy);
    let pass_on = || {
        let mut server = TcpStream::connect(("127.0.0.1", port))?;
        server.write_all(&[head.trim_end().as_bytes(), b"\r\nconnection: close\r\n\r\n", &body].concat())?;
        io::Result::Ok(server)
    };
    let status = match fault {
        // SeaweedFS does not always close a connection after its reply, so the client cannot be kept waiting for that.
        Fault::None => return io::copy(&mut pass_on()?, &mut client).map(drop),
        Fault::HangUp => return Ok(()),
        Fault::Stall => return io::copy(&mut reader, &mut io::sink()).map(drop),
        Fault::Refuse(status) => status,
        Fault::Misreport(status) => pass_on()?.read_exact(&mut [0]).map(|()| status)?,
    };
    let reply =
        format!("HTTP/1.1 {status} X\r\netag: \"0\"\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
    client.write_all(reply.as_bytes())
}

struct Weed {
    process: Child,
    /// The first of its ports, which is that of S3.
    port: u16,
    folder: TempDir,
}

impl Weed {
    /// The server that starts with its first use, and ends with its last holder.
    fn shared() -> Arc<LazyLock<Self>> {
        static LATEST: Mutex<Weak<LazyLock<Weed>>> = Mutex::new(Weak::new());
        // Another process may take a port first.
        let start: fn() -> Self = || (0..5).find_map(|_| Self::start()).expect("SeaweedFS does not start");
        let mut latest = LATEST.lock().unwrap();
        let weed = latest.upgrade().unwrap_or_else(|| Arc::new(LazyLock::new(start)));
        *latest = Arc::downgrade(&weed);
        weed
    }

    fn start() -> Option<Self> {
        // Below the range from which connections take their ports.
        let (port, folder) = (fastrand::u16(12_000..32_000), TempDir::new().unwrap());
        (port..port + 8).try_for_each(|port| TcpListener::bind(("127.0.0.1", port)).map(drop)).ok()?;
        let mut command = Command::new("weed");
        command.args(["-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]);
        command.arg("-master.telemetry=false").env("WEED_MASTER_VOLUME_GROWTH_COPY_1", "1");
        command.args(["-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=64"]);
        command.args(["-volume.minFreeSpace=0", "-s3", "-s3.port.iceberg=0"]);
        command.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        for (service, port) in SERVICES.into_iter().zip((port..).step_by(2)) {
            command.args([format!("-{service}.port={port}"), format!("-{service}.port.grpc={}", port + 1)]);
        }
        command.env("AWS_ACCESS_KEY_ID", KEY).env("AWS_SECRET_ACCESS_KEY", SECRET).current_dir(&folder);
        command.stdout(Stdio::null()).stderr(File::create(folder.path().join("log")).unwrap());
        let mut weed = Self { process: command.spawn().expect("install SeaweedFS's weed"), port, folder };
        let (start, mut has_bucket) = (Instant::now(), false);
        while weed.process.try_wait().unwrap().is_none() {
            has_bucket = has_bucket || weed.request("PUT", "ready", &[]).is_some();
            // It takes the first object at once, and the second only when it has warmed up.
            if has_bucket && (0..2).all(|_| weed.request("PUT", "ready/ready", b"ready").is_some()) {
                return Some(weed);
            }
            let log = || fs::read_to_string(weed.folder.path().join("log")).unwrap();
            assert!(start.elapsed() < Duration::from_secs(180), "{}", log());
            thread::sleep(Duration::from_millis(200));
        }
        None
    }

    /// The reply to a request that does not pass the proxy, if it succeeds.
    fn request(&self, method: &str, path: &str, body: &[u8]) -> Option<Vec<u8>> {
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--fail", "--noproxy", "*", "--max-time", "120", "-X", method]);
        curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &format!("{KEY}:{SECRET}")]);
        curl.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        curl.args(if body.is_empty() { &[][..] } else { &["--data-binary", "@-"] });
        curl.arg(format!("http://127.0.0.1:{}/{path}", self.port).trim_end_matches('/'));
        let mut curl = curl.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        curl.stdin.take().unwrap().write_all(body).unwrap();
        Some(curl.wait_with_output().unwrap()).filter(|it| it.status.success()).map(|it| it.stdout)
    }
}

impl Drop for Weed {
    fn drop(&mut self) {
        drop((self.process.kill(), self.process.wait()));
        // No flag moves these.
        for (service, port) in SERVICES.into_iter().zip((self.port + 1..).step_by(2)) {
            drop(fs::remove_file(format!("/tmp/seaweedfs-{service}-grpc-{port}.sock")));
        }
    }
}
