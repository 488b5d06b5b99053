-- One exchange between a replica and one OPCO's lane: it reports how calls ended, adds jobs, and
-- takes what the shared rate and concurrency limits allow. Times are Redis's own, in milliseconds.
--
-- Keys, after the lane's prefix:
--   q:<queue>   ready job ids by creation time; a queue is a priority digit and a tenant id
--   turns       queues that may hold jobs, by priority and then in round-robin order
--   delayed     <queue><job id><creation time>, by the time it is due
--   parked      the same, for jobs that wait for the lane or a route: by route, then by time of failure
--   slots       for each replica: calls in flight, extra slots wanted, time of the report
--   state:2     the token bucket, the slow-down after 429s, and the pause
--   holds       the routes and tenants that get only probes while the rest of the lane runs
--   holds-due   those, by the time of their next probe
--   failing:<route>   how often each job has failed in the route's present run of failures
--   tried:<route>     the tenants of those jobs
--   refused     tenants whose calls were refused with a fresh token
--   throttled   the last tenant that met a 429
--   cleared     set when a pause for credentials ended with a call that the OPCO took
--   calls:<minute>   the number of calls made in that minute

local lane, me = KEYS[1], ARGV[1]
local limit, full_rate, lease = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local in_flight, extra_wanted, jobs_wanted = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])
local unspent, known_holds = tonumber(ARGV[8]), tonumber(ARGV[9])
local call, floor, min, max = redis.call, math.floor, math.min, math.max
local rotation, delayed, parked, slots = lane .. 'turns', lane .. 'delayed', lane .. 'parked', lane .. 'slots'
local holds, holds_due = lane .. 'holds', lane .. 'holds-due'

local UP, OUTAGE, CREDENTIALS, API_KEY, THROTTLED = 0, 1, 2, 3, 4
local LOSES_NOTHING, NEEDS_A_PERSON = '0', '2'
local STRIDE = 1e13 -- between two priorities in `turns`, or two routes in `parked`
local RECOVERY_MS = 30000 -- from a standstill back to the full rate
local PROBE_GAP, LONGEST_GAP = 5000, 3600000
local ROUTE_PROBE_LEASE = 60000 -- for a probe whose replica dies
local FORGET_AFTER = 600000

local clock = call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000

-- One packed value, since every exchange reads and writes it all. `failing` has a bit for each route.
local LAYOUT = 'dddddddddddddd'
local tokens, refilled_at, share, slowed_at, sequence, streak, down, probe_at, owed = 1, now, 1, 0, 0, 0, UP, 0, 0
local down_since, answered_at, failing, hold_count, holds_version = 0, 0, 0, 0, 0
local packed = call('GET', lane .. 'state:2')
if packed then
  tokens, refilled_at, share, slowed_at, sequence, streak, down, probe_at, owed,
    down_since, answered_at, failing, hold_count, holds_version = struct.unpack(LAYOUT, packed)
end

local elapsed = max(0, now - refilled_at)
share = min(1, share + elapsed / RECOVERY_MS)
-- The bucket holds one call and 20 ms' worth, so that no second sees a burst.
tokens = min(1 + full_rate * share / 50, tokens + unspent + elapsed * full_rate * share / 1000)

