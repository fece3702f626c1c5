//! The SQL of a job: `examples/osp/stages.sql` with its marked values replaced, and the job's stage as its result.

use bifrons_load::osp::{Job, Stage};
use regex::{Captures, Regex};

const STAGES: &str = include_str!("../../stages.sql");
/// The file ends with a view of one stage, and its sink.
const ENDING: &str = "CREATE VIEW result";

/// `settings` are for the Kafka clients of the sources and sinks.
pub fn of(job: Job, echoes: bool, profile: &str, settings: &[(String, String)]) -> String {
    let (stages, ending) = STAGES.split_at(STAGES.find(ENDING).expect("the file ends with a result"));
    let views = match job.stage {
        Stage::Ingest if echoes => vec!["0_echo".into()],
        Stage::Parse => vec!["1_flow".into(), "1_speed".into()],
        Stage::NonIncremental => vec![Stage::Incremental.to_string()],
        stage => vec![stage.to_string()],
    };
    let endings = views.iter().map(|view: &String| {
        let named = ending
            .replace("result", &format!("result{view}"))
            .replace("SINK output", &format!("SINK output{view}"));
        named.replace("FROM stage4", &format!("FROM stage{view}"))
    });
    let options: String =
        settings.iter().map(|(name, value)| format!("{} = {}, ", quoted(name), quoted(value))).collect();
    (with_values(stages, job, profile) + &endings.collect::<String>())
        .replace("WITH (", &format!("WITH ({options}"))
}

/// Replaces each word, number or string that a comment in capitals follows.
fn with_values(text: &str, job: Job, profile: &str) -> String {
    let marked = Regex::new(r"('\w*'|\w+) /\* ([A-Z_+1 ]+) \*/").expect("the pattern is valid");
    let replace = |found: &Captures| {
        let [short_s, long_s] = job.lookbacks_s;
        let value = match &found[2] {
            "JOB_PROFILE" => profile.to_owned(),
            "JOIN" => if job.has_tumbling_join { "lanes_by_window" } else { "lanes_by_interval" }.to_owned(),
            "SHORT_LOOKBACK" => short_s.to_string(),
            "LONG_LOOKBACK" => long_s.to_string(),
            "LONG_LOOKBACK + 1" => (long_s + 1).to_string(),
            "WINDOW_SECONDS" => job.window_s.to_string(),
            "SLIDE_SECONDS" => job.slide_s.to_string(),
            mark => unreachable!("the file has no mark {mark}"),
        };
        format!("{} /* {} */", if found[1].starts_with('\'') { quoted(&value) } else { value }, &found[2])
    };
    marked.replace_all(text, replace).into_owned()
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
