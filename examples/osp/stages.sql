-- The stages of OSPBench, the road-traffic benchmark. The last two statements choose one and send it on.
-- A comment in capitals marks a value that `bifrons-bench osp run` can replace.

CREATE STREAM flows (
  measurementId VARCHAR METADATA FROM 'key', publishTimestamp TIMESTAMP METADATA FROM 'timestamp',
  internalId VARCHAR, lat DOUBLE, long DOUBLE, flow DOUBLE, period DOUBLE, accuracy DOUBLE, num_lanes DOUBLE
) WITH (source = 'kafka://${KAFKA_BOOTSTRAP_SERVERS}/${FLOWTOPIC}', time = 'publishTimestamp', delay = '50ms');

CREATE STREAM speeds (
  measurementId VARCHAR METADATA FROM 'key', publishTimestamp TIMESTAMP METADATA FROM 'timestamp',
  internalId VARCHAR, lat DOUBLE, long DOUBLE, speed DOUBLE, accuracy DOUBLE, num_lanes DOUBLE
) WITH (source = 'kafka://${KAFKA_BOOTSTRAP_SERVERS}/${SPEEDTOPIC}', time = 'publishTimestamp', delay = '50ms');

CREATE TEMPORARY VIEW run AS SELECT '' /* JOB_PROFILE */ AS jobProfile;

-- Stage 0: a record for each input, without its payload or with it.
CREATE TEMPORARY VIEW stage0 AS
SELECT CAST(epoch_ms(publishTimestamp) AS VARCHAR) AS publishTimestamp, measurementId, jobProfile
FROM (SELECT measurementId, publishTimestamp FROM flows
      UNION ALL SELECT measurementId, publishTimestamp FROM speeds), run;

CREATE TEMPORARY VIEW stage0_echo AS
SELECT * REPLACE (epoch_ms(publishTimestamp) AS publishTimestamp)
FROM (SELECT * FROM flows UNION ALL BY NAME SELECT * FROM speeds), run;

-- Stage 1: parse.
CREATE TEMPORARY VIEW flow_readings AS
SELECT measurementId, internalId, publishTimestamp, lat AS latitude, long AS longitude, flow::INT AS flow,
       period::INT AS period, accuracy::INT AS accuracy, num_lanes::INT AS numLanes
FROM flows;

CREATE TEMPORARY VIEW speed_readings AS
SELECT measurementId, internalId, publishTimestamp, lat AS latitude, long AS longitude, speed,
       accuracy::INT AS accuracy, num_lanes::INT AS numLanes
FROM speeds;

CREATE TEMPORARY VIEW stage1_flow AS
SELECT * REPLACE (epoch_ms(publishTimestamp) AS publishTimestamp) FROM flow_readings, run;

CREATE TEMPORARY VIEW stage1_speed AS
SELECT * REPLACE (epoch_ms(publishTimestamp) AS publishTimestamp) FROM speed_readings, run;

-- Stage 2: join the flow and the speed of a lane whose times round to the same second.
CREATE TEMPORARY VIEW lanes_by_interval AS
SELECT f.measurementId, f.internalId, greatest(f.publishTimestamp, s.publishTimestamp) AS publishTimestamp,
       f.latitude, f.longitude, f.flow, f.period, f.accuracy AS flowAccuracy, s.speed, s.accuracy AS speedAccuracy,
       if(f.numLanes = s.numLanes, f.numLanes, -1) AS numLanes
FROM flow_readings f JOIN speed_readings s
  ON s.measurementId = f.measurementId AND s.internalId = f.internalId
 AND date_bin('1 second', s.publishTimestamp + INTERVAL '500 ms')
   = date_bin('1 second', f.publishTimestamp + INTERVAL '500 ms');

-- The other join: the flow and the speed of a lane within one tumbling second.
CREATE TEMPORARY VIEW lanes_by_window AS
SELECT f.measurementId, f.internalId, greatest(f.publishTimestamp, s.publishTimestamp) AS publishTimestamp,
       f.latitude, f.longitude, f.flow, f.period, f.accuracy AS flowAccuracy, s.speed, s.accuracy AS speedAccuracy,
       if(f.numLanes = s.numLanes, f.numLanes, -1) AS numLanes
FROM TUMBLE(flow_readings, publishTimestamp, INTERVAL '1' SECOND) f
JOIN TUMBLE(speed_readings, publishTimestamp, INTERVAL '1' SECOND) s
  ON s.window_end = f.window_end AND s.measurementId = f.measurementId AND s.internalId = f.internalId;