local arrivals = {}
local function add_to_rotation(list, queue)
  sequence = sequence + 1
  list[#list + 1] = string.format('%d', string.sub(queue, 1, 1) * STRIDE + sequence)
  list[#list + 1] = queue
end

-- Puts a tenant's queues back in the rotation, and says whether it has any.
local function wake(tenant)
  local before = #arrivals
  for priority = 1, 3 do
    if call('EXISTS', lane .. 'q:' .. priority .. tenant) == 1 then
      add_to_rotation(arrivals, priority .. tenant)
    end
  end
  return #arrivals > before
end

-- Jobs whose route is still held are parked again by the worker that gets them.
local function unpark()
  call('ZUNIONSTORE', delayed, 2, delayed, parked, 'WEIGHTS', 1, 0)
  call('DEL', parked)
end

local function recover()
  if down ~= UP then
    unpark()
  end
  call('DEL', lane .. 'refused')
  streak, down = 0, UP
end

local function fail(as)
  streak = streak + 1
  if as and down == UP then
    down_since = now
  end
  down = as or down
  if as == CREDENTIALS then
    call('DEL', lane .. 'cleared')
  end
  probe_at = now + min(PROBE_GAP, 250 * streak)
end

-- A hold's name is a route's digit or a tenant's id.
local function read_hold(name)
  local stored = hold_count > 0 and call('HGET', holds, name)
  if stored then
    local reason, since, gap, next_at, widened_at, not_before = struct.unpack('dddddd', stored)
    return { reason = reason, since = since, gap = gap, next_at = next_at, widened_at = widened_at, not_before = not_before }
  end
end

local function note_holds_changed()
  hold_count, holds_version = call('HLEN', holds), max(floor(now), holds_version + 1)
end

local function write_hold(name, hold, next_at)
  local stored = struct.pack('dddddd', hold.reason, hold.since, hold.gap, next_at, hold.widened_at, hold.not_before)
  call('HSET', holds, name, stored)
  call('ZADD', holds_due, next_at, name)
  if hold.is_new then
    note_holds_changed()
  end
end

local function hold_for(name, reason)
  local hold = read_hold(name)
  if hold and hold.reason == reason then
    return hold
  end
  return { reason = reason, since = now, gap = 0, next_at = 0, widened_at = 0, not_before = 0, is_new = true }
end

local function release(name)
  if hold_count > 0 and call('HDEL', holds, name) == 1 then
    call('ZREM', holds_due, name)
    note_holds_changed()
    if #name == 1 then
      unpark()
    else
      wake(name)
    end
  end
end

local function probe_now(name)
  local hold = read_hold(name)
  if hold then
    write_hold(name, hold, max(now, hold.not_before))
  end
end

local function route_answered(route)
  local flag = 2 ^ (string.byte(route) - 48)
  if bit.band(failing, flag) ~= 0 then
    failing = failing - flag
    call('DEL', lane .. 'failing:' .. route, lane .. 'tried:' .. route)
    release(route)
  end
end

-- Five failures in a row, of three jobs, hold a route. Two are enough if each needs a person.
local function route_failed(route, loss, job, tenant)
  local key, failures = lane .. 'failing:' .. route, 0
  failing = bit.bor(failing, 2 ^ (string.byte(route) - 48))
  call('SADD', lane .. 'tried:' .. route, tenant)
  local hold = hold_for(route, OUTAGE)
  if hold.is_new then
    call('HINCRBY', key, job, 1)
    call('PEXPIRE', key, FORGET_AFTER)
    local counts = call('HVALS', key)
    for _, count in ipairs(counts) do
      failures = failures + count
    end
    if not (#counts >= 3 and failures >= 5 or #counts >= 2 and loss == NEEDS_A_PERSON) then
      return
    end
    call('DEL', key)
  end
  -- The more a failed probe costs, the faster the gaps grow. They double if it needs a person.
  local age = now - hold.since
  local gap = loss == LOSES_NOTHING and min(PROBE_GAP, 1000 + age / 2)
    or max(PROBE_GAP, loss == NEEDS_A_PERSON and age or age / 10)
  write_hold(route, hold, now + min(LONGEST_GAP, gap))
end

local function throttle(tenant, retry_after)
  local hold = hold_for(tenant, THROTTLED)
  -- The calls in flight all get their 429 together, so those within one gap count as one.
  if now - hold.widened_at >= hold.gap then
    hold.gap, hold.widened_at = min(PROBE_GAP, max(2 * hold.gap, 4000 / full_rate, 20)), now
  end
  hold.not_before = max(hold.not_before, now + max(hold.gap, retry_after))
  write_hold(tenant, hold, hold.not_before)
  -- One tenant may have a quota of its own. Two show that the limit is the OPCO's.
  local other = call('GET', lane .. 'throttled')
  call('SET', lane .. 'throttled', tenant, 'PX', PROBE_GAP)
  if other and other ~= tenant and now - slowed_at > 1000 then
    share, slowed_at, tokens = max(share / 2, 0.02), now, 0
  end
end

local function served(tenant)
  local hold = read_hold(tenant)
  if hold and now < hold.not_before then
    return -- That call left before the 429.
  elseif hold and hold.reason == THROTTLED and hold.gap > max(1000 / full_rate, 10) then
    hold.gap = hold.gap * 0.8
    write_hold(tenant, hold, hold.next_at)
  else
    release(tenant)
  end
end

-- `Lane::forget` has already removed the tenant's delayed and parked jobs.
local function forget(tenant)
  for priority = 1, 3 do
    call('DEL', lane .. 'q:' .. priority .. tenant)
    call('ZREM', rotation, priority .. tenant)
  end
  release(tenant)
  call('SREM', lane .. 'refused', tenant)
  if call('GET', lane .. 'throttled') == tenant then
    call('DEL', lane .. 'throttled')
  end
  for route in string.gmatch('0123456789', '.') do
    -- `failing` does not say whose its jobs are, so the route's count starts again.
    if call('SREM', lane .. 'tried:' .. route, tenant) == 1 then
      call('DEL', lane .. 'failing:' .. route)
    end
  end
end

-- Signals, in the order that they happened: a letter, then what it is about. See `Signal::encode`.
local at = 11
for i = at, at + ARGV[10] - 1 do
  local signal, about = string.sub(ARGV[i], 1, 1), string.sub(ARGV[i], 2)
  if signal == 'A' then
    answered_at = now
    if down == CREDENTIALS then
      call('SET', lane .. 'cleared', 1)
    end
    if streak > 0 then
      recover()
    end
    if about ~= '' then
      route_answered(about)
    end
  elseif signal == 'H' then
    -- It shows that a token can be had, but not that the API takes it.
    answered_at = now
    if down == OUTAGE or (down == CREDENTIALS and call('SCARD', lane .. 'refused') < 2) then
      recover()
    end
  elseif signal == 'I' then
    -- It cannot show that the API takes our token again.
    if down == CREDENTIALS and call('SCARD', lane .. 'refused') >= 2 then
      fail()
    else
      recover()
    end
  elseif signal == 'O' or signal == 'C' then
    answered_at = 0
    fail(signal == 'O' and OUTAGE or CREDENTIALS)
  elseif signal == 'U' then
    probe_at = 0
    for _, name in ipairs(call('HKEYS', holds)) do
      probe_now(name)
    end
  elseif signal == 'F' then
    route_failed(string.sub(about, 1, 1), string.sub(about, 2, 2), string.sub(about, 3, 18), string.sub(about, 19))
  elseif signal == 'R' then
    if down == OUTAGE then
      recover()
    end
    call('SADD', lane .. 'refused', about)
    call('PEXPIRE', lane .. 'refused', FORGET_AFTER)
    fail(call('SCARD', lane .. 'refused') >= 2 and CREDENTIALS)
  elseif signal == 'T' then
    throttle(string.sub(about, 1, 32), tonumber(string.sub(about, 33)))
  elseif signal == 'K' then
    -- A key may stay refused for weeks, so after ten minutes the gaps grow.
    local hold = hold_for(about, API_KEY)
    hold.gap = min(LONGEST_GAP, max(PROBE_GAP, (now - hold.since) / 120))
    write_hold(about, hold, now + hold.gap)
  elseif signal == 'S' then
    served(about)
  elseif signal == 'N' then
    probe_now(about)
  elseif signal == 'D' then
    forget(about)
  end
  at = i + 1
end

local function make_ready(entry)
  local queue = string.sub(entry, 1, 33)
  call('ZADD', lane .. 'q:' .. queue, 'NX', string.sub(entry, 50), string.sub(entry, 34, 49))
  add_to_rotation(arrivals, queue)
end

-- Tickets that may have to wait: a mode, then an entry. 'P' parks the job, and is followed by its route and
-- by 1 if it has failed. 'S' makes it ready unless it is parked. A number delays it by that many milliseconds.
local waits = tonumber(ARGV[at])
for i = at + 1, at + 2 * waits, 2 do
  local how, entry = ARGV[i], ARGV[i + 1]
  local route = string.sub(how, 1, 1) == 'P' and string.sub(how, 2, 2)
  if route and (down ~= UP or read_hold(route)) then
    -- The fault may lie in one tenant's paperwork, so other tenants probe first, and a second one at once.
    local tried, tenant = lane .. 'tried:' .. route, string.sub(entry, 2, 33)
    local order = string.sub(how, 3) == '1' and floor(now) or call('SISMEMBER', tried, tenant)
    call('ZADD', parked, string.byte(route) * STRIDE + order, entry)
    if order == 0 and read_hold(route) and call('SCARD', tried) == 1 then
      call('SADD', tried, tenant)
      probe_now(route)
    end
  elseif route or how == 'S' then
    if (down == UP and hold_count == 0) or not call('ZSCORE', parked, entry) then
      make_ready(entry)
    end
  else
    call('ZADD', delayed, now + how, entry)
  end
end
at = at + 2 * waits + 1

local wait = 1000
local next_due = call('ZRANGE', delayed, 0, 0, 'WITHSCORES')[2]
if next_due and tonumber(next_due) <= now then
  local due = call('ZRANGEBYSCORE', delayed, '-inf', now, 'LIMIT', 0, 1000)
  for _, entry in ipairs(due) do
    make_ready(entry)
  end
  if #due > 0 then
    call('ZREMRANGEBYRANK', delayed, 0, #due - 1)
  end
  next_due = call('ZRANGE', delayed, 0, 0, 'WITHSCORES')[2]
end
if next_due then
  wait = min(wait, next_due - now)
end

-- Each replica reports all its calls in flight, not a difference, so the sum is right again after a flush
-- or a crash.
local busy, promised = in_flight, 0
local reports = call('HGETALL', slots)
for i = 1, #reports, 2 do
  if reports[i] ~= me then
    local theirs, wanted, reported_at = struct.unpack('ddd', reports[i + 1])
    if now - reported_at > max(lease, 2000) then
      call('HDEL', slots, reports[i])
    else
      busy = busy + theirs
      promised = promised + (now - reported_at < 1000 and wanted or 0)
    end
  end
end
local free = max(0, min(limit - busy, floor(tokens)))

-- Ready jobs: a queue, a count, then a creation time and an id for each. If nothing else waits and there is
-- room for them all, their order does not matter, and they skip the queues.
local ids = {}
local all_go = down == UP and hold_count + extra_wanted + promised + #arrivals == 0
  and floor((#ARGV - at) / 2) <= min(jobs_wanted, free) and call('EXISTS', rotation) == 0
while at <= #ARGV do
  local last = at + 1 + 2 * ARGV[at + 1]
  if all_go then
    for i = at + 3, last, 2 do
      ids[#ids + 1] = ARGV[i]
    end
  else
    call('ZADD', lane .. 'q:' .. ARGV[at], 'NX', unpack(ARGV, at + 2, last))
    add_to_rotation(arrivals, ARGV[at])
  end
  at = last + 1
end

-- A tenant whose probe is due rejoins the rotation for one job. A hold that has had no job to probe
-- with for a while ends.
local due_routes = {}
if hold_count > 0 and down == UP then
  for _, name in ipairs(call('ZRANGEBYSCORE', holds_due, '-inf', now, 'LIMIT', 0, 100)) do
    if #name == 1 then
      due_routes[#due_routes + 1] = name
    elseif call('ZREM', holds_due, name) and not wake(name) then
      local ends_at = read_hold(name).next_at + PROBE_GAP
      if now >= ends_at then
        release(name)
      else
        call('ZADD', holds_due, ends_at, name)
      end
    end
  end
end
if #arrivals > 0 then
  call('ZADD', rotation, 'NX', unpack(arrivals))
end

-- Extra slots serve work that has already started, so they come before jobs, on any replica. But each one
-- granted ahead of a waiting job adds to `owed`, the slots that jobs get first next time. Otherwise one
-- tenant's long listing would stop the lane. One slot is owed even if no job was waiting, so that a job which
-- comes in the middle of a run of reads gets the next.
local is_owing = owed > 0 and extra_wanted + promised > 0
  and (down == UP and call('EXISTS', rotation) > 0 or down ~= UP and busy == 0 and now >= probe_at)
local repaid = is_owing and min(owed, jobs_wanted, free) or 0
local extra = min(extra_wanted, free - repaid)
local capacity = min(jobs_wanted, max(repaid, free - extra - promised))
if down ~= UP then
  capacity = (busy + extra == 0 and now >= probe_at) and min(capacity, 1) or 0
end

local probes = {}
local function take_probe(id, name, hold, next_at)
  ids[#ids + 1] = id
  probes[#probes + 1] = { id, name }
  write_hold(name, hold, next_at)
end

-- The first job parked for a route, and when it failed.
local function first_parked(route)
  local from = string.byte(route) * STRIDE
  local first = call('ZRANGEBYSCORE', parked, from, from + STRIDE - 1, 'WITHSCORES', 'LIMIT', 0, 1)
  return first[1], first[2] and first[2] - from
end

for _, route in ipairs(due_routes) do
  local hold, entry = read_hold(route), first_parked(route)
  if entry and #ids < capacity then
    call('ZREM', parked, entry)
    take_probe(string.sub(entry, 34, 49), route, hold, now + ROUTE_PROBE_LEASE)
  elseif entry then
    wait = min(wait, jobs_wanted > 0 and 20 or wait)
  elseif now - hold.next_at > FORGET_AFTER and #arrivals == 0 then
    release(route)
  end
end

-- Takes jobs from the highest priority that has any. Its tenants take turns, in equal shares.
local is_drained = false
while #ids < capacity do
  local queues = call('ZRANGE', rotation, 0, capacity - #ids - 1)
  if #queues == 0 then
    is_drained = true
    break
  end
  local peers = 1
  while queues[peers + 1] and string.byte(queues[peers + 1]) == string.byte(queues[1]) do
    peers = peers + 1
  end
  local quota, emptied, served = floor((capacity - #ids) / peers), {}, {}
  for i = 1, peers do
    local tenant = string.sub(queues[i], 2)
    local hold = read_hold(tenant)
    local popped = hold and now < hold.next_at and {} or call('ZPOPMIN', lane .. 'q:' .. queues[i], hold and 1 or quota)
    for j = 1, #popped, 2 do
      if hold then
        take_probe(popped[j], tenant, hold, now + hold.gap)
      else
        ids[#ids + 1] = popped[j]
      end
    end
    if hold or #popped < 2 * quota then
      emptied[#emptied + 1] = queues[i]
    else
      add_to_rotation(served, queues[i])
    end
  end
  if #emptied > 0 then
    call('ZREM', rotation, unpack(emptied))
  end
  if #served > 0 then
    call('ZADD', rotation, unpack(served))
  end
end
-- A paused lane probes with parked jobs last, and with no job if it has none.
if down ~= UP and #ids < capacity then
  local entry, oldest = nil, math.huge
  for route in string.gmatch('0123456789', '.') do
    local first, failed_at = first_parked(route)
    if first and failed_at < oldest then
      entry, oldest = first, failed_at
    end
  end
  call('ZREM', parked, entry or '')
  ids[1] = entry and string.sub(entry, 34, 49) or string.rep('\0', 16)
end

local taken = extra + #ids
local has_more = down ~= UP or (not is_drained and call('EXISTS', rotation) > 0)
if hold_count > 0 and down == UP then
  local next_probe = call('ZRANGEBYSCORE', holds_due, string.format('(%f', now), '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]
  wait = min(wait, next_probe and next_probe - now or wait)
end
tokens = tokens - taken
owed = max(0, min(has_more and limit or 1, owed + extra - #ids))
if has_more and down ~= UP and probe_at > now then
  wait = min(wait, probe_at - now)
end
if extra < extra_wanted or (has_more and jobs_wanted > #ids and (down == UP or probe_at <= now)) then
  -- Wait for the next rate permit. If there is one, the slots are taken and may be freed at any time.
  wait = min(wait, tokens < 1 and (1 - tokens) * 1000 / (full_rate * share) or 20)
end

if in_flight + taken + extra_wanted > 0 then
  call('HSET', slots, me, struct.pack('ddd', in_flight + taken, extra_wanted - extra, now))
else
  call('HDEL', slots, me)
end
local minute = floor(now / 60000)
if taken ~= unspent and call('INCRBY', lane .. 'calls:' .. minute, taken - unspent) == taken - unspent then
  call('EXPIRE', lane .. 'calls:' .. minute, 3720)
end
call('SET', lane .. 'state:2', struct.pack(LAYOUT, tokens, now, share, slowed_at, sequence, streak, down, probe_at, owed,
  down_since, answered_at, failing, hold_count, holds_version))

local changed_holds = {}
if holds_version ~= known_holds then
  for i, name in ipairs(call('HKEYS', holds)) do
    local hold = read_hold(name)
    changed_holds[i] = { name, hold.reason, hold.since }
  end
end
local status = { down, down_since, floor(share * 1000), minute, max(0, now - answered_at) }
return { extra, table.concat(ids), math.ceil(max(0, wait)), has_more and 1 or 0, status, probes, holds_version, changed_holds }
