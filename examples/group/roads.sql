-- The first stage, for each member of a group: which roads are slow in each minute?

CREATE STREAM traffic (road VARCHAR METADATA FROM 'key', time TIMESTAMP METADATA FROM 'timestamp', speed DOUBLE)
WITH (source = 'kafka://${KAFKA:-localhost:9092}/traffic', time = 'time');

CREATE VIEW slow AS
SELECT window_end, road, avg(speed) AS mean
FROM TUMBLE(traffic, time, INTERVAL '1' MINUTE)
GROUP BY window_end, road
HAVING avg(speed) < 20;

CREATE SINK out FROM slow WITH (target = 'kafka://${KAFKA:-localhost:9092}/slow', format = 'envelope');
