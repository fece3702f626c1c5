#!/usr/bin/env python3
"""RDF queries, beside rsp-rs and Oxigraph.

CityBench (q1 to q12): Bifrons is timed as a whole process, from the text files to its result in a file. rsp-rs is
timed from parsed events to rows in memory (see peers/src/windows.rs). It stops after --peer-seconds, its rate is
taken over the instants that it reached, and its rows at each of them must be Bifrons's. As it copies the static
data at every instant, each query runs once with only the static triples that join its streams, and once with the
whole graphs. These cases need CityBench in $BIFRONS_SUITES/citybench.

The shop is a generated graph, and so are the readings, over which each feature has a query. Oxigraph holds them in
memory, groups by a stored hour where Bifrons has a window, and is timed from a query's text to its rows in memory.
Bifrons is timed as a whole process over a store, and as a warm server over HTTP.

The first run builds peers/ and writes 2 GB to the work folder.
"""

import csv
import http.client
import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache, partial
from itertools import chain, takewhile
from pathlib import Path

import duckdb
import get_peer
import readings
from harness import (
    HOST,
    ROOT,
    Timing,
    absent,
    clocked,
    free_port,
    made,
    parse,
    parser,
    print_table,
    race,
    record,
    require,
    run,
    serving,
)

CITYBENCH = ["q1", "q2", "q3", "q4", "q5", "q6", "q7", "q8", "q10", "q11", "q12"]
# These two pair each reading with each event of a calendar, so their whole answers would take gigabytes.
CITYBENCH_ROWS_MAX = {"q5": 1000, "q8": 50}
STEP_MS = 1000

SHOP = "https://example.org/shop/"
SHOP_PREFIXES = f"PREFIX : <{SHOP}> PREFIX xsd: <http://www.w3.org/2001/XMLSchema#>"
SHOP_QUERIES = {
    "star": """SELECT ?order ?customer ?product ?day {
        ?order :quantity 10 ; :customer ?customer ; :product ?product ; :day ?day
        FILTER (?day >= "2024-07-01"^^xsd:date) }""",
    "chain": """SELECT ?review ?name ?brand {
        ?city :country :country3 . ?author :city ?city ; :name ?name .
        ?review :author ?author ; :rating 1 ; :reviewOf ?product . ?product :brand ?brand }""",
    "lookup": """SELECT ?order ?label ?review ?rating {
        ?order :customer :customer500 ; :product ?product . ?product :label ?label .
        ?review :reviewOf ?product ; :rating ?rating }""",
    "optional": """SELECT ?customer ?email ?review {
        ?customer :age ?age FILTER (?age < 25)
        OPTIONAL { ?customer :email ?email } OPTIONAL { ?review :author ?customer ; :rating 5 } }""",
    "not-exists": """SELECT ?product ?label {
        ?product a :Product ; :label ?label FILTER NOT EXISTS { ?review :reviewOf ?product } }""",
    "text": """SELECT ?review ?label {
        ?review :text ?text ; :reviewOf ?product . ?product :label ?label
        FILTER CONTAINS(LCASE(?text), "broken strap") }""",
    "few-groups": """SELECT ?country (COUNT(*) AS ?orders) (SUM(?quantity * ?price) AS ?revenue) {
        ?order :customer ?customer ; :product ?product ; :quantity ?quantity .
        ?customer :city ?city . ?city :country ?country . ?product :price ?price } GROUP BY ?country""",
    "many-groups": """SELECT ?product (COUNT(DISTINCT ?customer) AS ?buyers) (AVG(?quantity) AS ?mean) {
        ?order :product ?product ; :customer ?customer ; :quantity ?quantity } GROUP BY ?product""",
    "top": """SELECT ?order (?quantity * ?price AS ?total) {
        ?order :product ?product ; :quantity ?quantity . ?product :price ?price }
        ORDER BY DESC(?total) ?order LIMIT 20""",
    "path": """SELECT ?product ?price {
        ?category :broader+ :category2 . ?product :category ?category ; :price ?price }""",
}
SHOP_MACROS = f"""
CREATE MACRO iri(kind, i) AS '<{SHOP}' || kind || i || '>';
CREATE MACRO plain(text) AS '"' || text || '"';
CREATE MACRO typed(x, type) AS plain(x) || '^^<http://www.w3.org/2001/XMLSchema#' || type || '>';
CREATE MACRO chance(i, salt) AS md5_number_lower(i || salt) / 2 ** 64;
CREATE MACRO even(i, salt, n) AS floor(chance(i, salt) * n)::BIGINT;
CREATE MACRO skewed(i, salt, n) AS floor(chance(i, salt) ** 3 * n)::BIGINT;
CREATE MACRO pick(i, salt, words) AS split(words, ' ')[1 + even(i, salt, len(split(words, ' ')))];
CREATE MACRO thing(i, salt) AS pick(i, salt || 'a', 'Sturdy Broken Light Cheap Lovely Noisy Soft Faded') || ' '
                            || pick(i, salt || 'b', 'strap handle lid cable frame lens wheel case zip sole');
"""


