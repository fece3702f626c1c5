-- The second stage, for one ordinary server: how many roads of the whole city are slow, and which is the slowest?

CREATE STREAM changes (
  window_end TIMESTAMP, id VARCHAR, revision BIGINT, op VARCHAR, row STRUCT<road VARCHAR, mean DOUBLE>
) WITH (source = 'kafka://${KAFKA:-localhost:9092}/slow', time = 'window_end');

-- The rows of the first stage as they are now: the latest change to each, unless that deletes it.
CREATE TEMPORARY VIEW slow AS
SELECT window_end, row.road, row.mean
FROM changes
QUALIFY row_number() OVER (PARTITION BY window_end, id ORDER BY revision DESC, op) = 1 AND op = 'add';

CREATE VIEW city AS
SELECT window_end, count(*) AS roads, min_by(road, mean) AS slowest, min(mean) AS speed
FROM slow
GROUP BY window_end;
