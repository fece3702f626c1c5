//! `bifrons-bench sidekiq` leaves others' jobs alone and keeps passwords to itself.

use std::{net::TcpListener, process::Command, thread};

use tempfile::TempDir;

use crate::support::{Process, Redis, bench, bench_command, free_ports, number};

crate::tests! {
    a_queue_with_one_foreign_job_is_refused: "redis-server";
    a_foreign_job_that_arrives_later_is_put_back: "redis-server";
    a_prefill_is_kept_without_a_scan: "redis-server";
    a_url_without_a_database_means_13: "redis-server";
    passwords_stay_out_of_all_output: "redis-server";
    tls_checks_the_certificate: "redis-server", "openssl";
    a_full_server_is_named_and_can_be_cleared: "redis-server";
    mistakes_are_named;
}

const FOREIGN: &str =
    r#"{"class":"LoadWorker","jid":"0123456789abcdef01234567","args":[],"enqueued_at":1760000000.25}"#;

fn a_queue_with_one_foreign_job_is_refused() {
    let redis = Redis::start();
    redis.prefill("--jobs 3000").exits(0);
    redis.query::<()>(&["LSET", "queue:default", "1700", FOREIGN]);
    redis.query::<()>(&["SET", "other", "data"]);
    for run in [redis.trial("--jobs 10"), redis.trial("--duration-secs 1"), redis.prefill("--jobs 10")] {
        run.exits(1).says("`default` in database 13").says("--allow-foreign-jobs");
    }
    assert_eq!((redis.length(), redis.calls("brpop")), (3000, 0));

    redis.trial("--jobs 10 --workers 1 --allow-foreign-jobs").exits(0);
    assert_eq!((redis.length(), redis.query(&["EXISTS", "other"])), (0, true));
    redis.trial("--jobs 10 --workers 1 --allow-flushdb").exits(0);
    assert!(!redis.query::<bool>(&["EXISTS", "other"]));
}

fn a_foreign_job_that_arrives_later_is_put_back() {
    let redis = Redis::start();
    let run = redis.trial("--workers 8 --duration-secs 100 --rate 50");
    redis.await_calls("lpush", 3);
    redis.query::<()>(&["LPUSH", "queue:default", FOREIGN, "not JSON"]);
    run.exits(1).says("was put back").says("--allow-foreign-jobs");
    let jobs: Vec<String> = redis.query(&["LRANGE", "queue:default", "0", "-1"]);
    assert_eq!(
        [FOREIGN, "not JSON"].map(|foreign| jobs.iter().filter(|job| *job == foreign).count()),
        [1, 1]
    );
}

fn a_prefill_is_kept_without_a_scan() {
    let redis = Redis::start();
    redis.prefill("--megabytes 1").exits(0).says("jobs (1 MB)");
    let filled = redis.length();
    assert!((4500..5500).contains(&filled), "a job has about 200 bytes");
    let keep = "--workers 1,1 --duration-secs 1 --no-clear --rate 20 --job-duration 20ms";
    let commands = redis.monitor(|| drop(redis.trial(keep).exits(0)));
    // Only the jobs that a trial added are read, to account for them.
    let deepest = commands
        .iter()
        .filter(|command| command.starts_with("LRANGE"))
        .map(|read| read.rsplit(' ').next().unwrap());
    assert!(deepest.map(|end| end.parse::<u64>().unwrap()).max().unwrap() < 100);
    assert!(redis.length() > filled - 200 && !commands.contains(&"DEL queue:default".to_owned()));

    redis.query::<()>(&["LPUSH", "queue:default", FOREIGN]);
    let length = redis.length();
    redis.trial(keep).exits(1).says("--allow-foreign-jobs");
    assert_eq!(redis.length(), length);
}

fn a_url_without_a_database_means_13() {
    let redis = Redis::start();
    let mut command = bench_command("sidekiq prefill --jobs 7");
    Process::start(command.env("REDIS_URL", format!("redis://127.0.0.1:{}", redis.port))).exits(0);
    assert_eq!(redis.length(), 7);
    redis.prefill("--jobs 1 --db 0 --allow-flushdb").exits(0).says("empties database 0");
    assert_eq!(redis.length(), 7);
}

