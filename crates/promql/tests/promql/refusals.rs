//! What is refused, in which words, and where the error points.

use anyhow::{Context, Result, ensure};
use bifrons_diagnostic::QueryError;
use bifrons_engine::{CompileError, Evaluator, Span};
use bifrons_promql::Timing;

use crate::script::labels;
use crate::store::Store;

pub const TESTS: &[crate::Test] = &[
    ("errors point at their cause", errors_point_at_their_cause),
    ("excess is refused", excess_is_refused),
    ("the deepest queries run", the_deepest_queries_run),
    ("no text causes a panic", no_text_causes_a_panic),
];

const MINUTELY: Timing = Timing::Every { step_ms: 60_000 };

/// A query with the part at fault between `«` and `»`, and words of the message.
const MISTAKES: &[(&str, &str)] = &[
    ("«»", "ends where an expression is expected"),
    ("sum(rate(m[5m])«»", "ends where `,` or `)`"),
    ("«rat»(m[5m])", "no function `rat`"),
    ("rate(«m»)", "expected type range vector in `rate`, got instant vector"),
    ("1 + sum(«m[5m]»)", "expected type instant vector"),
    ("«clamp(m, 1)»", "takes (instant vector, scalar, scalar)"),
    ("m{a=«1»}", "a label value in quotes"),
    ("m{a=~«\"(\"»}", "regular expression"),
    ("m{a=\"é\" «or» a=\"b\"}", "`,` or `}`"),
    ("m{a=«\"b}»", "no closing quote"),
    ("«{a=~\".*\"}»", "needs a metric name"),
    ("m[«5min»]", "no number and no duration"),
    ("m[«1e400»]", "no number and no duration"),
    ("m[«Inf»]", "within 292 years"),
    ("m[«0s»]", "at least 1ms"),
    ("m offset 1m«[5m]»", "must directly follow a selector"),
    ("(m) «offset» 1m", "must directly follow"),
    ("m @ 1 «@ 2»", "given twice"),
    ("«1 < 2»", "needs `bool`"),
    ("m and «1»", "expected type instant vector in `and`"),
    ("a + «on (x) group_left (x)» b", "both matched `on` and included"),
    ("«histogram_count»(m)", "native histograms"),
    ("m «</» 5", "native histograms"),
    ("«limitk» by (a) (1, m)", "`limitk` is experimental"),
    ("a + «fill» (0) b", "`fill` is experimental"),
    ("rate(m[5m] «anchored»)", "`anchored`"),
    ("rate(m[«5m *» 2])", "a duration expression is experimental"),
    ("label_replace(m, \"a\", \"\", \"b\", «\"(\"»)", "regular expression"),
    ("«m[5m]»", "invalid expression type \"range vector\""),
    ("1 + «m @ start()»", "no `start()`"),
    ("max_over_time(«m[1y:1ms]»)", "the limit is 1000000"),
    ("max_over_time(max_over_time(«m[1s:1ms]»)[1d:1h])", "the limit is 1000000"),
    ("usual(m, «time()», 8)", "the period must be a duration"),
    ("usual(«usual(m, 1d, 20)», 1w, 20)", "more than 366 periods"),
    ("usual(m, 1w, «2.5»)", "whole number"),
    ("«usual(m, 90s, 8)»", "no multiple of the step"),
    ("«usual(m, 1w, 8, \"Berlin\")»", "no time zone"),
];

fn refusal(text: &str, timing: Timing) -> Result<QueryError> {
    let error = Store::new().compile(text, timing).err().context("it was accepted")?;
    match error.downcast::<CompileError>() {
        Ok(CompileError::Query(error)) => Ok(*error),
        Ok(other) => Err(other.into()),
        Err(other) => other.downcast(),
    }
}

fn errors_point_at_their_cause() -> Result<()> {
    let mut wrong = Vec::new();
    for (marked, words) in MISTAKES {
        let text = marked.replace(['«', '»'], "");
        let error = refusal(&text, MINUTELY).context(*marked)?;
        let span = error.span();
        let found = format!("{}«{}»{}", &text[..span.start], &text[span.clone()], &text[span.end..]);
        if found != *marked || !error.to_string().contains(words) {
            wrong.push(format!("{marked} gave {found}: {error}"));
        }
    }
    ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}

fn nested(before: &str, after: &str, depth: usize) -> String {
    format!("{}m{}", before.repeat(depth), after.repeat(depth))
}

fn excess_is_refused() -> Result<()> {
    for (before, after) in [("(", ")"), ("-", ""), ("abs(", ")"), ("", "+m"), ("m^", ""), ("sum(", ")")] {
        ensure!(refusal(&nested(before, after, 100_000), MINUTELY)?.to_string().contains("nests deeper"));
    }
    let wide = (0..14).fold("m".to_owned(), |half, _| format!("({half}+{half})"));
    ensure!(refusal(&wide, MINUTELY)?.to_string().contains("more than 10000 parts"));
    ensure!(refusal(&"m".repeat(2 << 20), MINUTELY)?.to_string().contains("longer than 1 MiB"));
    let store = Store::new();
    store.add([(labels("m{a=\"x\"}")?, vec![(0, 1.0)])])?;
    for (before, after) in
        [("label_join(", r#","a","","a","a")"#), ("label_replace(", r#","a","$1$1","a","(.*)")"#)]
    {
        let error = store.at(&nested(before, after, 60), 0).err().context("it was answered")?;
        ensure!(error.to_string().contains("limit of 256 KiB"), "{error}");
    }
    let endless = Timing::Range { start_ms: 0, end_ms: 1 << 60, step_ms: 1 };
    ensure!(refusal("m", endless)?.to_string().contains("use a longer step"));
    ensure!(refusal("m", Timing::Every { step_ms: 0 })?.to_string().contains("at least 1ms"));
    Ok(())
}

fn the_deepest_queries_run() -> Result<()> {
    let store = Store::new();
    store.add([(labels("m")?, vec![(0, 1.0)])])?;
    let shapes =
        [("abs(", ")", 1), ("", " or m", 1), ("sum(", ")", 1), ("", " > time()", 1), ("irate(", "[1m:])", 2)];
    for (before, after, levels) in shapes {
        let text = nested(before, after, 128 / levels);
        let mut evaluator =
            Evaluator::new(store.compile(&text, MINUTELY)?.plan().clone(), Default::default());
        let rows = store.rows(&mut evaluator, Span::through(0, 0))?;
        ensure!(store.at(&text, 0)? == rows, "{text}");
    }
    Ok(())
}

fn no_text_causes_a_panic() -> Result<()> {
    let pieces: Vec<_> =
        r#"m ( ) [ ] { } : , " ` \ é # @ - ^ > =~ 1 0x 1e . 5m 292y Inf offset sum rate topk by on bool or"#
            .split(' ')
            .chain([" ", "\n", "rate(m[", "m @ ", "m{a=\"", "usual(m,"])
            .collect();
    let (mut random, store, mut accepted) = (fastrand::Rng::with_seed(0), Store::new(), 0);
    store.add([(labels("m")?, vec![(0, 1.0)])])?;
    for _ in 0..20_000 {
        let text: String = (0..random.usize(1..8)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let time = [0, -1 << 60, 1 << 60, i64::MAX][random.usize(..4)];
        accepted += usize::from(store.answer(&text, Timing::Instant(time)).is_ok());
    }
    ensure!(accepted > 100, "only {accepted} texts were queries");
    Ok(())
}