CREATE TEMPORARY VIEW lanes AS
SELECT *, date_bin('1 second', publishTimestamp + INTERVAL '500 ms') AS rounded
FROM lanes_by_interval /* JOIN */;

CREATE TEMPORARY VIEW stage2 AS
SELECT measurementId, [internalId] AS lanes, epoch_ms(publishTimestamp) AS publishTimestamp, latitude, longitude,
       flow AS accumulatedFlow, period, flowAccuracy, speed AS averageSpeed, speedAccuracy, numLanes, jobProfile
FROM lanes, run;

-- Stage 3: combine the lanes of a location, each second.
CREATE TEMPORARY VIEW locations AS
SELECT measurementId, array_agg(internalId) AS lanes, max(publishTimestamp) AS publishTimestamp,
       min(latitude) AS latitude, min(longitude) AS longitude, sum(flow) AS accumulatedFlow,
       if(min(period) = max(period), min(period), -1) AS period,
       if(min(flowAccuracy) = max(flowAccuracy), min(flowAccuracy), -1) AS flowAccuracy,
       avg(speed) AS averageSpeed,
       if(min(speedAccuracy) = max(speedAccuracy), min(speedAccuracy), -1) AS speedAccuracy,
       max(numLanes) AS numLanes
FROM TUMBLE(lanes, publishTimestamp, INTERVAL '1' SECOND)
GROUP BY window_end, measurementId, rounded;

CREATE TEMPORARY VIEW stage3 AS
SELECT * REPLACE (epoch_ms(publishTimestamp) AS publishTimestamp) FROM locations, run;

-- Stage 4: compare the newest record of a location with those of some seconds before, within a sliding window.
CREATE TEMPORARY VIEW compared AS
WITH timed AS (
  SELECT *, date_bin('1 second', publishTimestamp + INTERVAL '500 ms') AS rounded FROM locations
), aged AS (
  SELECT *, (epoch_ms(first_value(rounded) OVER newest_first) - epoch_ms(rounded)) / 1000 AS age
  FROM HOP(timed, publishTimestamp, INTERVAL '1' SECOND, INTERVAL '3' /* LONG_LOOKBACK + 1 */ SECOND)
  WINDOW newest_first AS (PARTITION BY window_end, measurementId ORDER BY publishTimestamp DESC)
)
SELECT *,
       last_value(if(age = 1 /* SHORT_LOOKBACK */, accumulatedFlow, NULL)) IGNORE NULLS OVER location AS shortFlow,
       last_value(if(age = 1 /* SHORT_LOOKBACK */, averageSpeed, NULL)) IGNORE NULLS OVER location AS shortSpeed,
       last_value(if(age = 2 /* LONG_LOOKBACK */, accumulatedFlow, NULL)) IGNORE NULLS OVER location AS longFlow,
       last_value(if(age = 2 /* LONG_LOOKBACK */, averageSpeed, NULL)) IGNORE NULLS OVER location AS longSpeed
