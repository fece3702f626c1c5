-- Which roads are far slower in this half hour than around the same time last week?
WITH recent AS (
  SELECT window_end, road, avg(speed) AS now, count(speed) AS readings
  FROM HOP(traffic, time, INTERVAL '5' MINUTE, INTERVAL '30' MINUTE)
  GROUP BY window_end, road
), earlier AS (
  SELECT window_end, road, avg(speed) AS usual
  FROM HOP(traffic, time, INTERVAL '5' MINUTE, INTERVAL '1' HOUR)
  GROUP BY window_end, road
)
SELECT recent.window_end, recent.road, recent.now, earlier.usual, recent.readings
FROM recent JOIN earlier
  ON earlier.road = recent.road
 AND earlier.window_end = recent.window_end - INTERVAL '7' DAY + INTERVAL '30' MINUTE
WHERE recent.now < 0.617 * earlier.usual
