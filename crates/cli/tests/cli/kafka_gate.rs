//! What the mock cluster cannot do by itself: TLS, SASL, damage, and a topic that gains partitions. A gate before it does.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

use libtest_mimic::Trial;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use crate::kafka_cluster::{Kafka, counted, serve_pipeline};
use crate::mqtt_broker::folder_with;
use crate::mqtt_safety::{assert_no_secret, make_certificates};
use crate::server::command;
use crate::{stdout, trial, trial_needing};

const PASSWORD: &str = "s3cret/word";
const SASL_HANDSHAKE: [u8; 2] = 17_u16.to_be_bytes();
const API_VERSIONS: [u8; 2] = 18_u16.to_be_bytes();

pub fn trials() -> Vec<Trial> {
    let openssl = crate::mqtt_broker::program("openssl");
    vec![
        trial_needing("kafka::tls_with_a_password_and_a_certificate", openssl, |_| guarded()),
        trial("kafka::a_new_partition_is_read_from_its_beginning", new_partition),
        trial("kafka::a_damaged_record_is_read_again", damaged_record),
    ]
}

/// Passes requests on to a broker, and names itself wherever that broker's answers name the broker.
#[derive(Clone)]
struct Gate {
    address: SocketAddr,
    broker: Arc<Mutex<SocketAddr>>,
    /// Some bytes, whose last is changed in the next answer that has them.
    victim: Arc<Mutex<Option<&'static [u8]>>>,
}

impl Gate {
    /// With `tls`, it also demands the user ann and her password.
    fn start(kafka: &Kafka, tls: Option<Arc<ServerConfig>>) -> anyhow::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let broker = Arc::new(Mutex::new(kafka.address().parse()?));
        let gate = Self { address: listener.local_addr()?, broker, victim: Arc::default() };
        let shared = gate.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (gate, tls) = (shared.clone(), tls.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => {
                        gate.serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), client), false)
                    }
                    None => gate.serve(client, true),
                });
            }
        });
        Ok(gate)
    }

    fn serve(&self, mut client: impl Read + Write, mut is_admitted: bool) -> io::Result<()> {
        loop {
            let request = read_frame(&mut client)?;
            if request[..2] == SASL_HANDSHAKE {
                // No error and no list of mechanisms. In this version the credentials follow in a bare frame.
                write_frame(&mut client, &[&request[4..8], &[0; 6]].concat())?;
                if read_frame(&mut client)? != format!("\0ann\0{PASSWORD}").as_bytes() {
                    return Ok(());
                }
                write_frame(&mut client, &[])?;
                is_admitted = true;
                continue;
            }
            assert!(is_admitted || request[..2] == API_VERSIONS, "a request came before the login");
            let address = *self.broker.lock().unwrap();
            let mut broker = TcpStream::connect(address)?;
            write_frame(&mut broker, &request)?;
            let mut reply = read_frame(&mut broker)?;
            if request[..2] == API_VERSIONS && request[3] < 3 {
                reply[9] += 1;
                reply.splice(10..10, [&SASL_HANDSHAKE[..], &[0; 4]].concat());
            }
            let named = |address: SocketAddr| [&b"127.0.0.1\0\0"[..], &address.port().to_be_bytes()].concat();
            for at in memchr::memmem::find_iter(&reply.clone(), &named(address)) {
                reply[at..at + 13].copy_from_slice(&named(self.address));
            }
            self.victim.lock().unwrap().take_if(|victim| {
                memchr::memmem::find(&reply, victim).inspect(|at| reply[at + victim.len() - 1] ^= 8).is_some()
            });
            write_frame(&mut client, &reply)?;
        }
    }
}

fn read_frame(socket: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut frame).map(|()| frame)
}

fn write_frame(socket: &mut impl Write, frame: &[u8]) -> io::Result<()> {
    socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())?;
    socket.flush()
}

/// The broker's side of TLS, which demands a certificate of its authority.
fn broker_tls(folder: &Path) -> anyhow::Result<Arc<ServerConfig>> {
    #[allow(deprecated, reason = "the alternative to ring needs more than a C compiler to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(folder.join("ca.pem"))?)?;
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build()?;
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = config.with_client_cert_verifier(clients);
    let chain = vec![CertificateDer::from_pem_file(folder.join("broker.pem"))?];
    Ok(config.with_single_cert(chain, PrivateKeyDer::from_pem_file(folder.join("broker.key"))?)?.into())
}

fn guarded() -> anyhow::Result<()> {
    let folder = folder_with(&[("password", &format!("{PASSWORD}\n")), ("rows.csv", "n\n0\n1\n2\n")]);
    make_certificates(folder.path());
    let kafka = Kafka::start(&[("in", 1)]);
    let gate = Gate::start(&kafka, Some(broker_tls(folder.path())?))?;
    let url = format!("kafkas://{}/in", gate.address);

    let mut replay = command(folder.path());
    replay.args(["replay", "rows.csv", "--to", &url, "-r", "0", "-X", "username=ann", "--ca-file", "ca.pem"]);
    replay.args(["--certificate-file", "client.pem", "--key-file", "client.key"]);
    stdout(replay.env("BIFRONS_KAFKA_PASSWORD", PASSWORD))?;

    let pipeline = format!(
        "CREATE STREAM numbers WITH (source = '{url}', username = 'ann', password_file = '{0}/password',
           ca_file = '{0}/ca.pem', certificate_file = '{0}/client.pem', key_file = '{0}/client.key');",
        folder.path().display()
    );
    serve_pipeline(&pipeline).await_counted("numbers", 3);
    for (right, wrong, words) in [
        ("'ann'", "'bob'", "SASL"),
        ("ca.pem", "stranger.pem", "certificate verify failed"),
        ("kafkas://127.0.0.1", "kafkas://localhost", "certificate verify failed"),
    ] {
        let server = serve_pipeline(&pipeline.replace(right, wrong));
        server.await_error("sources", words);
        assert_no_secret(&server);
    }
    Ok(())
}

/// The gate turns to a second cluster, in which the topic has the same first partition and one more.
fn new_partition() -> anyhow::Result<()> {
    let (before, after) = (Kafka::start(&[("in", 1)]), Kafka::start(&[("in", 2)]));
    before.send("in", 0, counted(0..5));
    after.send("in", 0, counted(0..5));
    after.send("in", 1, counted(5..10));
    let gate = Gate::start(&before, None)?;
    let server =
        serve_pipeline(&format!("CREATE STREAM numbers WITH (source = 'kafka://{}/in');", gate.address));
    server.await_counted("numbers", 5);
    *gate.broker.lock().unwrap() = after.address().parse()?;
    server.await_counted("numbers", 10);
    Ok(())
}

fn damaged_record() -> anyhow::Result<()> {
    let kafka = Kafka::start(&[("in", 1)]);
    kafka.send("in", 0, counted(0..5));
    let gate = Gate::start(&kafka, None)?;
    // The 1 becomes a 9.
    *gate.victim.lock().unwrap() = Some(br#"{"n":1"#);
    serve_pipeline(&format!("CREATE STREAM numbers WITH (source = 'kafka://{}/in');", gate.address))
        .await_counted("numbers", 5);
    assert!(gate.victim.lock().unwrap().is_none());
    Ok(())
}