def write_shop(triples: int, path: Path) -> None:
    """About this many triples. Half of all orders and reviews fall to an eighth of the customers and products."""
    customers, products = triples // 50, triples // 70
    kinds = {
        ("order", triples // 8): {
            "customer": f"iri('customer', skewed(i, 'buyer', {customers}))",
            "product": f"iri('product', skewed(i, 'bought', {products}))",
            "quantity": "typed(1 + skewed(i, 'quantity', 10), 'integer')",
            "day": "typed(DATE '2024-01-01' + even(i, 'day', 366)::INTEGER, 'date')",
            "coupon": "if(chance(i, 'has') < 0.1, iri('coupon', skewed(i, 'coupon', 200)), NULL)",
        },
        ("review", triples // 28): {
            "author": f"iri('customer', skewed(i, 'author', {customers}))",
            "reviewOf": f"iri('product', skewed(i, 'reviewed', {products}))",
            "rating": "typed(5 - skewed(i, 'rating', 5), 'integer')",
            "text": "plain(thing(i, 'x') || ' after ' || even(i, 'days', 900) || ' days. ' || thing(i, 'y') || '.')",
        },
        ("customer", customers): {
            "name": "plain('Customer ' || i)",
            "city": "iri('city', skewed(i, 'city', 1000))",
            "age": "typed(18 + even(i, 'age', 62), 'integer')",
            "email": "if(chance(i, 'email') < 0.6, plain(i || '@example.org'), NULL)",
            "follows": f"iri('customer', skewed(i, 'follows', {customers}))",
        },
        ("product", products): {
            "label": "plain(thing(i, 'label') || ' ' || i)",
            "price": "typed(1 + skewed(i, 'price', 500) || '.' || 10 + even(i, 'cents', 90), 'decimal')",
            "category": "iri('category', even(i, 'category', 1000))",
            "brand": "iri('brand', skewed(i, 'brand', 2000))",
        },
        ("city", 1000): {"country": "iri('country', i % 25)"},
        ("category", 1000): {"broader": "if(i > 0, iri('category', (i - 1) // 4), NULL)"},
    }
    selects = []
    for (kind, count), properties in kinds.items():
        pairs = [f"'<http://www.w3.org/1999/02/22-rdf-syntax-ns#type> <{SHOP}{kind.title()}>'"]
        pairs += [f"'<{SHOP}{predicate}> ' || {value}" for predicate, value in properties.items()]
        line = f"iri('{kind}', i) || ' ' || unnest([{', '.join(pairs)}]) || ' .'"
        selects.append(f"SELECT {line} AS line FROM range({count}) AS numbers(i)")
    duckdb.connect().execute(f"""SET enable_progress_bar = false; {SHOP_MACROS}
        COPY (FROM ({" UNION ALL ".join(selects)}) WHERE line IS NOT NULL)
        TO '{path}' (FORMAT csv, HEADER false, QUOTE '', DELIMITER '|')""")


@cache
def value(cell: str) -> str:
    """One spelling for a number or an instant, as Oxigraph rewrites literals and rounds decimals its own way."""
    if re.fullmatch(r"[\d-]+T[\d:.]+Z", cell):
        cell = str(datetime.fromisoformat(cell).timestamp() * 1000)
    with suppress(ValueError):
        return f"{float(cell):.12g}"
    return cell