FROM aged
WINDOW location AS (PARTITION BY window_end, measurementId ORDER BY publishTimestamp DESC
                    ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
QUALIFY row_number() OVER location = 1 AND publishTimestamp >= window_end - INTERVAL '1' SECOND;

CREATE TEMPORARY VIEW stage4 AS
SELECT measurementId, epoch_ms(publishTimestamp) AS publishTimestamp,
       {measurementId: measurementId, lanes: lanes, publishTimestamp: epoch_ms(publishTimestamp),
        latitude: latitude, longitude: longitude, accumulatedFlow: accumulatedFlow, period: period,
        flowAccuracy: flowAccuracy, averageSpeed: averageSpeed, speedAccuracy: speedAccuracy,
        numLanes: numLanes, jobProfile: jobProfile} AS aggregatedObservation,
       if(shortFlow IS NULL, NULL, {flowPct: (accumulatedFlow - shortFlow) / shortFlow::DOUBLE,
                                    speedPct: (averageSpeed - shortSpeed) / shortSpeed}) AS shortDiff,
       if(longFlow IS NULL, NULL, {flowPct: (accumulatedFlow - longFlow) / longFlow::DOUBLE,
                                   speedPct: (averageSpeed - longSpeed) / longSpeed}) AS longDiff,
       jobProfile
FROM compared, run;

-- Stage 5: as stage 3, but a location goes out as soon as it has all its lanes, and only then.
CREATE TEMPORARY VIEW complete_locations AS
SELECT measurementId, array_agg(internalId) AS lanes, max(publishTimestamp) AS publishTimestamp,
       min(latitude) AS latitude, min(longitude) AS longitude, sum(flow) AS accumulatedFlow,
       if(min(period) = max(period), min(period), -1) AS period,
       if(min(flowAccuracy) = max(flowAccuracy), min(flowAccuracy), -1) AS flowAccuracy,
       avg(speed) AS averageSpeed,
       if(min(speedAccuracy) = max(speedAccuracy), min(speedAccuracy), -1) AS speedAccuracy,
       max(numLanes) AS numLanes, rounded
FROM TUMBLE(lanes, publishTimestamp, INTERVAL '1' SECOND)
GROUP BY window_end, measurementId, rounded
HAVING count(*) >= max(numLanes)
EMIT WHEN count(*) >= max(numLanes);

CREATE TEMPORARY VIEW stage5 AS
SELECT * EXCLUDE (rounded) REPLACE (epoch_ms(publishTimestamp) AS publishTimestamp) FROM complete_locations, run;

-- Stage 6: the comparison of stage 4, at once for each record of stage 5.
CREATE TEMPORARY VIEW compared_at_once AS
SELECT *, first_value(accumulatedFlow) OVER short AS shortFlow, first_value(averageSpeed) OVER short AS shortSpeed,
       first_value(accumulatedFlow) OVER long AS longFlow, first_value(averageSpeed) OVER long AS longSpeed
FROM complete_locations
WINDOW short AS (PARTITION BY measurementId ORDER BY rounded RANGE BETWEEN
         INTERVAL '1' /* SHORT_LOOKBACK */ SECOND PRECEDING AND INTERVAL '1' /* SHORT_LOOKBACK */ SECOND PRECEDING),
       long AS (PARTITION BY measurementId ORDER BY rounded RANGE BETWEEN
         INTERVAL '2' /* LONG_LOOKBACK */ SECOND PRECEDING AND INTERVAL '2' /* LONG_LOOKBACK */ SECOND PRECEDING);

CREATE TEMPORARY VIEW stage6 AS
SELECT measurementId, epoch_ms(publishTimestamp) AS publishTimestamp,
       {measurementId: measurementId, lanes: lanes, publishTimestamp: epoch_ms(publishTimestamp),
        latitude: latitude, longitude: longitude, accumulatedFlow: accumulatedFlow, period: period,
        flowAccuracy: flowAccuracy, averageSpeed: averageSpeed, speedAccuracy: speedAccuracy,
        numLanes: numLanes, jobProfile: jobProfile} AS aggregatedObservation,
       if(shortFlow IS NULL, NULL, {flowPct: (accumulatedFlow - shortFlow) / shortFlow::DOUBLE,
                                    speedPct: (averageSpeed - shortSpeed) / shortSpeed}) AS shortDiff,
       if(longFlow IS NULL, NULL, {flowPct: (accumulatedFlow - longFlow) / longFlow::DOUBLE,
                                   speedPct: (averageSpeed - longSpeed) / longSpeed}) AS longDiff,
       jobProfile
FROM compared_at_once, run;

-- Stage 100: the flow of a location in a long sliding window. Stage 101 is this under `--plan whole`.
CREATE TEMPORARY VIEW stage100 AS
SELECT * FROM (
  SELECT measurementId, count(*) AS laneCount, epoch_ms(max(publishTimestamp)) AS publishTimestamp,
         min(latitude) AS latitude, min(longitude) AS longitude, sum(flow) AS accumulatedFlow,
         if(min(period) = max(period), min(period), -1) AS period,
         if(min(accuracy) = max(accuracy), min(accuracy), -1) AS flowAccuracy, max(numLanes) AS numLanes
  FROM HOP(flow_readings, publishTimestamp,
           INTERVAL '60' /* SLIDE_SECONDS */ SECOND, INTERVAL '300' /* WINDOW_SECONDS */ SECOND)
  GROUP BY window_end, measurementId
), run;

CREATE VIEW result AS SELECT * FROM stage4;
CREATE SINK output FROM result WITH (target = 'kafka://${KAFKA_BOOTSTRAP_SERVERS}/${OUTPUT_TOPIC}', key = 'measurementId');
