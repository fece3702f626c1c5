-- An alert for each road that has been slow for five minutes.
CREATE ALERT jam FOR '5m' AS
SELECT road, avg(speed) AS mean
FROM HOP(traffic, time, INTERVAL '5' MINUTE, INTERVAL '10' MINUTE)
GROUP BY window_end, road
HAVING avg(speed) < 40;