def rows(path: Path, last_ms: int | None = None) -> list[tuple[str, ...]]:
    """A CSV result with its columns in alphabetical order, up to an instant if one is given."""
    with path.open(newline="") as file:
        records: Iterable[dict[str, str]] = csv.DictReader(file)
        if last_ms is not None:
            records = takewhile(lambda record: float(value(record["window_end"])) <= last_ms, records)
        return [tuple(value(record[name]) for name in sorted(record)) for record in records]


def time_ms(event: str) -> int:
    return int(event.partition(" ")[0])


def events_before(path: Path, end_ms: int) -> Iterator[str]:
    with path.open() as lines:
        yield from takewhile(lambda line: time_ms(line) < end_ms, lines)


def in_rsp_rs_dialect(query: str) -> str:
    """rsp-rs wants `ON STREAM`, milliseconds, absolute names for windows, and `WINDOW` at the start of a line."""
    query = re.sub(r"PT(\d+)S", r"\g<1>000", query).replace("> ON ", "> ON STREAM ")
    query = re.sub(r"<(w\d)>", r"<urn:\1>", query).replace("RSTREAM", "RStream")
    return re.sub(r"(?<!NAMED) WINDOW", "\nWINDOW", query)


class Benchmark:
    """The cases, each of which checks its answer before it yields a row of a table."""

    def __init__(self, bifrons: Path, peers: Path, work: Path, runs: int, peer_seconds: float) -> None:
        self.bifrons, self.peers, self.work, self.runs, self.peer_seconds = bifrons, peers, work, runs, peer_seconds
        self.ours, self.theirs = work / "ours.csv", work / "theirs.csv"

    def query(self, *arguments: str | Path) -> float:
        return run(self.bifrons, "run", *arguments, "--format", "sparql-csv", output=self.ours)

    def agreed_rows(self, name: str, last_ms: int | None = None, ordered: bool = False) -> int:
        """The number of rows in the latest two answers, which must be the same."""
        ours, theirs = rows(self.ours, last_ms), rows(self.theirs)
        same = ours == theirs if ordered else Counter(ours) == Counter(theirs)
        require(same, f"{name}, in {self.ours} and {self.theirs}")
        return len(ours)

    def citybench(self, name: str, suite: Path, rows_max: int) -> Iterator[Sequence[str]]:
        """The streams are cut where the shortest ends, after which a join has no rows and costs little."""
        text = (suite / f"{name}.rq").read_text()
        names = re.findall(r" ON ses:(\w+)", text)
        lengths = (time_ms((suite / f"{stream}.nq").read_text()[:-1].rpartition("\n")[2]) for stream in names)
        end_ms = min(min(lengths) + STEP_MS, min(rows_max, CITYBENCH_ROWS_MAX.get(name, rows_max)) * STEP_MS)

        def prepare(folder: Path) -> None:
            folder.mkdir()
            for stream in names:
                (folder / f"{stream}.nq").write_text("".join(events_before(suite / f"{stream}.nq", end_ms)))
            graphs = re.findall(r"FROM <http://citybench/(\w+)\.rdf>", text)
            (folder / "whole.nt").write_text("".join((suite / f"{graph}.nt").read_text() for graph in graphs))
            query = re.sub(r"FROM <.*\n", "", text)
            (folder / "query.rq").write_text(query)
            (folder / "rsp-rs.rq").write_text(in_rsp_rs_dialect(query))
            head, pattern = re.split(r"\nWHERE \{", re.sub(r"FILTER.*", "}", query))
            static = re.sub(r"SELECT .*", f"CONSTRUCT {{{pattern.partition('WINDOW')[0]}}}", head)
            inputs = (f"--input={stream}={folder}/{stream}.nq" for stream in names)
            arguments = (*inputs, f"--graph={folder}/whole.nt", f"--to={STEP_MS}", "--format=ntriples")
            run(self.bifrons, "run", "-e", f"{static}\nWHERE {{{pattern}", *arguments, output=folder / "needed.nt")

        folder = made(self.work / f"citybench-{name}-{end_ms // STEP_MS}", prepare)
        streams = [folder / f"{stream}.nq" for stream in names]
        digests = set()
        for graph in ("needed.nt", "whole.nt") if "FROM <" in text else ("whole.nt",):
            figures = self.beside_rsp_rs(name, folder / graph, streams)
            # With the whole graphs rsp-rs reaches few instants, so Bifrons's two answers are compared as well.
            with self.ours.open("rb") as lines:
                digests.add(sum(map(hash, lines)))
            require(len(digests) == 1, f"{name} with the whole graphs and with the needed triples")
            yield [name, *figures]

    def beside_rsp_rs(self, name: str, graph: Path, streams: list[Path]) -> list[str]:
        folder = graph.parent
        inputs = (f"--input={stream.stem}={stream}" for stream in streams)
        (ours,) = race(self.runs, partial(self.query, folder / "query.rq", *inputs, "--graph", graph))
        report = self.work / "rsp-rs.txt"
        query = folder / "rsp-rs.rq"
        run(self.peers, "rsp-rs", self.theirs, graph, query, str(self.peer_seconds), *streams, output=report)
        seconds, last_ms = map(float, report.read_text().split())
        agreed = self.agreed_rows(f"{folder.name} with {graph.name}", int(last_ms))
        triples, *lengths = (path.read_bytes().count(b"\n") for path in (graph, *streams))
        reached = sum(1 for stream in streams for _ in events_before(stream, int(last_ms)))
        rate, peer_rate = sum(lengths) / ours.median, reached / seconds
        case = f"CityBench {name}, {graph.stem} static data"
        record(case, {"Bifrons": ours.rate(sum(lengths)), "rsp-rs": peer_rate}, "events/s")
        return [
            f"{triples:,}",
            f"{sum(lengths):,} in {ours}",
            f"{rate:,.0f}",
            f"{reached:,} in {seconds:.2f} s",
            f"{peer_rate:,.0f}",
            f"{agreed:,}",
            f"{rate / peer_rate:,.1f}x",
        ]

    @contextmanager
    def server(self, store: Path) -> Iterator[http.client.HTTPConnection]:
        """A connection to `bifrons serve` on a free loopback port."""
        port = free_port()
        with serving(port, self.bifrons, "serve", f"--data={store}", f"--port={port}"):
            yield http.client.HTTPConnection(HOST, port)

    def post(self, connection: http.client.HTTPConnection, query: str) -> None:
        connection.request("POST", "/sparql", query, {"Content-Type": "application/sparql-query", "Accept": "text/csv"})
        reply = connection.getresponse()
        self.ours.write_bytes(reply.read())
        if reply.status != 200:
            raise SystemExit(f"/sparql answered {reply.status}: {self.ours.read_text()}")

    def oxigraph(self, process: "subprocess.Popen[str]", query: str) -> Timing:
        """As many runs as begin within --peer-seconds. The store is warm from its load, and caches no answers."""
        assert process.stdin and process.stdout
        times: list[float] = []
        while len(times) < self.runs and sum(times) < self.peer_seconds:
            print(*query.split(), file=process.stdin, flush=True)
            times.append(float(process.stdout.readline()))
        return Timing.of(times)

    def shop(self, names: list[str], triples: int, warm: bool) -> Iterator[Sequence[object]]:
        graph = made(self.work / f"shop-{triples}.nt", partial(write_shop, triples))
        store = made(
            self.work / f"shop-{triples}-store", partial(run, self.bifrons, "load", "--graph", graph, "--data")
        )
        return self.beside_oxigraph("Shop", graph, store, {name: SHOP_QUERIES[name] for name in names}, warm)

    def features(self, names: list[str], triples: int, warm: bool) -> Iterator[Sequence[object]]:
        def prepare(folder: Path) -> None:
            readings.write(SHOP, triples, folder)
            run(self.bifrons, "load", "--graph", folder / "graph.nt", "--data", folder / "store")
            run(self.bifrons, "load", "readings", folder / "stream.nq", "--data", folder / "store")

        folder, queries = made(self.work / f"readings-{triples}", prepare), {n: readings.QUERIES[n] for n in names}
        return self.beside_oxigraph("Readings", folder / "graph.nt", folder / "store", queries, warm)

    def beside_oxigraph(
        self, data: str, graph: Path, store: Path, queries: Mapping[str, str | tuple[str, str]], warm: bool
    ) -> Iterator[Sequence[object]]:
        """Of a pair of texts, the second is Oxigraph's."""
        command: list[str | Path] = [self.peers, "oxigraph", self.theirs, graph]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as oxigraph:
            for name, texts in queries.items():
                query, other = (
                    f"{SHOP_PREFIXES}\n{text}\n" for text in ([texts] * 2 if isinstance(texts, str) else texts)
                )
                file = self.work / f"{data.lower()}-{name}.rq"
                file.write_text(query)
                peer = self.oxigraph(oxigraph, other)
                timings = race(self.runs, partial(self.query, file, "--data", store))
                agreed = self.agreed_rows(name, ordered="ORDER BY" in query)
                record(f"{data} {name}, as a process", {"Bifrons": timings[0], "Oxigraph": peer})
                if warm:
                    with self.server(store) as connection:
                        timings += race(self.runs, clocked(partial(self.post, connection, query)))
                    self.agreed_rows(f"{name} over HTTP", ordered="ORDER BY" in query)
                    record(f"{data} {name}, as a server", {"Bifrons": timings[1], "Oxigraph": peer})
                ours = chain(*((timing, f"{peer.median / timing.median:.1f}x") for timing in timings))
                yield name, f"{agreed:,}", peer, *ours


