-- A whole pipeline: a stream, static data, a continuous query and a sink.
CREATE STREAM traffic WITH (source = 'traffic.csv');
CREATE TABLE roads WITH (source = 'roads.csv');

CREATE VIEW jams AS
SELECT window_end, name, avg(speed) AS mean
FROM TUMBLE(traffic, time, INTERVAL '10' MINUTE) JOIN roads USING (road)
GROUP BY window_end, name, speed_limit
HAVING avg(speed) < speed_limit / 2;

CREATE SINK report FROM jams WITH (target = 'jams.csv');
