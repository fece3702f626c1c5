//! Rows as Sidekiq jobs, each enqueued exactly once.
//!
//! Sidekiq drops no repeat by itself. So the script that pushes the jobs also notes in Redis the last result that it
//! has pushed, and skips those up to it when they come again after a crash or a lost reply.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bifrons_sidekiq::{QUEUES, Server, Times, Worker, queue_key};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{Client, ClientTlsConfig, IntoConnectionInfo, Script, TlsCertificates};
use serde_json::Value;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::{Changes, Outlet, Revisions, Sink};
use crate::destination::Destination;
use crate::error::{Error, Result, invalid};
use crate::options::{Options, scheme};
use crate::security::{Certificates, Pem, take_secret};

const REPLY_WAIT: Duration = Duration::from_secs(30);
/// Redis serves nobody else while a script runs.
const SCRIPT_JOBS_MAX: usize = 1000;

/// The keys are the set of queues, the queue and the mark. The arguments are the queue's name, and then the position
/// and the JSON of each job. The mark outlives any outage that matters, but not a sink that is gone.
static PUSH: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local mark, jobs = redis.call('GET', KEYS[3]) or '', {}
         for at = 2, #ARGV, 2 do
           if ARGV[at] > mark then jobs[#jobs + 1] = ARGV[at + 1] end
         end
         if #jobs > 0 then
           redis.call('SADD', KEYS[1], ARGV[1])
           redis.call('LPUSH', KEYS[2], unpack(jobs))
           redis.call('SET', KEYS[3], ARGV[#ARGV - 1], 'EX', 30 * 24 * 60 * 60)
         end",
    )
});

struct Queue {
    server: Server,
    connection: Option<MultiplexedConnection>,
    sink: String,
    name: String,
    worker: Worker,
    /// The key of the mark, for the registration that the waiting jobs are of.
    mark: String,
    /// The jobs that wait, each after its position: the result's `seq` and its row, in digits that sort as text.
    jobs: Vec<(String, String)>,
}

pub(super) fn declare(sink: &str, url: &str, options: &mut Options) -> Result<Sink> {
    let (class, name) =
        (options.required("class")?, options.text("queue").unwrap_or_else(|| "default".to_owned()));
    let expected = "true, false or a number of retries";
    let retry: Value = options.parsed("retry", expected)?.unwrap_or(true.into());
    if !(retry.is_boolean() || retry.is_u64()) {
        return Err(invalid!("retry must be {expected}"));
    }
    let (worker, server) = (Worker::new(&class, &name, &retry, Times::Seconds), server(url, options)?);
    let place = (server.to_string(), name.clone());
    let (connection, mark, jobs) = Default::default();
    let queue = Queue { server, connection, sink: sink.to_owned(), name, worker, mark, jobs };
    Ok(Sink::new(queue, Revisions::Ignore, place))
}

fn server(url: &str, options: &mut Options) -> Result<Server> {
    let info = url.into_connection_info().ok().filter(|_| !url.contains('#'));
    let info = info.ok_or_else(|| {
        invalid!("its URL must be redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], with the password percent-encoded")
    })?;
    let mut login = info.redis_settings().clone();
    if let Some(username) = options.text("username") {
        login = login.set_username(username);
    }
    if let Some(password) = take_secret(options, "password")? {
        login = login.set_password(password.reveal());
    }
    let info = info.set_redis_settings(login).set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let certificates = Certificates::take(options);
    certificates.check_use(scheme(url).as_deref() == Some("rediss"), "rediss")?;
    let client = match certificates.read()? {
        Pem { authority: None, identity: None } => Client::open(info),
        Pem { authority, identity } => {
            let client_tls = identity.map(|(chain, key)| ClientTlsConfig {
                client_cert: chain.into(),
                client_key: key.reveal().into(),
            });
            Client::build_with_tls(info, TlsCertificates { client_tls, root_cert: authority.map(Into::into) })
        }
    };
    client.map(Server::new).map_err(|_| invalid!("its certificates or its private key cannot be used"))
}

impl Outlet for Queue {
    fn take(&mut self, changes: &Changes) -> Result<()> {
        let (mut json, write_key, seq) = (changes.json(None)?, changes.keys(), changes.heading().seq);
        let now_ns = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64);
        // Two sinks of one query make different jobs.
        let (seed, mut text) = (xxh3_64(self.sink.as_bytes()), Vec::new());
        self.mark = format!("bifrons:v1:sink:{}:{:016x}", self.sink, changes.registration());
        for row in 0..changes.len() {
            text.clear();
            write_key(row, &mut text);
            let id = xxh3_128_with_seed(&text, seed);
            text.clear();
            json.write(row, &mut text);
            let job = self.worker.job(id, String::from_utf8_lossy(&text), now_ns, now_ns);
            self.jobs.push((format!("{seq:020}{row:010}"), job));
        }
        Ok(())
    }
}

#[async_trait]
impl Destination for Queue {
    async fn flush(&mut self) -> Result<()> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.server.connect(Some(REPLY_WAIT)).await.map_err(Error::Unreachable)?,
        };
        // After a failure all are sent again, of which the script skips those that it has had.
        for jobs in self.jobs.chunks(SCRIPT_JOBS_MAX) {
            let mut push = PUSH.key(QUEUES);
            push.key(queue_key(&self.name)).key(&self.mark).arg(&self.name).arg(jobs);
            let pushed = push.invoke_async::<()>(&mut connection).await;
            pushed.map_err(|error| Error::Unreachable(format!("{} takes no jobs: {error}", self.server)))?;
        }
        self.jobs.clear();
        self.connection = Some(connection);
        Ok(())
    }
}