def main() -> None:
    groups = {"citybench": CITYBENCH, "shop": list(SHOP_QUERIES), "features": list(readings.QUERIES)}
    flags = parser(__doc__)
    flags.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(chain(groups, *groups.values())))
    flags.add_argument("--rows", type=int, default=20_000, help="of each CityBench stream, at most")
    flags.add_argument("--triples", type=int, default=5_000_000, help="in the shop")
    flags.add_argument("--feature-triples", type=int, default=1_200_000, help="in the readings")
    flags.add_argument("--peer-seconds", type=float, default=0.5, help="that a peer spends on a case")
    flags.add_argument("--no-server", action="store_true", help="leave out the times over HTTP")
    flags.set_defaults(runs=3)
    options = parse(flags, cases=["shop", "features"], triples=20_000, feature_triples=9_000)
    cases = [name for case in options.cases or groups for name in groups.get(case, [case])]
    if unknown := set(cases) - set(chain(*groups.values())):
        flags.error(f"there is no case {', '.join(unknown)}")
    city, shop, features = ([name for name in cases if name in group] for group in groups.values())
    if city and "BIFRONS_SUITES" not in os.environ:
        absent("CityBench", "set BIFRONS_SUITES to the folder that holds citybench/")
        city = []
    if not (shutil.which("cargo") or "BIFRONS_PEERS" in os.environ):
        return absent("Oxigraph and rsp-rs", "install Rust, with which they are built")
    peers, lock = get_peer.peers(options.work), get_peer.VERSIONS
    bench = Benchmark(options.bifrons, peers, options.work, options.runs, options.peer_seconds)
    if city:
        example = (
            "cargo",
            "run",
            f"--manifest-path={ROOT}/Cargo.toml",
            "--package=bifrons-oracle",
            "--example=citybench",
        )
        suite = made(options.work / "citybench", partial(run, *example, f"{os.environ['BIFRONS_SUITES']}/citybench"))
        heading = ["Query", "Static triples", "Bifrons, events", "A second", "rsp-rs, events", "A second"]
        figures = (row for name in city for row in bench.citybench(name, suite, options.rows))
        print_table([*heading, "Rows compared", "As fast"], figures, f"rsp-rs {lock['rsp-rs']}")
        print()
    heading = ["Query", "Rows", "Oxigraph", "Bifrons, a process", "As fast"]
    heading += [] if options.no_server else ["Bifrons, a server", "As fast"]
    for measure, names, triples in (
        (bench.shop, shop, options.triples),
        (bench.features, features, options.feature_triples),
    ):
        if names:
            print_table(heading, measure(names, triples, not options.no_server), f"Oxigraph {lock['oxigraph']}")


if __name__ == "__main__":
    main()
