//! Runs `bifrons serve` on a free loopback port, and talks to it as any client would.
//!
//! Every reply that passes through [`Server::send`] is also held against `/openapi.json`.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket, client::IntoClientRequest};

/// Defines a module's `trials` from functions that panic to fail.
macro_rules! tests {
    ($($test:ident),+ $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().trim_start_matches("cli::");
            vec![$(crate::trial(format!("{module}::{}", stringify!($test)), || {
                $test();
                Ok(())
            })),+]
        }
    };
}
pub(crate) use tests;

/// How long anything may take on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Tries until `attempt` gives something, and fails the test if that takes too long.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The binary, to be run in `folder` without the user's own settings.
///
/// `BIFRONS_BINARY` names another, so that long runs can take a release build.
pub fn command(folder: &Path) -> Command {
    let mut command = Command::new(std::env::var_os("BIFRONS_BINARY").unwrap_or(crate::BIFRONS.into()));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("BIFRONS_")) {
        command.env_remove(name);
    }
    command.current_dir(folder).env("NO_COLOR", "1").env("NO_PROXY", "*").stdin(Stdio::null());
    command
}

/// A process that does not outlive its test.
pub struct Process(pub Child);

impl Process {
    pub fn id(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    /// Sends a signal, and waits for the end.
    pub fn end(&mut self, signal: Signal) -> ExitStatus {
        kill_process(self.id(), signal).unwrap();
        eventually("the process to end", || self.0.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

/// A server whose working folder is its own, with its store in `store` there.
pub struct Server {
    pub process: Process,
    /// Such as `http://127.0.0.1:34567`. A restart changes it.
    pub url: String,
    pub arguments: Vec<String>,
    environment: Vec<(&'static str, String)>,
    /// What [`Self::request`] sends as the bearer token.
    pub token: Option<String>,
    client: Client,
    folder: TempDir,
}

impl Server {
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_in(TempDir::new().unwrap(), arguments)
    }

    /// Starts in a folder that already holds files, such as a `bifrons.toml` or a `store`.
    pub fn start_in(folder: TempDir, arguments: &[&str]) -> Self {
        Self::start_with(folder, arguments, Vec::new())
    }

    /// The same with more variables. A `--data` among the arguments takes the place of `store`.
    pub fn start_with(folder: TempDir, arguments: &[&str], environment: Vec<(&'static str, String)>) -> Self {
        #[allow(deprecated, reason = "the alternative to ring needs more than a C compiler to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let arguments: Vec<_> = arguments.iter().map(|&argument| argument.to_owned()).collect();
        let (process, url) = launch(folder.path(), "0", &arguments, &environment);
        let client = Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
        Self { process, url, arguments, environment, token: None, client, folder }
    }

    /// `kill -9`, unless it has ended already.
    pub fn kill(&mut self) {
        self.process.0.kill().unwrap();
        self.process.0.wait().unwrap();
    }

    /// Kills it if need be, and starts it again on the same store.
    pub fn restart(&mut self) {
        self.kill();
        (self.process, self.url) = launch(self.folder.path(), "0", &self.arguments, &self.environment);
    }

    /// The same on the same port, for a client that reconnects by itself.
    pub fn restart_in_place(&mut self) {
        self.kill();
        self.process = launch(
            self.folder.path(),
            self.url.rsplit(':').next().unwrap(),
            &self.arguments,
            &self.environment,
        )
        .0;
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// What it has written to standard error since its latest start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("server.log")).unwrap()
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.url));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    #[track_caller]
    pub fn send(&self, request: RequestBuilder) -> Reply {
        let request = request.build().unwrap();
        let (method, path) = (request.method().clone(), request.url().path().to_owned());
        let response = self.client.execute(request).unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let reply = Reply { status, headers, text: response.text().unwrap() };
        crate::serve_openapi::check_reply(&method, &path, &reply);
        reply
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.send(self.request(Method::GET, path))
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Reply {
        self.send(self.request(Method::DELETE, path))
    }

    /// Posts JSON, or no body for `Value::Null`.
    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Reply {
        let request = self.request(Method::POST, path);
        self.send(if body.is_null() { request } else { request.json(&body) })
    }

    /// Appends event lines.
    #[track_caller]
    pub fn append(&self, stream: &str, lines: impl Into<Vec<u8>>) -> Reply {
        let request = self.request(Method::POST, &format!("/api/streams/{stream}"));
        self.send(request.header("content-type", "application/n-quads").body(lines.into()))
    }

    /// Appends a table. `target` is the stream's name, and whatever follows it in the URL.
    #[track_caller]
    pub fn send_rows(&self, target: &str, media_type: &str, rows: impl Into<Vec<u8>>) -> Reply {
        let request = self.request(Method::POST, &format!("/api/streams/{target}"));
        self.send(request.header("content-type", media_type).body(rows.into()))
    }

    #[track_caller]
    pub fn flush(&self, stream: &str) {
        self.post(&format!("/api/streams/{stream}/flush"), Value::Null).ok();
    }

    /// Registers a query and starts it.
    #[track_caller]
    pub fn run_query(&self, id: &str, text: &str) {
        self.post("/api/queries", json!({"query_id": id, "janusql": text})).ok();
        self.post(&format!("/api/queries/{id}/start"), Value::Null).ok();
    }

    /// The same in SQL.
    #[track_caller]
    pub fn run_sql(&self, id: &str, text: &str) {
        self.post("/api/queries", json!({"query_id": id, "sql": text})).ok();
        self.post(&format!("/api/queries/{id}/start"), Value::Null).ok();
    }

    /// The stored results of a query.
    #[track_caller]
    pub fn results(&self, id: &str) -> Vec<Value> {
        self.get(&format!("/api/queries/{id}/results")).lines()
    }

    /// The rows of a one-shot query or backtest.
    #[track_caller]
    pub fn query(&self, text: &str) -> Vec<Value> {
        self.post("/api/query", json!({"janusql": text})).lines()
    }

    /// Opens a WebSocket, or gives the status with which it was refused.
    pub fn socket_with(&self, path: &str, headers: &[(&'static str, &str)]) -> Result<Socket, u16> {
        let address = self.url.trim_start_matches("http://");
        let mut request = format!("ws://{address}{path}").into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        match tungstenite::client(request, stream) {
            Ok((socket, _)) => Ok(Socket(socket)),
            Err(tungstenite::HandshakeError::Failure(tungstenite::Error::Http(reply))) => {
                Err(reply.status().as_u16())
            }
            Err(error) => panic!("{error}"),
        }
    }

    #[track_caller]
    pub fn socket(&self, path: &str) -> Socket {
        self.socket_with(path, &[]).unwrap()
    }
}

fn launch(
    folder: &Path,
    port: &str,
    arguments: &[String],
    environment: &[(&str, String)],
) -> (Process, String) {
    let log = folder.join("server.log");
    let mut command = command(folder);
    command.args(["serve", "--port", port]).args(arguments).envs(environment.iter().cloned());
    if !arguments.iter().any(|argument| argument == "--data") {
        command.args(["--data", "store"]);
    }
    let mut process = Process(command.stderr(File::create(&log).unwrap()).spawn().unwrap());
    let url = eventually("the server to listen", || {
        let has_ended = process.0.try_wait().unwrap().is_some();
        let log = fs::read_to_string(&log).unwrap();
        assert!(!has_ended, "the server ended: {log}");
        let (address, _) = log.split_once("Listening on ")?.1.split_once('\n')?;
        Some(format!("http://127.0.0.1:{}", address.rsplit_once(':')?.1))
    });
    (process, url)
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    /// The JSON of a success.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    /// The JSON Lines of a success.
    #[track_caller]
    pub fn lines(&self) -> Vec<Value> {
        assert_eq!(self.status, 200, "{}", self.text);
        self.text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Checks that this is a refusal with `status` whose `error` holds `words`.
    #[track_caller]
    pub fn refused(&self, status: u16, words: &str) {
        assert_eq!(self.status, status, "{}", self.text);
        let body: Value = serde_json::from_str(&self.text).unwrap();
        assert!(body["error"].as_str().unwrap().contains(words), "{words:?} is not in {body}");
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

pub struct Socket(pub WebSocket<TcpStream>);

impl Socket {
    /// The next text frame, or the code with which the server closed the socket.
    pub fn read(&mut self) -> Result<Value, u16> {
        loop {
            match self.0.read() {
                Ok(Message::Text(text)) => return Ok(serde_json::from_str(&text).unwrap()),
                Ok(Message::Close(frame)) => return Err(frame.map_or(1005, |frame| frame.code.into())),
                Ok(_) => {}
                Err(_) => return Err(1006),
            }
        }
    }

    #[track_caller]
    pub fn frame(&mut self) -> Value {
        self.read().unwrap()
    }
}
