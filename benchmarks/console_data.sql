-- Runs, approvals, actions and rollups for the changes that are already there.
SELECT setseed(0.5);
ANALYZE harness_change, harness_version, harness_agent;

-- The version that each agent ran in each hour, and the one beside it in a gray release.
CREATE TEMP TABLE serving AS
SELECT DISTINCT ON (c.agent, hour)
       substr(c.agent, 7)::int AS number, hour, c.agent, c.independent, c.version_id AS new,
       CASE WHEN a.live_id = c.id AND a.percent < 100 THEN b.version_id ELSE c.version_id END AS old
FROM generate_series(0, 167) hour
JOIN harness_change c ON c.released_at <= now() - (168 - hour) * interval '1 hour'
JOIN harness_agent a ON a.name = c.agent
LEFT JOIN harness_change b ON b.id = c.base_id
ORDER BY c.agent, hour, c.id DESC;
CREATE INDEX ON serving (hour, number);
ANALYZE serving, size;

-- A few agents, tenants and callers have most of the runs. A run's journal is empty, and its head
-- is the first link of its chain, so the patrol finds it sound and leaves it alone.
INSERT INTO harness_run (id, trace_id, agent, version_id, mode, tenant, principal, key, created_at,
    owner, seq, head, status, reason, ended_at, error_type, degraded, latency_ms, tokens)
SELECT r.id, r.noise, s.agent, v.id, 'live', r.tenant, r.principal, decode(r.noise || r.noise || r.noise, 'hex'), r.at,
       '', 0, sha256(format('["%s","%s","%s","%s","%s"]', r.id, s.agent, v.digest, r.tenant, r.principal)::bytea),
       CASE WHEN luck < 0.02 THEN 'failed' WHEN luck < 0.025 THEN 'rejected'
            WHEN luck < 0.026 THEN 'cancelled' ELSE 'completed' END,
       '', r.at + latency * interval '1 millisecond', CASE WHEN luck < 0.02 THEN 'TIMEOUT' ELSE '' END,
       luck > 0.995, latency, 400
FROM (
    SELECT *, (lpad(to_hex((date_part('epoch', at) * 1000)::bigint), 12, '0') || left(noise, 20))::uuid AS id,
           CASE WHEN who < 15 THEN 'acme' WHEN who < 45 THEN 'tenant-' || who % 10 ELSE '' END AS tenant,
           CASE WHEN who < 15 THEN 'carl' WHEN n % (runs / 20) = 0 THEN 'cody' ELSE 'service-' || who END AS principal
    FROM (
        SELECT n, runs, md5(n::text) AS noise, random() AS luck, floor(50 * random())::int AS who,
               now() - interval '167:59:45' * (1 - n::float / runs) - interval '15 seconds' AS at,
               (n::bigint * 168 / runs)::int AS hour, floor(agents * random() ^ 3)::int AS number,
               (200 + 3000 * random() ^ 4)::int AS latency
        FROM size, generate_series(0, runs - 1) n
    ) drawn
) r
JOIN serving s USING (hour, number)
JOIN harness_version v ON v.id = CASE WHEN n % 2 = 0 THEN s.new ELSE s.old END
ORDER BY n;

-- About one run in ten asked a person. At any size, about 200 asked the rare approver.
INSERT INTO harness_approval (id, run_id, address, tenant, agent, version_id, tool, groups, principal,
    requested_by, summary, status, created_at, expires_at, decided_at, decided_by, flagged, comment)
SELECT id, id, 'pay', tenant, agent, version_id, 'issue_refund',
       CASE WHEN random() < 2000.0 / runs THEN '|approver|' ELSE '|finance|' END, principal, '', '',
       CASE status WHEN 'rejected' THEN 'rejected' ELSE 'approved' END,
       created_at, created_at + interval '3 days', ended_at, 'fiona', false, ''
FROM harness_run, size WHERE status = 'rejected' OR (status = 'completed' AND trace_id < '19');

UPDATE harness_change SET created_at = released_at - interval '1 hour' WHERE released_at IS NOT NULL;

-- No page checks the chain of actions, so their hashes are not linked.
INSERT INTO harness_action (seq, at, kind, actor, tenant, agent, target, change_id, in_change_log,
    reason, detail, hash)
SELECT (SELECT max(seq) FROM harness_action) + row_number() OVER (ORDER BY at), *, sha256(detail::bytea)
FROM (
    SELECT act.*, '' AS tenant, c.agent, '' AS target, c.id, true, '' AS reason,
           json_build_object('version', v.label, 'commit', c.commit, 'percent', 100)::text AS detail
    FROM harness_change c JOIN harness_version v ON v.id = c.version_id,
         LATERAL (VALUES (c.created_at, 'change_proposed', 'system:sync'),
                         (c.released_at, 'released', 'olivia')) act (at, kind, actor)
    WHERE act.at IS NOT NULL
    UNION ALL
    SELECT decided_at, 'approval_' || status, decided_by, tenant, agent, run_id::text, NULL, false, '', '{}'
    FROM harness_approval
) acts;

-- What harness.stats.rollups would have counted.
CREATE TEMP TABLE ended AS
SELECT agent, version_id, tenant, floor(date_part('epoch', ended_at) / 60)::int AS minute,
       CASE WHEN degraded THEN 'degraded' ELSE status END AS outcome, tokens,
       version_id NOT IN (SELECT version_id FROM harness_change WHERE independent) AS unapproved,
       CASE WHEN status IN ('completed', 'rejected') AND NOT degraded
            THEN CASE WHEN latency_ms < 1000 THEN (latency_ms + 9) / 10 * 10
                      ELSE (latency_ms + 99) / 100 * 100 END END AS bucket
FROM harness_run;

CREATE FUNCTION pg_temp.roll_up(scope text, minutes int, agent text, among text) RETURNS void
LANGUAGE plpgsql AS $$ BEGIN EXECUTE format($sql$
    INSERT INTO harness_rollup (scope, minutes, agent, start, succeeded, degraded, failed, rejected,
        cancelled, unapproved, tokens, latencies)
    SELECT scope, %2$s, agent, start, sum(a), sum(b), sum(c), sum(d), sum(e), sum(f), sum(tokens),
           '{' || coalesce(string_agg('"' || bucket || '":' || a + d, ','), '') || '}'
    FROM (
        SELECT %1$s AS scope, %3$s AS agent, minute - minute %% %2$s AS start, bucket,
               sum((outcome = 'completed')::int) a, sum((outcome = 'degraded')::int) b,
               sum((outcome = 'failed')::int) c, sum((outcome = 'rejected')::int) d,
               sum((outcome = 'cancelled')::int) e, sum(unapproved::int) f, sum(tokens::int) tokens
        FROM ended WHERE %4$s GROUP BY 3, 2, 1, 4
    ) buckets
    GROUP BY start, agent, scope ORDER BY start
$sql$, scope, minutes, agent, among); END $$;

SELECT pg_temp.roll_up(scope, minutes, agent, among)
FROM (VALUES ($$''::text$$, 'true'), ($$'tenant:' || tenant$$, $$tenant <> ''$$),
             ($$'version:' || version_id$$, 'true')) scopes (scope, among),
     (VALUES (1, 'agent'), (60, 'agent'), (1440, 'agent'), (1, $$''::text$$)) grains (minutes, agent)
WHERE agent = 'agent' OR scope NOT LIKE '%version%';