fn passwords_stay_out_of_all_output() {
    let redis = Redis::with_options(free_ports(), "--requirepass s3cr@t");
    let (address, run) =
        (format!("127.0.0.1:{}", redis.port), "--workers 1 --jobs 5 --output - --csv r.csv --html r.html");
    for credentials in
        [format!("--url redis://:s3cr%40t@{address}"), format!("--url=redis://{address} --password s3cr@t")]
    {
        let run = bench(&format!("sidekiq {credentials} {run}")).exits(0);
        run.says(&format!("redis://:****@{address}/13"));
        assert!(
            !(run.output() + &run.read("r.csv") + &run.read("r.html")).contains("s3cr@t")
                && !run.output().contains("s3cr")
        );
    }

    let without_hello = Redis::with_options(free_ports(), "--rename-command HELLO GREET");
    let failures = [
        format!("--url redis://:s3cr-wrong@{address}"),
        format!("--url redis://user:s3cr/t@{address}"),
        format!("--url redis://{address} redis://:s3cr@{address}"),
        format!("--url redis://{address} --port=redis://:s3cr@{address}"),
        format!("--url {} --password=s3cr@t --sidekiq-version 7", without_hello.url()),
    ];
    for arguments in failures {
        let output = bench(&format!("sidekiq {arguments}")).exits(1).output();
        assert!(output.contains("error") && !output.contains("s3cr"), "{output}");
    }
    let help = Process::start(
        bench_command("sidekiq --help").env("REDIS_PASSWORD", "s3cr").env("REDIS_URL", "redis://:s3cr@x"),
    );
    assert!(!help.exits(0).output().contains("s3cr"));
}

fn tls_checks_the_certificate() {
    let (folder, port) = (TempDir::new().unwrap(), free_ports());
    let [key, certificate] =
        ["key.pem", "certificate.pem"].map(|name| folder.path().join(name).display().to_string());
    let request = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=test -keyout {key} \
         -out {certificate} -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    );
    Process::start(Command::new("openssl").args(request.split_whitespace())).exits(0);
    let options = format!(
        "--tls-port {} --tls-cert-file {certificate} --tls-key-file {key} --tls-auth-clients no",
        port + 1
    );
    let _redis = Redis::with_options(port, &options);

    let arguments = format!("sidekiq --host 127.0.0.1 --port {} --workers 2 --jobs 50 --output -", port + 1);
    bench(&format!("{arguments} --tls")).exits(1).says("certificate");
    bench(&format!("{arguments} --tls --insecure")).exits(0).says("certificate is not checked");
    let trusted =
        Process::start(bench_command(&arguments).env("REDIS_TLS", "1").env("SSL_CERT_FILE", &certificate))
            .exits(0);
    assert_eq!(number(&trusted.says("rediss://").json()["results"][0]["total_jobs"]), 50);
}

fn a_full_server_is_named_and_can_be_cleared() {
    let redis = Redis::start();
    redis.prefill("--jobs 50 --payload-size 100000").exits(0);
    redis.query::<()>(&["CONFIG", "SET", "maxmemory", "3mb"]);
    redis.trial("--workers 1 --jobs 5").exits(1).says("too full").says("--allow-foreign-jobs");
    let output = redis.prefill("--jobs 100000 --allow-foreign-jobs").exits(1).output();
    assert_eq!(output.matches("OOM").count(), 1, "{output}");
    assert!(redis.length() > 50, "the old jobs made room for new ones");
}

fn mistakes_are_named() {
    let hangs_up = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", hangs_up.local_addr().unwrap());
    thread::spawn(move || hangs_up.incoming().for_each(drop));
    for (arguments, cause) in [
        ("", "cannot connect"),
        ("--insecure", "--insecure needs --tls"),
        ("--no-clear", "--duration-secs"),
        ("--workers 10001", "10000"),
        ("--output ../results.json", "`..`"),
        ("--latency-percentiles p100", "write max"),
        ("--duration-secs 1 --rate ramp:from=1,to=2", "`over` is missing"),
        ("--duration-secs 1 --no-clear --allow-flushdb", "--no-clear keeps"),
    ] {
        bench(&format!("sidekiq --url {url} {arguments}")).exits(1).says(cause);
    }
}
