//! Topics and filters, by section 4.7 of MQTT 5. A topic is a filter without wildcards.
//!
//! rumqttc's own `matches` panics on a topic that begins with a character of several bytes, and lets no filter match
//! one that begins with `$`.

use crate::error::{Result, invalid};

// A broker answers a filter that it finds too long or too deep by closing the connection, which others share.
const BYTES_MAX: usize = 4096;
const LEVELS_MAX: usize = 128;

pub(crate) fn check_filter(filter: &str) -> Result<()> {
    if filter.is_empty() || filter.len() > BYTES_MAX || filter.split('/').count() > LEVELS_MAX {
        return Err(invalid!("an MQTT topic has 1 to {BYTES_MAX} bytes, in at most {LEVELS_MAX} levels"));
    }
    let is_noncharacter = |code: u32| (0xFDD0..=0xFDEF).contains(&code) || code & 0xFFFE == 0xFFFE;
    if filter.contains(|character: char| character.is_control() || is_noncharacter(character.into())) {
        return Err(invalid!("the MQTT topic {filter:?} has a character that brokers refuse"));
    }
    if !rumqttc::valid_filter(filter) {
        return Err(invalid!(
            "in the MQTT filter {filter:?}, + must be a whole level, and # the whole last level"
        ));
    }
    Ok(())
}

pub(crate) fn check_topic(topic: &str) -> Result<()> {
    if rumqttc::has_wildcards(topic) {
        return Err(invalid!("nothing can be published to {topic:?}: only a subscription may have + or #"));
    }
    check_filter(topic)
}

/// Whether `outer` matches every topic that `inner` does. So for a topic `inner`, whether `outer` matches it.
pub(crate) fn covers(outer: &str, inner: &str) -> bool {
    compare(outer, inner, |outer, inner| match (outer, inner) {
        (Some("#"), _) => Some(true),
        (Some("+"), Some(inner)) if inner != "#" => None,
        _ => (outer != inner).then_some(false),
    })
}

/// Whether some topic matches both.
pub(crate) fn overlap(one: &str, other: &str) -> bool {
    compare(one, other, |one, other| match (one, other) {
        (Some("#"), _) | (_, Some("#")) => Some(true),
        (Some("+"), Some(_)) | (Some(_), Some("+")) => None,
        _ => (one != other).then_some(false),
    })
}

/// Walks the levels of both until `decide` does, or both end.
fn compare(one: &str, other: &str, decide: impl Fn(Option<&str>, Option<&str>) -> Option<bool>) -> bool {
    let (one, other) = (unshared(one), unshared(other));
    // No wildcard matches the first level of the broker's own topics.
    if one.starts_with('$') != other.starts_with('$') {
        return false;
    }
    let (mut one, mut other) = (one.split('/'), other.split('/'));
    let mut levels =
        std::iter::repeat_with(|| (one.next(), other.next())).take_while(|pair| *pair != (None, None));
    levels.find_map(|(one, other)| decide(one, other)).unwrap_or(true)
}

/// The filter within `$share/GROUP/FILTER`.
fn unshared(filter: &str) -> &str {
    filter.strip_prefix("$share/").and_then(|rest| rest.split_once('/')).map_or(filter, |(_, filter)| filter)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All filters of up to `depth` levels.
    fn all(levels: &[&str], depth: usize) -> Vec<String> {
        let mut filters: Vec<String> = levels.iter().map(|&level| level.to_owned()).collect();
        for shorter in if depth > 1 { all(levels, depth - 1) } else { Vec::new() } {
            filters.extend(levels.iter().map(|level| format!("{shorter}/{level}")));
        }
        filters.retain(|filter| rumqttc::valid_filter(filter));
        filters
    }

    /// Compares with rumqttc's matching, over every short filter and topic.
    #[test]
    fn covering_and_overlapping_agree_with_matching() {
        let (filters, topics) = (all(&["a", "b", "+", "#"], 3), all(&["a", "b", "c"], 4));
        for one in &filters {
            let matched: Vec<_> = topics.iter().filter(|topic| rumqttc::matches(topic, one)).collect();
            assert!(topics.iter().filter(|topic| covers(one, topic)).eq(matched.iter().copied()), "{one}");
            for other in &filters {
                let shared = matched.iter().filter(|topic| rumqttc::matches(topic, other)).count();
                assert_eq!(overlap(one, other), shared > 0, "{one} {other}");
                assert!(!covers(other, one) || shared == matched.len(), "{one} {other}");
            }
        }
    }

    #[test]
    fn unusual_topics_match_as_the_standard_says() {
        assert!(covers("#", "århus/1") && covers("a/+", "a/") && covers("a/#", "a/+/b"));
        assert!(covers("$SYS/#", "$SYS/load") && !covers("#", "$SYS/load") && !covers("+/load", "$SYS/load"));
        assert!(covers("$share/group/a/+", "a/b") && !covers("a/#", "$share/group/b"));
    }
}
