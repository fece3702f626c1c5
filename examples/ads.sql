-- The profit of each campaign over the last five seconds, from the two streams of `bifrons-bench tcp serve`.
-- The windows are in processing time: an event's time is when it arrived.

CREATE STREAM ads (
  ad_id BIGINT, user_id BIGINT, cost DOUBLE, event_time BIGINT, arrived TIMESTAMP METADATA FROM 'arrival'
) WITH (source = 'tcp://127.0.0.1:12345', format = 'csv', header = false, time = 'arrived', retention = '1m');

CREATE STREAM checkouts (
  purchase_id BIGINT, user_id BIGINT, ad_id BIGINT, value DOUBLE, event_time BIGINT,
  arrived TIMESTAMP METADATA FROM 'arrival'
) WITH (source = 'tcp://127.0.0.1:12346', format = 'csv', header = false, time = 'arrived', retention = '1m');

CREATE VIEW profit AS
WITH spent AS (
  SELECT window_end, ad_id, sum(cost) AS cost, max(event_time) AS event_ts, max(arrived) AS process_ts,
         count(*) AS row_count
  FROM HOP(ads, arrived, INTERVAL '1' SECOND, INTERVAL '5' SECOND)
  GROUP BY window_end, ad_id
), earned AS (
  SELECT window_end, ad_id, sum(value) AS value, max(event_time) AS event_ts, max(arrived) AS process_ts
  FROM HOP(checkouts, arrived, INTERVAL '1' SECOND, INTERVAL '5' SECOND)
  GROUP BY window_end, ad_id
  HAVING ad_id <> 0
)
SELECT spent.window_end, spent.ad_id, earned.value - spent.cost AS revenue,
       greatest(spent.event_ts, earned.event_ts) AS event_ts,
       epoch_ms(greatest(spent.process_ts, earned.process_ts)) AS process_ts, row_count
FROM spent JOIN earned ON earned.window_end = spent.window_end AND earned.ad_id = spent.ad_id;
