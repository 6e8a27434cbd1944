"""duckdb_usage.py RUNS_CSV SINCE UNTIL: prints DuckDB's best time for the core-seconds by month and site, and the result.

The runs are loaded into a table in memory first, which is not timed. No run is longer than a month.
"""

import json
import sys
import time

import duckdb

QUERY = """
    WITH clipped AS (SELECT site, cpus, greatest(start, $since) AS start, least(stop, $until) AS stop FROM runs),
    split AS (
        SELECT *, date_trunc('month', make_timestamp(start * 1000000)) AS first, date_trunc('month', make_timestamp((stop - 1) * 1000000)) AS last
        FROM clipped WHERE start < stop
    ),
    totals AS (
        SELECT site, first, last, sum(cpus * (stop - start)) AS whole, sum(cpus * (stop - epoch_ms(last) // 1000)) AS in_last FROM split GROUP BY ALL
    ),
    parts AS (
        SELECT site, first AS month, CASE WHEN first = last THEN whole ELSE whole - in_last END AS seconds FROM totals
        UNION ALL SELECT site, last, in_last FROM totals WHERE first <> last
    )
    SELECT strftime(month, '%Y-%m ') || site, sum(seconds) FROM parts GROUP BY ALL
"""

path, since, until = sys.argv[1:]
database = duckdb.connect()
columns = {"site": "VARCHAR", "start": "BIGINT", "stop": "BIGINT", "cpus": "INTEGER"}
database.execute(f"CREATE TABLE runs AS FROM read_csv(?, header = false, columns = {columns})", [path])
times = []
for _ in range(3):
    began = time.perf_counter()
    rows = database.execute(QUERY, {"since": int(since), "until": int(until)}).fetchall()
    times.append(time.perf_counter() - began)
print(json.dumps([min(times), dict(rows)]))
