//! The partition in which a key belongs. A member of a group sees only its own partitions, so this is how it knows that
//! it has all of a key's records.

use crate::error::{Result, invalid};
use crate::options::Options;

/// What a source says about its producers.
#[derive(Clone, Copy)]
pub(super) struct Placing {
    pub partitioner: Partitioner,
    /// Whether a record in another partition is a reject. If not, reading stops there.
    pub rejects_strays: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Partitioner {
    /// Java's.
    Murmur2,
    /// That of librdkafka.
    Crc32,
    /// Sarama's.
    Fnv1a,
}

const PARTITIONERS: [(&str, Partitioner); 3] =
    [("murmur2", Partitioner::Murmur2), ("crc32", Partitioner::Crc32), ("fnv1a", Partitioner::Fnv1a)];

impl Placing {
    pub fn take(options: &mut Options) -> Result<Self> {
        Ok(Self {
            partitioner: options.choice("partitioner", &PARTITIONERS)?,
            rejects_strays: options.choice("strays", &[("stop", false), ("reject", true)])?,
        })
    }

    /// Refuses a key that was found in another of the `partitions` than its own.
    pub fn check(self, key: Option<&[u8]>, found: i32, partitions: usize) -> Result<()> {
        let key = key.ok_or_else(|| invalid!("it has no key"))?;
        let place = |partitioner: Partitioner| (partitioner.hash(key) as usize % partitions) as i32;
        if place(self.partitioner) == found {
            return Ok(());
        }
        let fitting = PARTITIONERS.iter().find(|(_, other)| place(*other) == found);
        let hint = fitting.map(|(name, _)| format!(", unless its producer has partitioner = '{name}'"));
        Err(invalid!("its key belongs in partition {}{}", place(self.partitioner), hint.unwrap_or_default()))
    }
}

impl Partitioner {
    fn hash(self, key: &[u8]) -> u32 {
        match self {
            Self::Murmur2 => murmur2(key) & 0x7fff_ffff,
            Self::Crc32 => crc32fast::hash(key),
            Self::Fnv1a => {
                let mix = |hash: u32, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
                key.iter().fold(0x811c_9dc5, mix).cast_signed().unsigned_abs()
            }
        }
    }
}

/// MurmurHash2, with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    const FACTOR: u32 = 0x5bd1_e995;
    let ((words, rest), mut hash) = (key.as_chunks(), 0x9747_b28c ^ key.len() as u32);
    for &word in words {
        let word = u32::from_le_bytes(word).wrapping_mul(FACTOR);
        hash = hash.wrapping_mul(FACTOR) ^ (word ^ (word >> 24)).wrapping_mul(FACTOR);
    }
    if !rest.is_empty() {
        hash ^= rest.iter().rfold(0, |word, &byte| (word << 8) | u32::from(byte));
        hash = hash.wrapping_mul(FACTOR);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(FACTOR);
    hash ^ (hash >> 15)
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use rdkafka::producer::{FutureProducer, FutureRecord};
    use rdkafka::util::Timeout;

    use super::*;

    #[tokio::test]
    async fn each_partitioner_agrees_with_that_of_librdkafka() {
        let (cluster, mut random) = (MockCluster::new(1).unwrap(), fastrand::Rng::with_seed(1));
        cluster.create_topic("t", 7, 1).unwrap();
        for ((_, partitioner), theirs) in PARTITIONERS.into_iter().zip(["murmur2", "consistent", "fnv1a"]) {
            let mut config = rdkafka::ClientConfig::new();
            config.set("bootstrap.servers", cluster.bootstrap_servers()).set("linger.ms", "0");
            let producer: FutureProducer = config.set("partitioner", theirs).create().unwrap();
            let placing = Placing { partitioner, rejects_strays: false };
            for length in 1..40 {
                let key: Vec<_> = (0..length).map(|_| random.u8(..)).collect();
                let record = FutureRecord::to("t").key(&key).payload("");
                let found = producer.send(record, Timeout::Never).await.unwrap().partition;
                assert!(placing.check(Some(&key), found, 7).is_ok(), "{partitioner:?} {key:?}");
                assert!(placing.check(Some(&key), (found + 1) % 7, 7).is_err());
            }
        }
    }
}
