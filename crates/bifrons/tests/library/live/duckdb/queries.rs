//! Queries in two spellings. The plain one repeats each event for its windows, and joins without any shortcut.

pub const MINUTE_MS: i64 = 60_000;
const BERLIN: &str = "'Europe/Berlin'";

#[derive(Clone)]
pub struct Pair {
    pub streaming: String,
    pub plain: String,
    /// Whether it has a bounded reach.
    pub is_live: bool,
}

impl Pair {
    fn both(text: impl Into<String>) -> Self {
        let text = text.into();
        Self { streaming: text.clone(), plain: text, is_live: true }
    }

    /// Puts this in the place of each `@` of a text.
    fn within(&self, text: &str) -> Self {
        self.within_each(text, text)
    }

    fn within_each(&self, streaming: &str, plain: &str) -> Self {
        Self {
            streaming: streaming.replace('@', &format!("({})", self.streaming)),
            plain: plain.replace('@', &format!("({})", self.plain)),
            is_live: self.is_live,
        }
    }

    fn over_all_history(self) -> Self {
        Self { is_live: false, ..self }
    }
}

fn minutes(count: i64) -> String {
    format!("INTERVAL '{count}' MINUTE")
}

pub struct Generator(fastrand::Rng);

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    pub fn query(&mut self) -> Pair {
        let mut events = Pair::both("SELECT * FROM a");
        for _ in 0..self.pick(&[0, 0, 1, 1, 1, 2]) {
            events = self.events(&events);
        }
        match self.0.u8(..12) {
            0 | 1 => self.events(&events),
            2 => self.sessions(&events),
            3 => self.once(&events),
            4 => self.seasons(&events),
            _ => self.windowed(&events),
        }
    }

    /// Other events with the columns `time`, `id`, `k`, `v` and `x`.
    fn events(&mut self, events: &Pair) -> Pair {
        let (before, after) = self.pick(&[(20, 20), (45, 0), (0, 30), (0, 0), (1500, -1440), (-30, 60)]);
        let near = format!(
            "b.k = e.k AND b.time >= e.time - {} AND b.time <= e.time + {}",
            minutes(before),
            minutes(after)
        );
        let along = "PARTITION BY k ORDER BY time, id";
        let with_x = |x: &str| format!("SELECT time, id, k, v, {x} AS x FROM @");
        let paired = |time: &str, join: &str| {
            format!(
                "SELECT {time} AS time, e.id * 2000 + coalesce(b.id, 1999) AS id, e.k, b.v, e.x FROM @ e {join}"
            )
        };
        events.within(&match self.0.u8(..13) {
            0 => format!("SELECT * FROM @ WHERE {}", self.pick(&["v > 3", "k = 'a' OR k IS NULL", "k IN ('b', 'c') AND x < 50"])),
            1 => "SELECT * FROM @ WHERE time > TIMESTAMP '2025-03-27 10:00:00' AND time <= '2025-04-01T03:07:00'".into(),
            2 => "SELECT * FROM @ UNION ALL SELECT time, -1 - id, k, v, x FROM b".into(),
            3 => paired(self.pick(&["greatest(e.time, b.time)", "e.time", "b.time"]), &format!("JOIN b ON {near}")),
            4 => paired("e.time", &format!("LEFT JOIN b ON {near} AND b.x > e.x")),
            5 => {
                let (kind, operator) = (self.pick(&["", "LEFT"]), self.pick(&[">=", ">"]));
                paired("e.time", &format!("ASOF {kind} JOIN b ON e.k = b.k AND e.time {operator} b.time"))
            }
            6 => format!("SELECT * FROM @ e WHERE {} EXISTS (SELECT 1 FROM b WHERE {near})", self.pick(&["", "NOT"])),
            7 => with_x(&format!("x - lag(x, {}, 0.5) OVER ({along})", self.pick(&[1, 3]))),
            8 => {
                let frame = self.pick(&["3 PRECEDING AND CURRENT ROW", "4 PRECEDING AND 1 PRECEDING"]);
                with_x(&format!("{} OVER ({along} ROWS BETWEEN {frame})::DOUBLE", self.pick(&["sum(x)", "max(v)", "first_value(x)"])))
            }
            9 => {
                let end = self.pick(&["CURRENT ROW", "INTERVAL '10' MINUTE PRECEDING", "INTERVAL '25' MINUTE FOLLOWING"]);
                let call = self.pick(&["count(v)", "sum(x)", "min(x)"]);
 let time = self.pick(&["time", "date_bin(INTERVAL '15' MINUTE, time + INTERVAL '7' MINUTE)"]);
                with_x(&format!("{call} OVER (PARTITION BY k ORDER BY {time} RANGE BETWEEN {} PRECEDING AND {end})::DOUBLE", minutes(50)))
            }
            10 => {
                let id = "e.id * 10 + coalesce(length(n.name), 0)";
                format!("SELECT time, {id} AS id, n.name AS k, v, x FROM @ e {} JOIN names n ON n.k = e.k", self.pick(&["", "LEFT"]))
            }
            11 => format!("SELECT time + {} AS time, id, k, v, x FROM @", minutes(self.pick(&[-90, 35]))),
            _ => format!("SELECT time, id, k, v, x FROM (SELECT *, row_number() OVER ({along}) AS place FROM @) WHERE place <= 40"),
        })
    }

    /// Each event with `window_start` and `window_end`.
    fn hop(events: &Pair, step: i64, size: i64, origin: i64) -> Pair {
        let call = match step == size {
            true => format!("TUMBLE(@, time, {}, {})", minutes(size), minutes(origin)),
            false => format!(
                "TABLE(HOP(TABLE @, DESCRIPTOR(time), {}, {}, {}))",
                minutes(step),
                minutes(size),
                minutes(origin)
            ),
        };
        let [step, size, origin] = [step, size, origin].map(|count| count * MINUTE_MS);
        let ends = format!(
            "range((epoch_ms(time) - {origin}) // {step} * {step} + {step} + {origin}, epoch_ms(time) + {size} + 1, {step})"
        );
        let plain = format!(
            "SELECT * EXCLUDE (e), epoch_ms(e - {size}) AS window_start, epoch_ms(e) AS window_end \
             FROM (SELECT *, unnest({ends}) AS e FROM @)"
        );
        events.within_each(&format!("SELECT * FROM {call}"), &plain)
    }

    fn days(events: &Pair, size: i64) -> Pair {
        let local = |days: &str| {
            format!(
                "timezone({BERLIN}, date_trunc('day', timezone({BERLIN}, time::TIMESTAMPTZ)) + to_days({days}))::TIMESTAMP"
            )
        };
        let (start, end) = (local(&format!("d - {size}")), local("d"));
        events.within_each(
            &format!("SELECT * FROM HOP(@, time, INTERVAL '1' DAY, INTERVAL '{size}' DAY, {BERLIN})"),
            &format!("SELECT *, {start} AS window_start, {end} AS window_end FROM @, range(1, {size} + 1) AS days(d)"),
        )
    }

    /// Groups with the columns `window_start`, `window_end`, `k`, `n` and `m`.
    fn groups(&mut self, windows: &Pair) -> Pair {
        let counted = self.pick(&[
            "count(*)",
            "count(v)",
            "count(DISTINCT v)",
            "count(*) FILTER (WHERE x > 30)",
            "sum(v)",
        ]);
        let calls = [
            "sum(x)",
            "max(x)",
            "min(v)",
            "median(x)",
            "quantile_cont(x, 0.75)",
            "length(max(k))",
            "max_by(x, id)",
        ];
        let (measured, (key, by)) =
            (self.pick(&calls), self.pick(&[("k", ", k"), ("k", ", k"), ("'all' AS k", "")]));
        windows.within(&format!(
            "SELECT window_start, window_end, {key}, {counted} AS n, {measured} AS m FROM @ GROUP BY window_start, window_end{by}"
        ))
    }

    fn windowed(&mut self, events: &Pair) -> Pair {
        let (step, size) = self.pick(&[(60, 60), (30, 120), (40, 100), (90, 90), (180, 180), (120, 1440)]);
        let windows = match self.0.u8(..8) {
            0 => Self::days(events, self.pick(&[1, 1, 3])),
            _ => Self::hop(events, step, size, self.pick(&[0, 0, 7])),
        };
        let groups = self.groups(&windows);
        let shift = minutes(self.pick(&[0, 1440, -360, 720]));
        let join = self.pick(&["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
        match self.0.u8(..12) {
            0 => windows.within(
                "SELECT window_end, k, avg(v), avg(x), stddev(x), var_pop(x), min(time) FROM @ GROUP BY window_end, k",
            ),
            1 => groups.within("SELECT * FROM @ WHERE n > 2 AND window_end >= TIMESTAMP '2025-03-28 01:00:00' ORDER BY window_end, m DESC"),
            2 | 3 => groups.within(&format!(
                "SELECT p.window_end, q.window_start, p.k, q.k AS other, p.n, q.m FROM @ p {join} @ q \
                 ON q.window_end = p.window_end - {shift} AND {}",
                self.pick(&["p.k = q.k", "p.k = q.k AND p.n > q.n", "p.m = q.m"])
            )),
            4 => windows.within(&format!(
                "SELECT window_end, id FROM @ QUALIFY {}() OVER (PARTITION BY window_end, k ORDER BY x DESC, id) <= 2",
                self.pick(&["row_number", "rank"])
            )),
            5 => groups.within("SELECT window_end, k, n - lag(n) OVER (PARTITION BY k ORDER BY window_end) FROM @"),
            6 => groups.within(
                "SELECT window_end, k, dense_rank() OVER w, cume_dist() OVER w, sum(m) OVER (PARTITION BY window_end) \
                 FROM @ WINDOW w AS (PARTITION BY window_end ORDER BY n)",
            ),
            7 => {
                let events = groups.within("SELECT window_end AS time, n AS id, k, n AS v, m::DOUBLE AS x FROM @");
                Self::hop(&events, 360, 720, 0).within("SELECT window_end, k, sum(v), max(x) FROM @ GROUP BY window_end, k")
            }
            8 => groups.within(&format!(
                "SELECT b.id, g.window_end, g.n FROM b JOIN @ g ON b.k = g.k AND b.time >= g.window_end - {} AND b.time < g.window_end",
                minutes(step)
            )),
            9 => groups.within("SELECT k, count(*), max(window_end), sum(n) FROM @ GROUP BY k").over_all_history(),
            _ => groups,
        }
    }

    fn sessions(&mut self, events: &Pair) -> Pair {
        let (gap, (keys, partition)) =
            (minutes(self.pick(&[5, 20, 200])), self.pick(&[(", k", "PARTITION BY k"), ("", "")]));
        let results = format!("count(*), sum(v){keys}");
        let along = format!("OVER ({partition} ORDER BY time, id)");
        events.within_each(
            &format!("SELECT window_start, window_end, {results} FROM SESSION(@, time, {gap}) GROUP BY window_start, window_end{keys}"),
            &format!(
                "SELECT min(time), max(time) + {gap}, {results} FROM (SELECT *, sum(begins) {along} AS session \
                 FROM (SELECT *, coalesce(time >= lag(time) {along} + {gap}, true)::INT AS begins FROM @)) GROUP BY session{keys}"
            ),
        )
    }

    fn once(&mut self, events: &Pair) -> Pair {
        let query = events.within(self.pick(&[
            "SELECT k, count(*), avg(x), count(DISTINCT v), max(time) FROM @ GROUP BY k",
            "SELECT * FROM @ ORDER BY v DESC NULLS LAST, id LIMIT 20 OFFSET 3",
            "SELECT DISTINCT k, v FROM @",
            "SELECT k, v % 2, sum(x) FROM @ GROUP BY ROLLUP (k, v % 2)",
            "SELECT e.id, b.id AS other FROM @ e JOIN b ON b.id = e.id AND b.k <> e.k",
            "SELECT id, sum(x) OVER w, lead(v) OVER w, ntile(7) OVER w FROM @ WINDOW w AS (PARTITION BY k ORDER BY time, id)",
            "SELECT id, last_value(v IGNORE NULLS) OVER (ORDER BY time, id) FROM @",
            "SELECT id FROM @ WHERE x > (SELECT avg(x) FROM b)",
            "SELECT count(*) FROM @ WHERE v NOT IN (SELECT v FROM b WHERE v < 4)",
        ]));
        // Within times that have passed, one answer is all there will be.
        let is_live = events.streaming.contains("time <= '2025-04-01");
        if is_live { query.within("SELECT * FROM @, (SELECT count(*) AS all_of_b FROM b)") } else { query }
            .over_all_history()
    }

    /// Compares with a self-join on the local time, in which a time that the clocks showed twice is the first.
    fn seasons(&mut self, events: &Pair) -> Pair {
        let ((step, size), periods) = (self.pick(&[(60, 60), (30, 180)]), self.pick(&[3, 4]));
        let (zone, windows) = (self.pick(&["'UTC'", BERLIN]), Self::hop(events, step, size, 0));
        let counts = windows.within("SELECT window_end, k, count(*) AS n FROM @ GROUP BY window_end, k");
        let (emit, counts) = match self.0.bool() {
            true => {
                let later =
                    format!("window_end + to_minutes({step} * d) AS window_end, k, if(d = 0, n, 0) AS n");
                let filled = format!(
                    "SELECT window_end, k, max(n) AS n FROM (SELECT {later} FROM @, range(0, 240 // {step} + 1) AS t(d)) GROUP BY ALL"
                );
                ("EMIT EMPTY FOR INTERVAL '4' HOUR", counts.within(&filled))
            }
            false => ("", counts),
        };
        let call = |name: &str| format!("{name}(count(*), INTERVAL '1' DAY, {periods}, {zone})");
        let calls = ["usual", "unusual", "usual_high"].map(call).join(", ");
        let streaming = windows.within(&format!(
            "SELECT window_end, k, {calls} FROM @ GROUP BY window_end, k HAVING count(*) <> 2 {emit}"
        ));
        let local = |side: &str| format!("timezone({zone}, {side}.window_end::TIMESTAMPTZ)");
        let plain = counts.within(&format!(
            "WITH g AS @, j AS (SELECT p.window_end, p.k, p.n, if(2 * count(q.n) >= {periods}, median(q.n), NULL) AS usual, \
             greatest(1.4826 * mad(q.n), 0.05 * abs(usual)) AS scale FROM g p CROSS JOIN range(1, {periods} + 1) AS t(d) \
             LEFT JOIN g q ON q.k IS NOT DISTINCT FROM p.k AND {} = {} - to_days(d) GROUP BY p.window_end, p.k, p.n) \
             SELECT window_end, k, usual, if(scale = 0, 20 * sign(n - usual), (n - usual) / scale), usual + 3 * scale FROM j WHERE n <> 2",
            local("q"),
            local("p")
        ));
        Pair { plain: plain.plain, ..streaming }
    }
}
